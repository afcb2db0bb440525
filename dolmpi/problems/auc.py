"""AUC maximisation for a linear score, in the saddle form of Ying, Wen and Lyu (2016)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dolmpi.data.dataset import load
from dolmpi.data.rows import row_add, row_dot
from dolmpi.data.shard import Shard
from dolmpi.engine.jit import compiled
from dolmpi.engine.machine import Query
from dolmpi.problems.base import Block
from dolmpi.problems.batches import batch_row, draw_batch, served_players
from dolmpi.problems.site import Site
from dolmpi.problems.tabular import TabularBlock, TabularProblem


@dataclass(frozen=True, kw_only=True, eq=False)
class AUC(TabularProblem):
    """With x = (w, a, b), y = alpha, a row's score s = w.u and the pooled positive share p:

    E[(1 - p) (s - a)^2 [+] + p (s - b)^2 [-] + 2 (1 + alpha) s (p [-] - (1 - p) [+])]
        - p (1 - p) alpha^2
    """

    kind = "auc"

    def build(self, site: Site) -> Block:
        return AUCBlock(self, site)


class _Data(NamedTuple):
    train: Shard
    prior: float
    batch: int


@compiled
def _gradients(query: Query, data: _Data) -> None:
    features, target = data.train.features, data.train.target
    width, prior = features.width, data.prior
    for agent in range(len(query.points)):
        z, out = query.points[agent], query.out[agent]
        alpha = z[width + 2]
        for draw in range(2):
            for_x, for_y = served_players(query, draw, data.batch)
            if not (for_x or for_y):
                continue
            if for_x:
                out[: width + 2] = 0.0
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
        self.condition(problem)
        self.data = _Data(dataset.train, dataset.positive_share, self.batch)
        self.evaluation_cost = self.cost_of(passes=3)

    def evaluate(self, centroid: np.ndarray) -> dict[str, float]:
        areas = {f"{name}auc": self._area(shard, centroid) for name, shard in self.shards().items()}
        return areas | super().evaluate(centroid)

    def curvatures(self) -> np.ndarray:
        """Each row is as if it had one more feature, for a or b, and weighed 2 (1 - p) or 2 p."""
        train = self.data.train
        weights = 1 + train.target * (1 - 2 * self.data.prior)
        mean, single = self.row_spectra(weights)
        own = np.add.reduceat(weights, train.bounds[:-1]) / np.diff(train.bounds)
        return mean + own + (single + 2) / (self.batch or np.inf)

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
        return _ordered_pairs(positives, negatives) / pairs if pairs else np.nan


@compiled
def _ordered_pairs(positives: np.ndarray, negatives: np.ndarray) -> float:
    below = not_above = total = 0
    for score in positives:
        while below < len(negatives) and negatives[below] < score:
            below += 1
        not_above = max(not_above, below)
        while not_above < len(negatives) and negatives[not_above] <= score:
            not_above += 1
        total += below + not_above
    return total / 2
