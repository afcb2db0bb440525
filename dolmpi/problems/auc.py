"""AUC maximisation for a linear score, in the saddle form of Ying, Wen and Lyu (2016)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dolmpi.data.dataset import load
from dolmpi.data.rows import row_add, row_dot
from dolmpi.data.shard import Shard
from dolmpi.engine.jit import compiled
from dolmpi.engine.machine import Query
from dolmpi.options import option
from dolmpi.problems.base import Block
from dolmpi.problems.batches import batch_row, draw_batch, served_players
from dolmpi.problems.least_risk import LeastRisk
from dolmpi.problems.linear import ordered_pairs
from dolmpi.problems.pooled_rows import PooledRows
from dolmpi.problems.risk import Risk
from dolmpi.problems.site import Site
from dolmpi.problems.tabular import TabularBlock, TabularProblem


@dataclass(frozen=True, kw_only=True, eq=False)
class AUC(TabularProblem):
    """A linear score that ranks two classes, in the saddle form of Ying, Wen and Lyu (2016).

    With x = (w, a, b), y = alpha, a row's score s = w.u and the pooled positive share p:

        E[(1 - p) (s - a)^2 [+] + p (s - b)^2 [-] + 2 (1 + alpha) s (p [-] - (1 - p) [+])]
            - p (1 - p) alpha^2 + p (1 - p) l2 |w|^2 / 2

    Args:
        l2: a ridge penalty, on top of the mean of (1 - s + t)^2 over all pairs of scores.

    Examples:
        >>> from sklearn.datasets import load_breast_cancer
        >>> table = load_breast_cancer(as_frame=True).frame
        >>> problem = dm.AUC(data=table, label="target")
        >>> dm.solve(problem).metrics["auc"] > 0.99
        True
    """

    kind = "auc"

    l2: float | None = option(None, "the weight of a ridge penalty", at_least=0)

    def adapts(self, site: Site) -> bool:
        """Under other weights, the objective is not a function of the classes' moments."""
        return super().adapts(site) and site.objective == "pooled"

    def build(self, site: Site) -> Block:
        return AUCBlock(self, site)


class _Data(NamedTuple):
    train: Shard
    prior: float
    ridge: np.ndarray  # for each weight; empty without a penalty
    batch: int


@compiled
def _gradients(query: Query, data: _Data) -> None:
    features, target = data.train.features, data.train.target
    width, prior = features.width, data.prior
    for agent in range(len(query.points)):
        if not query.active[agent]:
            continue
        z, out = query.points[agent], query.out[agent]
        alpha = z[width + 2]
        for draw in range(2):
            for_x, for_y = served_players(query, draw, data.batch)
            if not (for_x or for_y):
                continue
            if for_x:
                out[: width + 2] = 0.0
                for at in range(len(data.ridge)):
                    out[at] = data.ridge[at] * z[at]
            batch, total = draw_batch(query, data.train, agent, draw, data.batch), 0.0
            share = 1 / batch.size
            for place in range(batch.size):
                row = batch_row(batch, place)
                sign, score = target[row], row_dot(features, row, z)
                weight = (1 + sign * (1 - 2 * prior)) * share  # 2 (1 - p), or 2 p
                total -= weight * sign * score
                if for_x:
                    centre = width + (sign < 0)  # a for a positive row, b for a negative one
                    deviation = weight * (score - z[centre])
                    row_add(
                        features, row, deviation - weight * sign * (query.constant + alpha), out
                    )
                    out[centre] -= deviation
            if for_y:
                out[width + 2] = total - 2 * prior * (1 - prior) * alpha


class AUCBlock(TabularBlock):
    kernel = staticmethod(_gradients)
    affine = True
    output = "auc"

    def __init__(self, problem: AUC, site: Site) -> None:
        dataset = load(problem, site.world, site.agents, site.seed, target="binary")
        x0 = np.zeros(dataset.train.features.width + 2)
        super().__init__(problem, site, dataset, x0, np.zeros(1))
        self.is_convex &= site.objective == "pooled"
        self.l2, prior = problem.l2 or 0.0, dataset.positive_share
        self.negligible = 1e-9 if self.l2 else self.negligible
        self.condition(problem, self.l2 / 4)
        ridge = prior * (1 - prior) * self.l2 * self.basis.lengths() ** 2
        self.data = _Data(dataset.train, prior, ridge if self.l2 else np.zeros(0), self.batch)
        self.evaluation_cost = self.cost_of(passes=3)

    def preconditioned(self) -> Block:
        return _PreconditionedAUC(self) if self.adapts else self

    def metrics(self, z: np.ndarray) -> dict[str, float]:
        return {f"{name}auc": self._area(shard, z) for name, shard in self.shards().items()}

    def objective(self, z: np.ndarray) -> float:
        """The mean of (1 - s + t)^2 over the scores s of positive rows and t of negative ones,
        with the penalty."""
        high, low = self.mean_scores(w := self.unstretched(z))
        scores = self.pooled.scores(w) - np.where(self.pooled.target > 0, high, low)
        spread = 2 * self.pooled.sums(self._risk.shares * scores**2)[0]
        return spread + (1 - high + low) ** 2 + self.l2 * np.square(w).sum() / 2

    def risk(self, z: np.ndarray) -> tuple[Risk, np.ndarray]:
        """Least squares with an intercept, in which both classes weigh the same. At the optima,
        its weights are these over 1 - (s - t) / 2, for the classes' mean scores s and t."""
        w = self.unstretched(z)
        high, low = self.mean_scores(w)
        return self._risk, np.append(w, -(high + low) / 2) / (1 - np.clip(high - low, 0, 1) / 2)

    def lower_bound(
        self, z: np.ndarray, value: float, wanted: float | None = None, *hints: Any
    ) -> float:
        """Where the least objective is v, the least risk is v / (1 + v)."""
        least = super().lower_bound(
            z, value / (1 + value), wanted and wanted / (1 + wanted), *hints
        )
        return least / (1 - least)

    def mean_scores(self, w: np.ndarray) -> np.ndarray:
        """Of the positive rows, and of the negative ones. Collective the first time."""
        return (self._class_means * w).sum(axis=1)

    @cached_property
    def _class_means(self) -> np.ndarray:
        shares, target = 2 * self._risk.shares, self.pooled.target
        return np.array([self.pooled.combination(shares * (target == sign)) for sign in (1, -1)])

    @cached_property
    def _risk(self) -> Risk:
        train, prior = self.dataset.train, self.data.prior
        rows = PooledRows(self.site, train, True, self.basis.lengths())
        rows.costs = self.pooled.costs
        shares = self.shares() / np.where(train.target > 0, 2 * prior, 2 - 2 * prior)
        return Risk(rows, shares, False, self.l2 / 4)

    def curvatures(self) -> np.ndarray:
        """Each row is as if it had one more feature, for a or b, and weighed 2 (1 - p) or 2 p."""
        train = self.data.train
        weights = 1 + train.target * (1 - 2 * self.data.prior)
        mean, single = self.row_spectra(weights)
        own = np.add.reduceat(weights, train.bounds[:-1]) / np.diff(train.bounds)
        return mean + own + (single + 2) / (self.batch or np.inf) + self.data.ridge.max(initial=0)

    def _area(self, shard: Shard, centroid: np.ndarray) -> float:
        """The exact AUC, ties counting half. Only sorted scores leave a rank."""
        scores, is_positive = self.scores(shard, centroid), shard.target > 0
        classes = (scores.compress(rows) for rows in (is_positive, ~is_positive))
        parts = self.site.world.gather([np.sort(own) for own in classes])
        if not parts:
            return np.nan
        positives, negatives = (  # a stable sort merges what is already sorted
            np.sort(np.concatenate(own), kind="stable") for own in zip(*parts, strict=True)
        )
        pairs = len(positives) * len(negatives)
        return ordered_pairs(positives, negatives) / pairs if pairs else np.nan


class _PreconditionedAUC(LeastRisk):
    table: AUCBlock

    def lifted(self, z: np.ndarray) -> np.ndarray:
        """The inverse of `AUCBlock.risk`, with the best a, b and alpha."""
        high, low = self.table.mean_scores(z[:-1])
        stretch = 1 + np.clip(high - low, 0, 2) / 2
        return np.append(z[:-1], [high, low, low - high]) / stretch
