"""Minimising a `Risk` with no second player, since the strongest attack has a closed form.

The harm radius |w| has kinks, and the best weights often lie on them. So agents hold
s = w + threshold * attack / radius, from which shrinking gives both the weights and the attack, and
take the gradient there. Whitened by the curvature plus a stiffness of pull * radius / threshold,
where pull is the mean slope by the harm, a unit step is one of Douglas-Rachford splitting.

The kink of a regression's |error| is rounded off instead, less and less as the run goes on.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dolmpi.data.shard import Shard
from dolmpi.engine.jit import compiled
from dolmpi.engine.machine import Query
from dolmpi.problems.batches import CHUNK, batch_row, draw_batch
from dolmpi.problems.duality import lower_bound
from dolmpi.problems.linear import add_slope, row_score
from dolmpi.problems.preconditioned import Preconditioned
from dolmpi.problems.risk import Risk, write_slopes
from dolmpi.problems.tabular import TabularBlock
from dolmpi.problems.whitening import Whitening

_STIFFNESS = 0.7  # of a weight against a box, over its curvature
_SPREAD = 4.0  # it is this much less for a weight that is not zero, and more for one firmly at zero
_FIRST_SOFTNESS, _SHARPENING = 0.1, 0.25
_SOFTNESS, _PULL, _BIAS, _THRESHOLDS = range(4)  # places in `tuning`


class _Data(NamedTuple):
    train: Shard
    weights: np.ndarray  # of each row, in its agent's mean
    is_logistic: bool
    is_box: bool
    intercept: bool
    l2: float
    radius: float
    tuning: np.ndarray
    room: np.ndarray  # for a chunk's scores, targets and two slopes
    parts: np.ndarray  # room for x and the attack
    batch: int = 0


@compiled
def _shrink(s: np.ndarray, data: _Data, x: np.ndarray, attack: np.ndarray) -> float:
    """Write what s stands for, and return its harm."""
    thresholds, square, harm = data.tuning[_THRESHOLDS:], 0.0, 0.0
    for at in range(len(s)):
        x[at], attack[at] = s[at], 0.0
    for at in range(len(thresholds)):
        square += s[at] * s[at]
    for at in range(len(thresholds)):
        size = max(abs(s[at]) if data.is_box else math.sqrt(square), thresholds[at])
        x[at], attack[at] = s[at] * (1 - thresholds[at] / size), data.radius * s[at] / size
        harm += x[at] * attack[at]
    return harm


@compiled
def _gradients(query: Query, data: _Data) -> None:
    features, target, softness = data.train.features, data.train.target, data.tuning[_SOFTNESS]
    scores, targets, by_score, by_harm = data.room[0], data.room[1], data.room[2], data.room[3]
    x, attack = data.parts[0], data.parts[1]
    for agent in range(len(query.points)):
        if not query.active[agent]:
            continue
        out, harm = query.out[agent], _shrink(query.points[agent], data, x, attack)
        batch, pull = draw_batch(query, data.train, agent, 0, data.batch), 0.0
        out[:] = 0.0
        for start in range(0, batch.size, CHUNK):
            count = min(CHUNK, batch.size - start)
            for at in range(count):
                row = batch_row(batch, start + at)
                scores[at], targets[at] = row_score(features, row, x, data.intercept), target[row]
            write_slopes(
                data.is_logistic, scores[:count], targets, harm, softness, by_score, by_harm
            )
            for at in range(count):
                row = batch_row(batch, start + at)
                add_slope(features, row, data.weights[row] * by_score[at], out, data.intercept)
                pull += data.weights[row] * by_harm[at]
        for at in range(len(out)):
            out[at] = (out[at] + pull * attack[at]) / batch.size
        for at in range(features.width):
            out[at] += data.l2 * x[at]


class LeastRisk(Preconditioned):
    """For a table whose `risk` is the same at every point."""

    def __init__(self, table: TabularBlock) -> None:
        risk, x0 = table.risk(table.start[0])
        self._risk, rows = risk, risk.rows
        self.is_quadratic = not (risk.is_logistic or risk.radius)
        self._unit = 1.0 if risk.is_logistic else math.sqrt(2 * risk.value(x0)) or 1.0
        self.tuning = np.ones(_THRESHOLDS + rows.width * bool(risk.radius))
        self.tuning[[_SOFTNESS, _BIAS]] = _FIRST_SOFTNESS * self._unit, 0
        kinds = risk.is_logistic, risk.is_box, rows.intercept, float(risk.l2), float(risk.radius)
        room = np.zeros((4, CHUNK)), np.zeros((2, rows.size))
        weights = risk.shares / table.shares()
        self.data = _Data(table.dataset.train, weights, *kinds, self.tuning, *room)
        super().__init__(table, np.zeros(rows.size), np.zeros(0))

    def shrunk(self, s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """x, and the strongest attack on it, with zero for the intercept."""
        x, attack = np.empty((2, len(s)))
        _shrink(s, self.data, x, attack)
        return x, attack

    def answer_unwhitened(self, query: Query, batch: int) -> None:
        _gradients(query, self.data._replace(batch=batch))

    def measure(self, z: np.ndarray) -> np.ndarray:
        return self._softened().gram(self.shrunk(z)[0])

    def whitenings_at(self, z: np.ndarray) -> list[Whitening]:
        (x, attack), thresholds = self.shrunk(z), self.tuning[_THRESHOLDS:]
        stiffness, width = np.zeros(len(x)), len(thresholds)
        stiffness[:width] = (
            self.tuning[_PULL] * self._risk.radius / np.maximum(thresholds, self._sizes(x))
        )
        curvature = self._risk.curvature(self.measured, attack, stiffness)
        return [Whitening.of(self.site.world, curvature)]

    def wants_retuning(self, steps: float, residual: float) -> bool:
        return steps >= 2 and self._is_too_soft(residual)

    def retuned(self, z: np.ndarray, residual: float) -> np.ndarray:
        risk, (x, attack), tuning = self._softened(), self.shrunk(z), self.tuning
        if not risk.radius:
            return z
        slopes, pulls = risk.slopes(x)
        per_row = pulls, risk.bends(x, slopes), risk.rounded_off(x)
        pull, bend, tuning[_BIAS] = risk.rows.sums(*(risk.shares * each for each in per_row))
        tuning[_PULL] = max(pull, 1e-100)
        if self._is_too_soft(residual):
            tuning[[_SOFTNESS, _BIAS]] *= _SHARPENING
        self._set_thresholds(x, attack / risk.radius, max(bend, 1e-100))
        x[: risk.rows.width] += tuning[_THRESHOLDS:] * attack[: risk.rows.width] / risk.radius
        return x

    def lower_bound(self, z: np.ndarray, value: float, wanted: float | None) -> float:
        if not self._risk.radius:
            return super().lower_bound(z, value, wanted)
        return lower_bound(self._softened(), self.shrunk(z)[0], value, wanted, self.whitenings[0])

    def _is_too_soft(self, residual: float) -> bool:
        """Whether the softness is what keeps the gap open. Less of it stiffens the steps, so it
        goes far below the allowed gap only if they have nothing left to gain."""
        allowed = self.table.allowed_gap(self.least_value)
        least = allowed / (4 if residual**2 > allowed / 1e4 else 40)
        return self.tuning[_BIAS] > max(residual**2, least)

    def _softened(self) -> Risk:
        return replace(self._risk, softness=self.tuning[_SOFTNESS])

    def _sizes(self, x: np.ndarray) -> np.ndarray:
        """For each threshold, the size of what it shrinks."""
        w = np.abs(x[: len(self.tuning) - _THRESHOLDS])
        return w if self._risk.is_box else np.full(len(w), math.sqrt(np.square(w).sum()))

    def _set_thresholds(self, x: np.ndarray, direction: np.ndarray, bend: float) -> None:
        """`direction` is the attack over the radius, and `bend` the losses' mean curvature."""
        risk, sizes = self._risk, self._sizes(x)
        spreads = risk.rows.spreads[: len(sizes)]
        if risk.is_box:
            is_firm = (abs(direction[: len(sizes)]) < 0.9) & direction.any()
            firmness = np.where(sizes > 0, 1 / _SPREAD, np.where(is_firm, _SPREAD, 1))
            stiffness = _STIFFNESS * firmness * (bend * spreads**2 + risk.l2)
            thresholds = np.maximum(self.tuning[_PULL] * risk.radius / stiffness, sizes)
        elif not sizes.any():
            thresholds = np.full(len(sizes), self._unit / spreads.max())
        else:  # a ball's only kink is at zero, and matters only if the weights are heading there
            before = self._sizes(self.shrunk(self._kept["stage_from"])[0])
            thresholds = np.where(sizes < before / 2, sizes, 1e-12 * sizes)
        self.tuning[_THRESHOLDS:] = thresholds
