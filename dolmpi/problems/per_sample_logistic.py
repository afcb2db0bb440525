"""Robust logistic regression with a dual weight for each row: DM-HSGD's and DREAM's benchmark."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dolmpi.data.dataset import load
from dolmpi.data.shard import Shard
from dolmpi.engine.jit import compiled
from dolmpi.engine.machine import Query
from dolmpi.engine.norms import squared_norm
from dolmpi.options import option
from dolmpi.problems.base import Block, check_block_size
from dolmpi.problems.batches import batch_row, draw_batch, served_players
from dolmpi.problems.linear import add_slope, logistic_loss, logistic_slope, row_score
from dolmpi.problems.site import Site
from dolmpi.problems.tabular import TabularBlock, TabularProblem
from dolmpi.sets import Simplex

_SIMPLEX = Simplex(entropic=False)
_SHARPNESS = 10.0
_FIRST_LOSS = math.log(2)


@dataclass(frozen=True, kw_only=True, eq=False)
class PerSampleLogistic(TabularProblem):
    """With y on the simplex over all n rows, in the order of their agents:

    sum_i y_i log(1 + exp(-b_i a_i.x)) - penalty |y - 1/n|^2 / 2
        + lam sum_j 10 x_j^2 / (1 + 10 x_j^2)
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
    lam: float
    penalty: float
    intercept: bool
    batch: int


@compiled
def _gradients(query: Query, data: _Data) -> None:
    features, target = data.train.features, data.train.target
    size_x = features.width + data.intercept
    uniform_weight = 1 / (query.points.shape[1] - size_x)
    for agent in range(len(query.points)):
        z, out = query.points[agent], query.out[agent]
        if query.wants_x:
            out[:size_x] = 0.0
            for at in range(features.width):
                out[at] = 2 * _SHARPNESS * data.lam * z[at] / (1 + _SHARPNESS * z[at] ** 2) ** 2
        level = 0.0
        if query.wants_y:
            # Near the solution, y's gradient is close to this level wherever y is positive. Only
            # the distance from it is sampled: the same pooled mean, with far less noise.
            level = _FIRST_LOSS - data.penalty * (squared_norm(z[size_x:]) - uniform_weight)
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
                    gain = logistic_loss(margin) - data.penalty * (weight - uniform_weight)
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
        settings = problem.lam, problem.penalty, problem.intercept, self.batch
        self.data = _Data(dataset.train, first_dual, factors, *settings)
        self.evaluation_cost = 10.0  # a step already passes over all of y

    def evaluate(self, centroid: np.ndarray) -> dict[str, float]:
        metrics = {}
        for prefix, shard in self.shards().items():
            scores = self.scores(shard, centroid)
            if not prefix:
                metrics["primal"] = self._primal(np.logaddexp(0, -shard.target * scores), centroid)
            means = self.means(shard, accuracy=(scores > 0) == (shard.target > 0))
            metrics[f"{prefix}accuracy"] = means["accuracy"]
        return metrics | super().evaluate(centroid)

    def _primal(self, own_losses: np.ndarray, centroid: np.ndarray) -> float:
        """The maximum over y, which one projection gives."""
        parts, data = self.site.world.gather(own_losses), self.data
        if not parts:
            return np.nan
        losses = np.concatenate(parts)
        y = _SIMPLEX.nearest((losses - losses.max())[None] / data.penalty)[0]
        squares = _SHARPNESS * centroid[: data.train.features.width] ** 2
        dual = (y * losses - data.penalty * (y - 1 / self.rows) ** 2 / 2).sum()
        return dual + data.lam * (squares / (1 + squares)).sum()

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
