"""What problems on rows of data share: their spec keys, and metrics over all agents' rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from dolmpi.data.dataset import Dataset
from dolmpi.data.options import TableOptions
from dolmpi.data.rows import Rows
from dolmpi.data.shard import Shard
from dolmpi.data.sources import count_agents
from dolmpi.errors import InputError
from dolmpi.options import option
from dolmpi.problems.base import Block, Breakdown, Problem, Sets
from dolmpi.problems.basis import Basis, condition_features
from dolmpi.problems.breakdown import break_down
from dolmpi.problems.duality import lower_bound
from dolmpi.problems.linear import score_curvatures
from dolmpi.problems.pooled_rows import PooledRows, linear_scores, owners
from dolmpi.problems.risk import Risk
from dolmpi.problems.site import Site
from dolmpi.problems.whitening import Whitening

_USUAL_BATCH = 32
PROMISED = 1e-3  # of the optimal value: how far above it a solved run may be
SEPARABLE = 1e-6  # a logistic loss that counts as zero, which it only approaches


@dataclass(frozen=True, kw_only=True, eq=False)
class TabularProblem(Problem, TableOptions):
    by_agent = "data", "test"

    batch: int | Literal["auto", "all"] = option(
        "auto",
        'rows an agent draws for each gradient; "all" is exact, and "auto" is 32 with a step size',
        at_least=1,
        at_most=10**7,
    )

    first_batch: int | None = option(
        None, "the default solver's first sample, which grows until it is all rows", at_least=1
    )

    def agents(self) -> int | None:
        return count_agents(self.data) or None

    def adapts(self, site: Site) -> bool:
        """Whether the default solver gets a preconditioned form. A batch with `steps` is work
        that the user has fixed."""
        is_exact = site.is_open or not isinstance(self.batch, int)
        return site.adaptive and is_exact and not self.is_constrained

    def completed(self, site: Site) -> Self:
        if self.first_batch and not (self.adapts(site) and self.batch in ("auto", "all")):
            raise InputError(
                "first_batch needs the default solver, with no step size, set or batch"
            )
        if self.batch == "auto":
            return replace(self, batch="all" if site.adaptive else _USUAL_BATCH)
        if self.batch != "all" and self.adapts(site):
            return replace(self, batch="all", first_batch=self.batch)
        return self

    @property
    def is_constrained(self) -> bool:
        return bool(self.x_set or self.y_set)

    @property
    def may_change_variables(self) -> bool:
        """Not where the user wants the numbers as they are, or has constrained the variables."""
        return self.scale and not self.is_constrained


class TabularBlock(Block):
    """x starts with a weight for each feature and then, if there is one, the intercept. With
    several `outputs` it holds those of each in turn."""

    intercept, outputs = False, 1
    output = "linear"  # how `predict` reads a score: "linear", "logistic", "softmax" or "auc"
    negligible = 1e-14  # a gap that counts as none, as the optimal value may be zero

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
        completed = problem.completed(site)
        batch, self.first_batch = completed.batch, completed.first_batch or 0
        self.batch = batch if isinstance(batch, int) else 0  # as kernels take it
        self.is_convex = not problem.is_constrained  # with a bound that can be computed
        self.adapts = problem.adapts(site)
        self.noisy, self.has_endless_noise = self.batch > 0, False
        self.basis = Basis(np.eye(0), np.ones(dataset.train.features.width))
        self.evaluation_cost = self.cost_of(passes=2)

    @cached_property
    def pooled(self) -> PooledRows:
        """Collective, once the basis is chosen: the training rows."""
        layout = self.intercept, self.basis.lengths(), self.outputs
        return PooledRows(self.site, self.dataset.train, *layout)

    def unstretched(self, z: np.ndarray) -> np.ndarray:
        """The linear model in z, as `pooled` takes it."""
        return (self._lines(z) * self.pooled.lengths).ravel()

    def shares(self) -> np.ndarray:
        """Each hosted row's weight in the objective."""
        train = self.dataset.train
        return np.repeat(self.site.own(self.weights / self.dataset.counts), np.diff(train.bounds))

    def evaluate(self, centroid: np.ndarray) -> dict[str, float]:
        return self.metrics(centroid) | super().evaluate(centroid)

    def metrics(self, z: np.ndarray) -> dict[str, float]:
        """Collective: how good the model is. Rank 0's answer counts."""
        raise NotImplementedError

    def objective(self, z: np.ndarray) -> float:
        """Collective: the maximum over y, at z's x."""
        raise NotImplementedError

    def risk(self, z: np.ndarray) -> tuple[Risk, np.ndarray]:
        """Collective: the objective against a fixed adversary near z's, and z's point in it."""
        raise NotImplementedError

    def lower_bound(
        self,
        z: np.ndarray,
        value: float,
        wanted: float | None = None,
        whitening: Whitening | None = None,
    ) -> float:
        """Collective: on the optimal value, from z, whose objective is `value`."""
        risk, x = self.risk(z)
        return lower_bound(risk, x, value, wanted, whitening)

    def allowed_gap(self, value: float) -> float:
        """The duality gap at which a point with this objective counts as solved."""
        return max(value * PROMISED / (1 + PROMISED), self.negligible)

    def final_metrics(self, centroid: np.ndarray) -> dict[str, float]:
        if not self.is_convex:
            return {}
        value = self.objective(centroid)
        gap = max(value - self.lower_bound(centroid, value), 0.0)
        return {"objective": value, "duality_gap": gap}

    def cost_of(self, passes: float) -> float:
        """Of so many passes over an agent's rows, and a pause, in steps."""
        rows = self.dataset.counts.mean()
        return 5 + passes * rows / (self.batch or rows)

    def shards(self) -> dict[str, Shard]:
        """The training rows and any test rows, by the prefix of their metrics."""
        both = {"": self.dataset.train, "test_": self.dataset.test}
        return {prefix: shard for prefix, shard in both.items() if shard}

    def scores(self, shard: Shard, z: np.ndarray) -> np.ndarray:
        """Of each row; with several outputs, a line of them for each."""
        lines = linear_scores(shard.features, self._lines(z), self.intercept)
        return lines if self.outputs > 1 else lines[0]

    def _lines(self, z: np.ndarray) -> np.ndarray:
        """Each output's weights and intercept."""
        size = self.dataset.train.features.width + self.intercept
        return z[: self.outputs * size].reshape(self.outputs, size)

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
        return np.concatenate([self.basis.weights(own) for own in np.split(x, self.outputs)]), y

    def condition(self, problem: TabularProblem, l2: float = 0.0) -> None:
        """Collective: train in a basis that converges faster, given a ridge penalty of `l2`."""
        if problem.may_change_variables and not self.adapts:
            self.basis = condition_features(self.site, self.dataset, self.batch, l2)

    def breakdown(self, centroid: np.ndarray) -> Breakdown:
        return break_down(self, centroid)

    def fingerprints(self) -> list[str]:
        return self.dataset.digests

    def model(self) -> dict[str, Any]:
        return {
            "encoding": self.dataset.encoding,
            "output": self.output,
            "intercept": self.intercept,
            "positive_share": self.dataset.positive_share,
        }
