"""Exchanges of as many rounds as the network needs, which a controller sets as the run goes."""

import math

import numpy as np

from dolmpi.engine.channels import LOSSLESS
from dolmpi.engine.step import Step
from dolmpi.engine.vector import Vector
from dolmpi.network import Network


class Gossip:
    """Records those exchanges. Until `steer` is called, each is one round."""

    def __init__(self, s: Step) -> None:
        self._s = s
        self._rounds = s.parameter("rounds", 1)
        self._tracker_rounds = s.parameter("tracker_rounds", 1)
        self._radius = s.parameter("chebyshev_radius", 0)
        self._ratio_rounds = s.parameter("ratio_rounds", 0)

    def mix(self, vector: Vector) -> Vector:
        """Nearly the centroid."""
        return self._polynomial(vector, self._rounds, "mix")

    def track(self, direction: Vector) -> Vector:
        """Each agent's estimate of the centroid of `direction`, whose error dies out."""
        s = self._s
        lead = s.memory("tracker_lead")
        mixed = self._polynomial(direction + lead, self._tracker_rounds, "tracker")

        # Where links of a digraph fail, a round can keep the centroid or keep agreement, but not
        # both. So it keeps the centroid, and a weight that fares alike restores the agreement.
        # They do only if nothing is lost of a pooled field that constraints keep from zero.
        def conserve(vector: Vector, weight: Vector) -> tuple[Vector, ...]:
            is_exact = any(segment.prox for segment in vector.segments)
            return s.combine(vector, True, LOSSLESS if is_exact else "ratio"), s.combine(
                weight, True
            )

        mixed, weight = s.repeat(self._ratio_rounds, conserve, mixed, 1.0)
        shared = _shared(mixed)
        s.keep(lead, shared - _shared(direction))
        return shared / weight + (direction - _shared(direction))

    def _polynomial(self, vector: Vector, rounds: Vector, name: str) -> Vector:
        """Chebyshev's semi-iteration (Golub and Varga, 1961). At a radius of 0 it is plain."""
        s, quarter = self._s, self._radius * self._radius / 4

        def round_(now: Vector, old: Vector, weight: Vector, last: Vector) -> tuple[Vector, ...]:
            following = old + weight * (s.combine(now, refined=name) - old)
            weight = 1 / (1 - quarter * last)
            return following, now, weight, weight

        shared = _shared(vector)
        return _shared(s.repeat(rounds, round_, shared, shared, 1.0, 2.0)[0]) + (vector - shared)


def steer(
    state: dict[str, np.ndarray], network: Network, contraction: float, tracking: float = 1.0
) -> int:
    """Make an exchange leave that share of the agents' disagreement, and the tracker's at most
    `tracking` too. Gives the rounds of the first."""
    rounds, state["chebyshev_radius"][:] = _plan(network, contraction)
    tracker_rounds, _ = _plan(network, min(contraction, tracking))
    if network.codec_error and tracking < 1:  # copies gain only so many digits a round
        passes = math.ceil(math.log(tracking) / math.log(2 * network.codec_error))
        tracker_rounds += passes * len(network.turns)
    is_ratio = needs_ratio(network)
    state["rounds"][:], state["ratio_rounds"][:] = rounds, tracker_rounds * is_ratio
    state["tracker_rounds"][:] = tracker_rounds * (not is_ratio)
    return rounds


def bound_losses(state: dict[str, np.ndarray], moves: np.ndarray, fields: np.ndarray) -> None:
    """By segment, the norms that compression may lose of iterates, and of tracked fields."""
    for name, bounds in ("mix", moves), ("tracker", fields), ("ratio", fields):
        if (own := state.get(f"{name} tolerance")) is not None:
            own[:] = bounds


def planned_rounds(network: Network) -> int:
    """Of a usual exchange."""
    return _plan(network, 0.1)[0]


def _plan(network: Network, contraction: float) -> tuple[int, float]:
    """The rounds, and Chebyshev's radius, which is 0 unless the eigenvalues are real and fixed."""
    options, turns = network.options, len(network.turns)
    radius = network.radius
    if network.is_balanced and not network.is_changing:
        # Momentum keeps a codec's errors alive, so it must leave enough friction to absorb them.
        fitted = min(radius, 1 / math.cosh(10 * network.codec_error**2))
        rate = math.acosh(1 / fitted) - math.acosh(radius / fitted)
        return max(math.ceil(math.acosh(1 / contraction) / rate), 1), fitted
    live = (1 - options.link_failure) * (1 - options.sleep) ** 2
    variance = max(1 - live * (1 - radius ** (2 * turns)), 1e-60)  # that all the turns leave
    return turns * max(math.ceil(2 * math.log(contraction) / math.log(variance)), 1), 0.0


def without_local_steps(network: Network) -> Network:
    """Steps between exchanges let unlike agents drift, which undoes what optimism gains."""
    waiting = network.changed(local_steps=1, delay=None, merge=None)
    waiting.has_late_messages = False  # the rounds are counted on to bring agreement
    return waiting


def needs_ratio(network: Network) -> bool:
    return network.is_random and not network.is_balanced


def _shared(vector: Vector) -> Vector:
    return vector.weighted(not segment.private for segment in vector.segments)
