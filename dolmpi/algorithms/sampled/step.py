"""The step that the default solver for sampled gradients steers."""

from dolmpi.algorithms.adaptive.gossip import Gossip
from dolmpi.engine.step import Step
from dolmpi.engine.vector import Vector

AVERAGE_VARIANCE = 9 / 5  # of the reported average, against that of a plain one


def sampled_step(s: Step, z: Vector) -> Vector:
    """Tracking DOL on a batch, with G for an exchange of many rounds:

        d = mean of 2 F(z; sample) - F(z_old; sample),  v = G (v + d - d_old),
        z <- project(G (z - mu v))

    The monitor sees an average of the iterates that weighs the t-th sample by t^2 (Shamir and
    Zhang, 2013), and so forgets the start.
    """
    gossip, batch, previous = Gossip(s), s.parameter("batch", 1), s.previous("previous", z)
    total = s.repeat(batch, lambda total: total + s.field((2, z), (-1, previous)), 0 * z)
    following = s.project(gossip.mix(z - s.mu * gossip.track(total / batch)))

    point, average, window = s.point(following), s.memory("average"), s.memory("window")
    samples, steps = s.memory("averaged_samples", 0.0), s.memory("window_steps", 0.0)
    weight = 3 * batch / (s.keep(samples, samples + batch) + 2 * batch)
    s.keep(average, average + weight * (point - average))
    s.keep(window, window + (point - window) / s.keep(steps, steps + 1))
    s.report(average)
    return following
