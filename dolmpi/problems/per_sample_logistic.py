"""Robust logistic regression with a dual weight for each row: DM-HSGD's and DREAM's benchmark."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dolmpi.data.dataset import load
from dolmpi.data.shard import Shard
from dolmpi.engine.jit import compiled, inlined
from dolmpi.engine.machine import Query
from dolmpi.engine.norms import squared_norm
from dolmpi.options import option
from dolmpi.problems import logistic
from dolmpi.problems.base import Block, check_block_size
from dolmpi.problems.batches import CHUNK, batch_row, draw_batch, served_players
from dolmpi.problems.gram import gram
from dolmpi.problems.linear import add_slope, logistic_loss, logistic_slope, row_score
from dolmpi.problems.logistic import write_losses, write_misses
from dolmpi.problems.preconditioned import Preconditioned
from dolmpi.problems.risk import Risk, with_diagonal
from dolmpi.problems.site import Site
from dolmpi.problems.tabular import SEPARABLE, TabularBlock, TabularProblem
from dolmpi.sets import Simplex

_SIMPLEX = Simplex(entropic=False)
_SHARPNESS = 10.0
_IDLE = 0.1  # how much a row with no weight counts in the curvature
_FIRST_LOSS = math.log(2)


@dataclass(frozen=True, kw_only=True, eq=False)
class PerSampleLogistic(TabularProblem):
    """Robust logistic regression with a weight for each row: DM-HSGD's and DREAM's benchmark.

    With y on the simplex over all n rows, in the order of their agents:

        sum_i y_i log(1 + exp(-b_i a_i.x)) - penalty |y - 1/n|^2 / 2
            + lam sum_j 10 x_j^2 / (1 + 10 x_j^2)

    With `penalty = 1` the adversary is so strong that, unless the classes are separable, the best x
    is of size 1/n and `primal` stays just under log 2. So with `lam = 0` the duality gap must also
    fall to 1% of the gain on x = 0. For `primal`, ranks send a number for each row. With a step
    size, every agent holds and sends all of y, so a step takes time in proportion to n.

    Examples:
        >>> from sklearn.datasets import load_breast_cancer
        >>> table = load_breast_cancer(as_frame=True).frame
        >>> problem = dm.PerSampleLogistic(data=table, label="target", penalty=500, lam=0)
        >>> dm.solve(problem).metrics["primal"] < 0.5
        True
    """

    kind = "per-sample-logistic"

    lam: float = option(1e-5, "the weight of the nonconvex regulariser", at_least=0)
    penalty: float = option(1.0, "holds the rows' weights near 1/n", above=0)
    intercept: bool = option(False, "add an intercept, which the benchmark lacks")

    def build(self, site: Site) -> Block:
        return PerSampleLogisticBlock(self, site)


class _Data(NamedTuple):
    train: Shard
    first_dual: int  # where this rank's first row has its weight in z
    factors: np.ndarray  # turn a hosted agent's mean over its rows into its part of the sum
    even: float  # 1/n
    lam: float
    penalty: float
    intercept: bool
    batch: int
    room: np.ndarray  # for a chunk's margins, slopes and losses


@inlined
def _write_regulariser(w: np.ndarray, lam: float, out: np.ndarray) -> None:
    for at in range(len(w)):
        out[at] = 2 * _SHARPNESS * lam * w[at] / (1 + _SHARPNESS * w[at] ** 2) ** 2


@compiled
def _gradients(query: Query, data: _Data) -> None:
    features, target = data.train.features, data.train.target
    size_x = features.width + data.intercept
    for agent in range(len(query.points)):
        if not query.active[agent]:
            continue
        z, out = query.points[agent], query.out[agent]
        if query.wants_x:
            out[:size_x] = 0.0
            _write_regulariser(z[: features.width], data.lam, out)
        level = 0.0
        if query.wants_y:
            # Near the solution, y's gradient is close to this level wherever y is positive. Only
            # the distance from it is sampled: the same pooled mean, with far less noise.
            level = _FIRST_LOSS - data.penalty * (squared_norm(z[size_x:]) - data.even)
            out[size_x:] = level
        for draw in range(2):
            serves_x, serves_y = served_players(query, draw, data.batch)
            if not (serves_x or serves_y):
                continue
            batch = draw_batch(query, data.train, agent, draw, data.batch)
            share = data.factors[agent] / batch.size
            for place in range(batch.size):
                row = batch_row(batch, place)
                margin = target[row] * row_score(features, row, z, data.intercept)
                weight = z[data.first_dual + row]
                if serves_x:
                    slope = share * weight * target[row] * logistic_slope(margin)
                    add_slope(features, row, slope, out, data.intercept)
                if serves_y:
                    gain = logistic_loss(margin) - data.penalty * (weight - data.even)
                    out[data.first_dual + row] += share * (gain - level)


class PerSampleLogisticBlock(TabularBlock):
    kernel = staticmethod(_gradients)

    def __init__(self, problem: PerSampleLogistic, site: Site) -> None:
        dataset = load(problem, site.world, site.agents, site.seed, target="binary")
        self.intercept, self.rows = problem.intercept, int(dataset.counts.sum())
        check_block_size(site, self.rows, copies=10)
        x0 = np.zeros(dataset.train.features.width + problem.intercept)
        y0 = np.full(self.rows, 1 / self.rows)
        super().__init__(problem, site, dataset, x0, y0, (None, _SIMPLEX))
        first_dual = len(x0) + int(dataset.counts[: site.hosted.start].sum())
        factors = site.own(dataset.counts / self.weights)
        settings = problem.lam, problem.penalty, problem.intercept, self.batch, np.zeros((3, CHUNK))
        self.data = _Data(dataset.train, first_dual, factors, 1 / self.rows, *settings)
        self.evaluation_cost = 10.0  # a step already passes over all of y
        self.negligible = SEPARABLE
        self.is_convex = self.is_convex and not problem.lam

    def preconditioned(self) -> Block:
        return _PreconditionedPerSample(self) if self.adapts else self

    def metrics(self, z: np.ndarray) -> dict[str, float]:
        metrics = {"primal": self.objective(z)}
        for prefix, shard in self.shards().items():
            means = self.means(shard, accuracy=(self.scores(shard, z) > 0) == (shard.target > 0))
            metrics[f"{prefix}accuracy"] = means["accuracy"]
        return metrics

    def objective(self, z: np.ndarray) -> float:
        y, losses = self.reply(z)
        squares = _SHARPNESS * z[: self.pooled.width] ** 2
        dual = self.pooled.sums(y * losses)[0] - self._restraint(y)
        return dual + self.data.lam * (squares / (1 + squares)).sum()

    def reply(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Collective: the hosted rows' part of the best y against z's x, and their losses.

        It is a projection on the simplex by Michelot's method, which needs only sums.
        """
        losses = logistic.losses(self.pooled.target * self.pooled.scores(z))
        pulls = (losses - _FIRST_LOSS) / self.data.penalty
        level, above = -np.inf, self.rows + 1
        while True:
            is_above = pulls > level
            total, count = self.pooled.sums(pulls * is_above, is_above.astype(float))
            if not 0 < count < above:
                return np.maximum(pulls - level, 0), losses
            level, above = (total - 1) / count, count

    def risk(self, z: np.ndarray) -> tuple[Risk, np.ndarray]:
        return Risk(self.pooled, self.reply(z)[0], True), self.unstretched(z)

    def lower_bound(
        self, z: np.ndarray, value: float, wanted: float | None = None, *hints: Any
    ) -> float:
        restraint = self._restraint(self.reply(z)[0])
        least = super().lower_bound(z, value + restraint, wanted and wanted + restraint, *hints)
        return max(least - restraint, 0.0)

    def allowed_gap(self, value: float) -> float:
        """x = 0 may itself be within 0.1%, so the gap must also be small beside the gain on it."""
        gain = max(_FIRST_LOSS - value, 1e-6 / self.rows)
        return min(super().allowed_gap(value), gain / 100)

    def _restraint(self, y: np.ndarray) -> float:
        return self.data.penalty * self.pooled.sums(np.square(y - 1 / self.rows))[0] / 2

    def curvatures(self) -> np.ndarray:
        """x feels the curvature of the primal, in which y's reply multiplies the loss's own by
        n / penalty. A sampled row's weight moves n / batch times as far as an exact one's."""
        data, rows = self.data, np.diff(self.data.train.bounds)
        of_loss = self.row_curvatures(0.25) * data.factors / self.rows
        reply = self.rows / data.penalty
        delay, caution = data.factors / rows, 1.0
        if self.noisy:
            # Where a row is rarely drawn, neighbours dilute one visit before the next.
            visits = np.minimum(self.batch, rows)
            delay = data.factors / visits / np.minimum(np.sqrt(rows / visits) / 3, self.site.agents)
            # Batches get noisier as y gathers on the hardest rows, and x must not outrun y.
            caution = np.maximum(3, np.minimum(delay / 10, reply))
        of_x = of_loss * (1 + caution * reply) + 2 * _SHARPNESS * data.lam
        return np.column_stack([of_x, data.penalty * delay])


@compiled
def _primal_gradients(query: Query, data: _Data) -> None:
    features, target = data.train.features, data.train.target
    margins, misses, losses = data.room[0], data.room[1], data.room[2]
    for agent in range(len(query.points)):
        if not query.active[agent]:
            continue
        z, out = query.points[agent], query.out[agent]
        out[:] = 0.0
        _write_regulariser(z[: features.width], data.lam, out)
        batch, total = draw_batch(query, data.train, agent, 0, data.batch), 0.0
        share, level = data.factors[agent] / batch.size, _FIRST_LOSS + z[-1]
        for start in range(0, batch.size, CHUNK):
            count = min(CHUNK, batch.size - start)
            for at in range(count):
                row = batch_row(batch, start + at)
                margins[at] = target[row] * row_score(features, row, z, data.intercept)
            write_misses(margins[:count], misses)
            write_losses(margins[:count], losses)
            for at in range(count):
                row = batch_row(batch, start + at)
                weight = share * (data.even + (losses[at] - level) / data.penalty)
                if weight > 0:
                    add_slope(
                        features, row, -weight * target[row] * misses[at], out, data.intercept
                    )
                    total += weight
        out[-1] = 1 - total


class _PreconditionedPerSample(Preconditioned):
    """The best y_i is max(1/n + (loss_i - level) / penalty, 0), at the level that makes them add
    up to 1. So agents minimise over x and that level, less log 2, and never send y."""

    table: PerSampleLogisticBlock

    def __init__(self, table: PerSampleLogisticBlock) -> None:
        self._y = np.full(table.rows, 1 / table.rows)
        super().__init__(table, np.zeros(table.size_x + 1), np.zeros(0))

    def answer_unwhitened(self, query: Query, batch: int) -> None:
        _primal_gradients(query, self.table.data._replace(batch=batch))

    def measure(self, z: np.ndarray) -> list[np.ndarray]:
        data, rows, (y, losses) = self.table.data, self.table.pooled, self.table.reply(z)
        misses, replies = -np.expm1(-losses), np.where(y > 0, 1, _IDLE) / data.penalty
        bends = replies * misses**2 + (y + _IDLE * data.even) * misses * (1 - misses) + 1e-300
        curvature = gram(rows, bends, replies * misses * rows.target / bends)
        curvature.flat[-1] = rows.sums(replies)[0]
        steepest = 2 * _SHARPNESS * data.lam / (1 + _SHARPNESS * z**2) ** 2
        steepest[rows.width :] = 0
        return [with_diagonal(curvature, steepest)]

    def lifted(self, z: np.ndarray) -> np.ndarray:
        return np.append(z[:-1], self._y)

    def lower_bound(self, z: np.ndarray, value: float, wanted: float | None) -> float:
        return self.table.lower_bound(z, value, wanted)

    def evaluate(self, centroid: np.ndarray) -> dict[str, float]:
        self.finish(centroid)
        return super().evaluate(centroid)

    def finish(self, centroid: np.ndarray) -> None:
        own, _ = self.table.reply(self.unwhitened(centroid))
        self._y = np.concatenate(self.site.world.allgather(own))
