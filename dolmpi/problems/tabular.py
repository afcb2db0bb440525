"""What problems on rows of data share: their spec keys, and metrics over all agents' rows."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from dolmpi.data.agent_files import count_files
from dolmpi.data.dataset import Dataset
from dolmpi.data.options import TableOptions
from dolmpi.data.rows import Rows
from dolmpi.data.shard import Shard
from dolmpi.options import option
from dolmpi.problems.base import Block, Problem, Sets
from dolmpi.problems.basis import Basis, condition_features
from dolmpi.problems.linear import linear_scores, score_curvatures
from dolmpi.problems.site import Site


@dataclass(frozen=True, kw_only=True, eq=False)
class TabularProblem(Problem, TableOptions):
    batch: int | Literal["all"] = option(
        32, 'rows an agent draws for each gradient; "all" is exact', at_least=1, at_most=10**7
    )

    def agents(self) -> int | None:
        return count_files(self.data) or None

    @property
    def may_change_variables(self) -> bool:
        """Not where the user wants the numbers as they are, or has constrained the variables."""
        return self.scale and not (self.x_set or self.y_set)


class TabularBlock(Block):
    """x starts with a weight for each feature and then, if there is one, the intercept."""

    intercept = False
    output = "linear"  # how `predict` reads a score: "linear", "logistic" or "auc"

    def __init__(
        self,
        problem: TabularProblem,
        site: Site,
        dataset: Dataset,
        x0: np.ndarray,
        y0: np.ndarray,
        sets: Sets = (None, None),
    ) -> None:
        """Every agent starts at (x0, y0)."""
        x0, y0 = (np.broadcast_to(start, (len(site.hosted), *start.shape)) for start in (x0, y0))
        super().__init__(problem, site, x0, y0, dataset.counts, sets)
        self.dataset, self.notes = dataset, dataset.notes
        self.batch = 0 if problem.batch == "all" else problem.batch  # as kernels take it
        self.noisy, self.is_endless = self.batch > 0, False
        self.basis = Basis(np.eye(0), np.ones(dataset.train.features.width))
        self.evaluation_cost = self.cost_of(passes=2)

    def cost_of(self, passes: float) -> float:
        """Of so many passes over an agent's rows, and a pause, in steps."""
        rows = self.dataset.counts.mean()
        return 5 + passes * rows / (self.batch or rows)

    def shards(self) -> dict[str, Shard]:
        """The training rows and any test rows, by the prefix of their metrics."""
        both = {"": self.dataset.train, "test_": self.dataset.test}
        return {prefix: shard for prefix, shard in both.items() if shard}

    def scores(self, shard: Shard, z: np.ndarray) -> np.ndarray:
        return linear_scores(shard.features, z, self.intercept)

    def means(self, shard: Shard, **per_row: np.ndarray) -> dict[str, float]:
        """Collective: each quantity's mean over all agents' rows, on rank 0."""
        *sums, rows = self.sums(shard, [*per_row.values(), np.ones(len(shard.target))])[:, 0]
        return {name: total / max(rows, 1) for name, total in zip(per_row, sums, strict=True)}

    def sums(
        self, shard: Shard, per_row: list[np.ndarray], groups: Any = 0, count: int = 1
    ) -> np.ndarray:
        """Collective: each quantity's sum over all agents' rows in each group, on rank 0."""
        hosted, cells = len(self.start), owners(shard) * count + groups
        own = [np.bincount(cells, values, hosted * count).reshape(hosted, -1) for values in per_row]
        return self.site.pool(np.stack(own, axis=1).astype(float), np.ones(self.site.agents))

    def row_curvatures(self, weights: Any = 1.0, features: Rows | None = None) -> np.ndarray:
        """Each hosted agent's curvature of the mean of weight * score^2 / 2, as batches feel it."""
        mean, single = self.row_spectra(weights, features)
        return mean + single / (self.batch or np.inf)

    def row_spectra(self, weights: Any = 1.0, features: Rows | None = None) -> np.ndarray:
        """That curvature over all of an agent's rows, and for a single one."""
        train = self.dataset.train
        weights = np.full(len(train.target), weights, float)
        return score_curvatures(features or train.features, train.bounds, weights, self.intercept)

    def split(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y = super().split(z)
        return self.basis.weights(x), y

    def condition(self, problem: TabularProblem, l2: float = 0.0) -> None:
        """Collective: train in a basis that converges faster, given a ridge penalty of `l2`."""
        if problem.may_change_variables:
            self.basis = condition_features(self.site, self.dataset, self.batch, l2)

    def fingerprints(self) -> list[str]:
        return self.dataset.digests

    def model(self) -> dict[str, Any]:
        return {
            "encoding": self.dataset.encoding.to_json(),
            "output": self.output,
            "intercept": self.intercept,
            "positive_share": self.dataset.positive_share,
        }


def owners(shard: Shard) -> np.ndarray:
    """Each row's agent, counted from the first that this rank hosts."""
    return np.repeat(np.arange(len(shard.bounds) - 1), np.diff(shard.bounds))
