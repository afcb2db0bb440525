"""A test of convergence that depends neither on units nor on how flat or steep the start is.

A small residual r says little: the error is r times the problem's condition number. That number
shows as the amplification |move| / |change of r|, so the error is taken to be r times the largest
amplification seen, and is compared with the size of the iterate itself.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dolmpi.algorithms.adaptive.space import Space
from dolmpi.algorithms.controller import Verdict

_ACCURACY, _FLOAT32_ACCURACY = 1e-6, 1e-3
_MARGIN = 50  # for what the amplification has not yet shown
_EVIDENCE = 1e-3  # the fall of the residual over which amplifications are gathered


class Sizes(NamedTuple):
    """For each segment, root mean squares over the agents in the metric of the step sizes."""

    residual: np.ndarray
    rounding: np.ndarray  # the residual that rounding alone can leave
    iterate: np.ndarray
    travelled: np.ndarray  # from the start
    pull: np.ndarray  # how far agents' own gradients would move them in a step
    units: np.ndarray  # what turns these into the segment's own units

    @property
    def bound(self) -> np.ndarray:
        """On the residual that exact arithmetic would have given."""
        return np.maximum(self.residual, self.rounding)

    @property
    def is_exhausted(self) -> bool:
        return norm(self.residual) <= norm(self.rounding)


@dataclass
class Stopping:
    accuracy: float
    epsilon: float
    patience: int  # steps for the residual to halve; at least five times those until it last did
    is_present: np.ndarray  # by segment
    extents: np.ndarray  # the largest that each segment has been while it mattered, in its units
    first: np.ndarray  # residual of each segment, for a unit of step size
    level: float = 1.0  # the residual, as a share of the first
    peak: float = 0.0  # of the level, since a step size last shrank
    largest: float = 1.0  # amplification, of those seen near the solution
    recent: float = 1.0  # the largest since the level was `recent_at`
    recent_at: float = 1.0
    halved_to: float = 1.0
    halved_at: int = 0  # the step
    error: float = math.inf  # relative, as estimated; on the safe side
    size: float = 0.0  # to which the error is relative
    has_passed: bool = False
    is_solved: bool = False
    is_close: bool = False  # within the accuracy, but with no margin

    @classmethod
    def of(cls, space: Space, patience: int) -> "Stopping":
        accuracy = _ACCURACY if space.epsilon < 1e-10 else _FLOAT32_ACCURACY
        return cls(
            accuracy, space.epsilon, patience, space.sizes > 0, *np.zeros((2, len(space.sizes)))
        )

    def rescale(self, factors: np.ndarray) -> None:
        """The segments' step sizes have been multiplied by these, and amplifications divided."""
        least, most = factors[self.is_present].min(), factors[self.is_present].max()
        self.peak = self.level if least < 1 / 1.5 else self.peak
        self.largest, self.recent = max(self.largest / max(most, 1), 1), max(self.recent / least, 1)

    def start_over(self) -> None:
        """The coordinates have changed, and only the level carries over."""
        self.first, self.extents = 0 * self.first, 0 * self.extents
        self.largest = self.recent = 1.0

    def observe(self, step: int, sizes: Sizes, move: float, change: float) -> None:
        """The residual is now of these sizes, and the last move changed it by `change`."""
        self._follow(step, sizes)
        self._amplify(sizes, np.fmax(move / (change + norm(sizes.rounding)), 1))
        self._estimate(sizes)
        # A start at the solution leaves the residual no room to fall.
        is_near_start = norm(sizes.travelled) <= self.size / 2 and self.recent < self.epsilon**-0.25
        is_credible = self.level <= _EVIDENCE * self.peak or (sizes.is_exhausted and is_near_start)
        is_within = is_credible and self.error <= self.accuracy
        is_measured = change > 4 * norm(sizes.rounding) or sizes.is_exhausted
        passes = is_within and is_measured and self.error <= self.accuracy / _MARGIN
        # Twice in a row, so that a move has tried the direction of what residual is left.
        is_confirmed = passes and (self.has_passed or sizes.is_exhausted)
        is_stuck = step > self.halved_at + max(self.halved_at, self.patience / 30)
        self.is_solved, self.has_passed = (
            bool(is_confirmed or (is_within and is_stuck)),
            bool(passes),
        )
        self.is_close = bool(is_within or (self.is_close and move <= self.accuracy * self.size))

    def solved(self) -> Verdict:
        error = min(self.error, self.accuracy)
        return Verdict("solved", f"the estimated relative error is {error:.0e}")

    def stalled(self, step: int, advice: str) -> Verdict | None:
        if step <= self.halved_at + max(self.patience, 5 * self.halved_at):
            return None
        return Verdict(
            "stalled",
            f"the residual has not halved in {step - self.halved_at:,} steps, and is "
            f"{self.level:.1e} of its first value; {advice}",
        )

    def _follow(self, step: int, sizes: Sizes) -> None:
        if not self.first.any():
            self.first = np.maximum(sizes.bound, 1e-300) / sizes.units / self.level
        self.level = max(norm(sizes.bound), 1e-300) / norm(self.first * sizes.units)
        self.peak = max(self.peak, self.level)
        if self.level < self.halved_to / 2:
            self.halved_to, self.halved_at = self.level, step

    def _amplify(self, sizes: Sizes, amplification: float) -> None:
        if amplification >= self.recent or self.level < _EVIDENCE * self.recent_at:
            self.recent, self.recent_at = amplification, self.level
        # One that puts the solution far away may be a flat region's, and is let go in time.
        if amplification * norm(sizes.bound) <= norm(sizes.iterate):
            self.largest = max(self.largest, amplification)

    def _estimate(self, sizes: Sizes) -> None:
        small, whole = self.epsilon**0.25, norm(sizes.iterate)
        # What is zero at the solution has to be measured against something else.
        least = max(small * max(whole, norm(sizes.travelled), norm(sizes.pull)), 1e-300)
        smallest = sizes.iterate[self.is_present].min()
        self.size = max(whole if sizes.is_exhausted else smallest, least)
        joint = max(self.recent, self.largest) * norm(sizes.bound) / self.size
        # A segment on an endless slope gets a huge step, and so a tiny weight in the joint norm.
        matters = sizes.iterate > least
        self.extents = np.maximum(self.extents, matters * sizes.iterate * sizes.units)
        own_sizes = np.maximum(sizes.iterate, small**0.5 * self.extents / sizes.units)
        own = (sizes.bound / own_sizes).max(initial=0.0, where=self.extents > 0)
        self.error = max(joint, self.recent * own)


def norm(by_segment: np.ndarray) -> float:
    return np.float64(math.hypot(*by_segment))
