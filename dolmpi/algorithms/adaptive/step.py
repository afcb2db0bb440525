"""The step that the default solver steers."""

from dolmpi.algorithms.adaptive.gossip import Gossip
from dolmpi.engine.step import Step
from dolmpi.engine.vector import Vector


def steered_step(s: Step, z: Vector) -> Vector:
    """Tracking DOL, with G for an exchange of many rounds:

        d = 2 F(z) - F(z_old),  v = G (v + d - d_old),  z <- project(G (z - mu v))

    A cycle's first step has d = F(z), so that its outcome depends on no earlier point. So has
    every step of a plain minimisation. The monitor sees the best iterates so far.
    """
    gossip, old = Gossip(s), s.memory("field")
    direction = s.when(s.parameter("is_searching", 1), lambda: s.field(z), old)
    is_later = s.memory("is_later", 0.0)  # than a cycle's first step
    s.keep(is_later, 0 * is_later + 1)
    s.keep(old, direction)
    direction += s.where(is_later * s.parameter("is_optimistic", 1), direction - old, 0 * old)
    answer = s.memory("answer")
    s.keep(answer, answer)
    s.report(answer)
    following = s.project(gossip.mix(z - s.mu * gossip.track(direction)))
    first, last = s.memory("first_move"), s.memory("last_move")
    s.keep(first, s.where(is_later, first, s.keep(last, following - z)))
    return following
