"""The `Risk` of three classes or more: sum_i share_i (logsumexp(scores_i) - score_i,label) + ridge.

x holds each class's weights and intercept in turn. Arrays by row have a line for each class.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from dolmpi.engine.jit import compiled
from dolmpi.problems import duality
from dolmpi.problems.gram import gram
from dolmpi.problems.logistic import decay
from dolmpi.problems.pooled_rows import PooledRows
from dolmpi.problems.risk import curvature_weights, with_diagonal
from dolmpi.problems.whitening import Whitening

_PRECISE = 1e-5, 100  # more iterations than for two classes, as the whitening is rougher


@compiled
def write_chances(scores: np.ndarray, target: np.ndarray, losses: np.ndarray) -> None:
    """Turn the scores of the rows that have a `target` into chances, and write their losses."""
    for at in range(len(target)):
        top = scores[0, at]
        for line in range(1, len(scores)):
            top = max(top, scores[line, at])
        losses[at] = top - scores[int(target[at]), at]
        for line in range(len(scores)):
            scores[line, at] = top - scores[line, at]
    for line in range(len(scores)):
        own = scores[line]
        for at in range(len(target)):
            own[at] = decay(own[at])
    for at in range(len(target)):
        total = 0.0
        for line in range(len(scores)):
            total += scores[line, at]
        losses[at] += math.log(total)
        for line in range(len(scores)):
            scores[line, at] *= 1 / total


def chances_and_losses(scores: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    chances, losses = np.array(scores, order="C"), np.empty(len(target))
    write_chances(chances, target, losses)
    return chances, losses


@dataclass(frozen=True)
class ClassWhitening:
    """A `Whitening` of each class's own curvature. Adding one vector to every class's weights
    changes no chance, so that part of a point or a gradient is taken out."""

    parts: list[Whitening]

    @property
    def size(self) -> int:
        return len(self.parts) * self.parts[0].size

    @property
    def is_whole(self) -> bool:
        return self.parts[0].is_whole

    def whiten(self, gradients: np.ndarray, first: int = 0) -> None:
        self._centre(gradients, first)
        for at, part in enumerate(self.parts):
            part.whiten(gradients, first + at * part.size)

    def restore(self, points: np.ndarray, first: int = 0) -> None:
        for at, part in enumerate(self.parts):
            part.restore(points, first + at * part.size)
        self._centre(points, first)

    def whitened(self, point: np.ndarray) -> np.ndarray:
        lines = zip(self.parts, point.reshape(len(self.parts), -1), strict=True)
        return np.concatenate([part.whitened(line) for part, line in lines])

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        self.whiten(rows := gradient[None].copy())
        self.restore(rows)
        return rows[0]

    def _centre(self, rows: np.ndarray, first: int) -> None:
        for row in rows:
            lines = row[first : first + self.size].reshape(len(self.parts), -1)
            lines -= lines.mean(axis=0)


@dataclass(frozen=True)
class SoftmaxRisk:
    rows: PooledRows
    shares: np.ndarray  # of this rank's rows
    l2: float

    def penalty(self, x: np.ndarray) -> float:
        return self.l2 * np.square(self.rows.weights(x)).sum() / 2

    def losses(self, x: np.ndarray) -> np.ndarray:
        return self._at(x)[1]

    def score_slopes(self, x: np.ndarray) -> np.ndarray:
        return self._at(x)[0] - self._is_label

    def whitening(self, x: np.ndarray) -> ClassWhitening:
        """Collective. How classes compete is left out, as that would square their number."""
        rows, classes = self.rows, self.rows.outputs
        chances = self._at(x)[0][: classes if x.any() else 1]  # at zero all are alike
        bends = chances * (1 - chances) * classes / (classes - 1)
        weights = np.array([curvature_weights(rows, self.shares, own) for own in bends])
        ridge, parts = self.l2 * (np.arange(rows.size) < rows.width), []
        for own, diagonal in zip(
            weights, rows.diagonal(weights).reshape(-1, rows.size), strict=True
        ):
            products = gram(rows, own, sketched=self.l2 > 0, diagonal=diagonal)
            parts.append(Whitening.of(rows.site.world, with_diagonal(products, ridge)))
        return ClassWhitening(parts * (classes // len(parts)))

    def lower_bound(
        self, x: np.ndarray, value: float, wanted: float | None, whitening: ClassWhitening | None
    ) -> float:
        """Collective: `duality.lower_bound`, in which a row's slopes are chances less its label."""
        rows, chances, centre, best = self.rows, self._at(x)[0], x, 0.0
        for round_ in range(duality.ROUNDS + 1):
            chances = self._feasible(chances)
            entropies = -_by_row(chances * np.log(chances + 1e-300))
            offset = rows.sums(self.shares * entropies)[0]
            gradient = rows.combination(self.shares * (chances - self._is_label))
            best = max(best, offset - duality.charge(rows, self.l2, gradient))
            if round_ == duality.ROUNDS or best >= (
                value * duality.TIGHT if wanted is None else wanted
            ):
                break
            residual = gradient + self.l2 * rows.weights(centre)
            if round_ and duality.charge(rows, self.l2, residual) <= (value - best) / 10:
                break
            whitening = whitening or self.whitening(x)
            cost = (residual * whitening.solve(residual)).sum() / 2
            hope = offset + (gradient * x).sum() + self.penalty(x) - cost
            if wanted is not None and not hope >= wanted:
                break
            times, effort = partial(self._times, chances), duality.ROUGH if self.l2 else _PRECISE
            step = duality.conjugate_gradients(times, residual, whitening, *effort)
            chances, centre = chances - self._changes(chances, step), centre - step
        return float(best)

    @cached_property
    def _is_label(self) -> np.ndarray:
        return np.arange(self.rows.outputs)[:, None] == self.rows.target

    def _at(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return chances_and_losses(self.rows.scores(x), self.rows.target)

    def _changes(self, chances: np.ndarray, step: np.ndarray) -> np.ndarray:
        """What a step in x does to the chances, to first order."""
        moves = chances * self.rows.scores(step)
        return moves - chances * _by_row(moves)

    def _times(self, chances: np.ndarray, step: np.ndarray) -> np.ndarray:
        changes = self.shares * self._changes(chances, step)
        return self.rows.combination(changes) + self.l2 * self.rows.weights(step)

    def _feasible(self, chances: np.ndarray) -> np.ndarray:
        """Free intercepts need each class to get as much chance in all as it has rows. Classes
        with too much give it to those with too little."""
        chances = np.maximum(chances, 0)
        chances /= _by_row(chances)
        if not self.rows.intercept:
            return chances
        totals = self.rows.sums(*self.shares * chances, *self.shares * self._is_label)
        given, due = totals.reshape(2, -1, 1)
        spare, lacking = np.maximum(given - due, 0), np.maximum(due - given, 0)
        if not lacking.any():
            return chances
        taken = chances * (spare / np.maximum(given, 1e-300))
        return chances - taken + _by_row(taken) * (lacking / lacking.sum())


def _by_row(lines: np.ndarray) -> np.ndarray:
    """Their sum, in an order that does not depend on how many rows a rank holds."""
    return sum(lines[1:], lines[0])
