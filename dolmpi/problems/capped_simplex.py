"""The weights over which a maximum is the conditional value at risk."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dolmpi.engine.jit import compiled
from dolmpi.engine.jit.calls import Call, Op
from dolmpi.engine.segments import StepSizeOf
from dolmpi.sets import ConstraintSet


@dataclass(frozen=True)
class CappedSimplex(ConstraintSet):
    """Probability vectors whose entries are at most `caps`, which add up to 1 or more."""

    kind = "capped-simplex"
    caps: Any

    def prox(
        self, source: np.ndarray, out: np.ndarray, columns: range, step: StepSizeOf
    ) -> list[Op]:
        return [Call(_project, source, out, columns.start, self.caps)]


def largest_mean(values: np.ndarray, caps: np.ndarray) -> float:
    """The maximum of y.values over that set."""
    order = np.argsort(-values, kind="stable")
    weights = np.diff(np.minimum(caps[order].cumsum(), 1), prepend=0)
    return (weights * values[order]).sum()


@compiled
def _project(source: np.ndarray, out: np.ndarray, first: int, caps: np.ndarray) -> None:
    """Find the level at which the clipped excesses add up to 1: by Newton's method, or by halving
    its bracket where that would leave it."""
    for row in range(len(out)):
        given, nearest = source[row, first:], out[row, first:]
        low, high = np.inf, -np.inf
        for at in range(len(caps)):
            low, high = min(low, given[at] - caps[at]), max(high, given[at])
        level = low
        for _ in range(200):
            excess, free = -1.0, 0
            for at in range(len(caps)):
                excess += min(max(given[at] - level, 0.0), caps[at])
                free += 0 < given[at] - level < caps[at]
            low, high = (level, high) if excess > 0 else (low, level)
            guess = level + excess / free if free else np.inf
            if guess != level and not low < guess < high:
                guess = (low + high) / 2
            if guess == level or abs(excess) <= 2e-16:
                break
            level = guess
        for at in range(len(caps)):
            nearest[at] = np.minimum(np.maximum(given[at] - level, 0.0), caps[at])
