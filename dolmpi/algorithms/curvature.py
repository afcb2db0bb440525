"""Measuring the Lipschitz constants of gradients that are known only by their values."""

from itertools import cycle, islice, pairwise

import numpy as np

from dolmpi.engine.machine import FRESH, REPEATED
from dolmpi.engine.norms import squared_norms
from dolmpi.problems.base import Block

_SAMPLES, _ITERATIONS, _RETREATS = 3, 8, 20
_BOTH = slice(None)


def measure(block: Block) -> np.ndarray:
    """Each hosted agent's constant for x and for y; the worst of a few samples. The run's own
    random numbers are left as they were."""
    before, found = block.state(), []
    for sample in range(_SAMPLES if block.noisy else 1):
        probe = _Probe(block, sample)
        found.append(_by_player(probe, probe.ahead(probe.near(_BOTH), _BOTH)))
    block.restore(before)
    return np.max(found, axis=0)


class _Probe:
    """One sample's gradients around the start."""

    def __init__(self, block: Block, sample: int) -> None:
        self.block, self._sample = block, sample
        self._base = block.answer(block.query(block.start, FRESH, sample))

    def near(self, *parts: slice) -> np.ndarray:
        """By power iteration: how strongly moving each part changes the next one's gradient."""
        start = self.block.start
        radius, largest = 0.1 * np.maximum(_norms(start), 1), np.zeros((len(start), 1))
        change = first = np.tile(
            np.random.default_rng(0).standard_normal(start.shape[1]), (len(start), 1)
        )
        for moved, felt in islice(pairwise(cycle(parts)), _ITERATIONS):
            direction = np.zeros(start.shape)
            is_lost = ~change[:, moved].any(axis=1, keepdims=True)
            direction[:, moved] = np.where(is_lost, first[:, moved], change[:, moved])
            points = self._feasible(start + radius * direction / _norms(direction))
            change = self._at(points) - self._base
            largest = np.maximum(largest, _norms(change[:, felt]) / _or_far(_norms(points - start)))
        return largest

    def ahead(self, curvature: np.ndarray, part: slice) -> np.ndarray:
        """Raised until it also holds where the first few steps lead: a start can be flat."""
        if self.block.affine:
            return curvature
        start, field = self.block.start, np.zeros_like(self._base)
        field[:, part] = self._base[:, part]
        for segment in self.block.segments:
            field[:, segment.part] *= segment.sign
        at_start = curvature
        for _ in range(_RETREATS):
            with np.errstate(all="ignore"):
                way = field / np.where(curvature > 0, curvature, np.inf)
                ends = [self._feasible(start - share * way) for share in (0.75, 1.0)]
                change = self._at(ends[1]) - self._at(ends[0])
                there = _norms(change[:, part]) / _or_far(_norms(ends[1] - ends[0]))
            is_steeper = ~(there <= 1.5 * curvature) & (curvature > 0)
            if not is_steeper.any():
                break
            curvature = np.where(is_steeper, 2 * curvature, curvature)
        return np.where(curvature > at_start, 3 * curvature, curvature)  # it may steepen further

    def _at(self, points: np.ndarray) -> np.ndarray:
        return self.block.answer(self.block.query(points, REPEATED, self._sample))

    def _feasible(self, points: np.ndarray) -> np.ndarray:
        for rule, columns in zip(self.block.sets, self.block.columns(), strict=True):
            if rule:
                nearest = rule.nearest(points[:, columns], step=0)
                # Halfway stays inside an entropic simplex, where gradients may have logarithms.
                halfway = (nearest + self.block.start[:, columns]) / 2
                points[:, columns] = halfway if rule.in_log_space else nearest
        return points


def _by_player(probe: _Probe, joint: np.ndarray) -> np.ndarray:
    """A free player's step is in its own units, and an entropic one's in the objective's. So the
    first gets its own curvature, and the second what then bounds their coupling."""
    both, sets = np.hstack([joint, joint]), probe.block.sets
    for free in (0, 1) if [each.player for each in probe.block.segments] == ["x", "y"] else ():
        rule = sets[1 - free]
        if sets[free] is None and rule and rule.in_log_space:
            own, other = (probe.block.columns()[player] for player in (free, 1 - free))
            of_free, coupling = probe.ahead(probe.near(own), own), probe.near(own, other)
            is_curved = of_free > 1e-4 * coupling
            of_other = np.maximum(probe.near(other), coupling**2 / np.where(is_curved, of_free, 1))
            apart = np.hstack([of_other, of_free] if free else [of_free, of_other])
            both = np.where(is_curved, 1.5 * apart, both)
    return both


def _norms(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(squared_norms(rows))[:, None]


def _or_far(distances: np.ndarray) -> np.ndarray:
    """As divisors: a move that a constraint has left to rounding tells nothing."""
    return np.where(distances > 1e-12, distances, np.inf)
