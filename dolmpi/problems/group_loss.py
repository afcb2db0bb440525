"""A linear model under a weighted sum of its groups' mean losses. The weights are fixed, or an
adversary's."""

from typing import TYPE_CHECKING, Any

import numpy as np

from dolmpi.data.dataset import Dataset, load
from dolmpi.data.shard import Shard
from dolmpi.memory import require_memory
from dolmpi.problems import logistic, worst_group
from dolmpi.problems.base import Block, check_block_size
from dolmpi.problems.batches import CHUNK
from dolmpi.problems.capped_simplex import CappedSimplex, largest_mean
from dolmpi.problems.group_gradients import (
    LOGISTIC,
    SOFTMAX,
    SQUARE,
    GroupData,
    group_gradients,
    stratify,
)
from dolmpi.problems.linear import LOGISTIC_BEND
from dolmpi.problems.pooled_rows import owners
from dolmpi.problems.risk import Risk
from dolmpi.problems.site import Site
from dolmpi.problems.softmax import SoftmaxRisk, chances_and_losses
from dolmpi.problems.tabular import SEPARABLE, TabularBlock
from dolmpi.sets import ConstraintSet, Simplex

if TYPE_CHECKING:
    from dolmpi.problems.supervised import LinearModel, RobustModel

_BENDS = {LOGISTIC: LOGISTIC_BEND, SOFTMAX: 2 * LOGISTIC_BEND, SQUARE: 1.0}
_OUTPUTS = {LOGISTIC: "logistic", SOFTMAX: "softmax", SQUARE: "linear"}
_EXACT_FIT = 1e-12  # of the label's variance: a squared error that counts as zero


class WeightedLossBlock(TabularBlock):
    """Given a `y_set`, agents hold the groups' weights as y. Otherwise those are `data.fixed_y`."""

    kernel = staticmethod(group_gradients)

    def __init__(
        self,
        problem: "LinearModel",
        site: Site,
        dataset: Dataset,
        groups: np.ndarray,
        sizes: np.ndarray,
        y_set: ConstraintSet | None = None,
    ) -> None:
        """`groups` are this rank's rows', and `sizes` count all agents' rows in each."""
        self.sizes, self.l2, self.intercept = sizes, problem.l2, problem.intercept
        self.outputs = outputs = dataset.encoding.label.outputs
        loss = SOFTMAX if outputs > 1 else LOGISTIC if dataset.binary else SQUARE
        size = outputs * (dataset.train.features.width + problem.intercept)
        check_block_size(site, size + len(sizes), copies=18)  # most of them for the metrics
        if outputs > 1:
            rows = len(groups)
            require_memory(64 * outputs * rows, f"{outputs:,} classes of {rows:,} rows")
        x0, y0 = np.zeros(size), np.ones(len(sizes) if y_set else 0)
        super().__init__(problem, site, dataset, x0, y0, (None, y_set))
        self.output = _OUTPUTS[loss]
        self.condition(problem, problem.l2 * (1 if loss == SQUARE else 4))
        ridge = np.append(problem.l2 * self.basis.lengths() ** 2, [0.0] * problem.intercept)
        train = dataset.train._replace(groups=groups)
        self.data = GroupData(
            train,
            stratify(train, sizes),
            row_shares=1 / sizes,
            weights=site.own(self.weights).copy(),
            ridge=np.tile(ridge, outputs),
            fixed_y=sizes / sizes.sum(),
            loss=loss,
            intercept=problem.intercept,
            batch=self.batch,
            drawn=np.zeros(CHUNK, np.int64),
            scores=np.zeros((outputs, CHUNK)),
            room=np.zeros((3, CHUNK)),
        )
        if loss == SQUARE:
            deviations = train.target - self.pooled.sums(train.target)[0] / self.pooled.count
            self.negligible = _EXACT_FIT * self.pooled.sums(deviations**2)[0] / self.pooled.count
        elif not problem.l2:
            self.negligible = SEPARABLE

    def preconditioned(self) -> Block:
        return worst_group.preconditioned(self) if self.adapts else self

    def group_weights(self, z: np.ndarray) -> np.ndarray:
        return self.data.fixed_y

    def combined(self, losses: np.ndarray) -> float:
        """The objective, without its penalty, at these mean losses of the groups."""
        return (self.data.fixed_y * losses).sum()

    def objective(self, z: np.ndarray) -> float:
        (risk, x), groups = self.risk(z), len(self.sizes)
        cells = owners(self.data.train) * groups + self.data.train.groups
        own = np.bincount(cells, risk.losses(x), len(self.start) * groups).reshape(-1, groups)
        return self.combined(self.pooled.total(own) * self.data.row_shares) + risk.penalty(x)

    def risk(self, z: np.ndarray) -> tuple[Any, np.ndarray]:
        return self.risk_under(self.group_weights(z)), self.unstretched(z)

    def risk_under(self, y: np.ndarray) -> Risk | SoftmaxRisk:
        shares = (y * self.data.row_shares)[self.data.train.groups]
        if self.outputs > 1:
            return SoftmaxRisk(self.pooled, shares, self.l2)
        return Risk(self.pooled, shares, self.data.loss == LOGISTIC, self.l2)

    def lower_bound(
        self, z: np.ndarray, value: float, wanted: float | None = None, whitening: Any = None
    ) -> float:
        if self.outputs == 1:
            return super().lower_bound(z, value, wanted, whitening)
        risk, x = self.risk(z)
        return risk.lower_bound(x, value, wanted, whitening)

    def metrics(self, z: np.ndarray) -> dict[str, float]:
        return {
            prefix + name: value
            for prefix, shard in self.shards().items()
            for name, value in self.measured(shard, self.scores(shard, z)).items()
        }

    def measured(self, shard: Shard, scores: np.ndarray) -> dict[str, float]:
        """Collective: the metrics of those rows. Rank 0's answer counts."""
        return self._summary(*self._group_sums(shard, scores, 0, 1).sum(axis=1))

    def _group_sums(self, shard: Shard, scores: np.ndarray, groups: Any, count: int) -> np.ndarray:
        """Collective: each group's loss, right answers and rows, added up, on rank 0."""
        target = shard.target
        if self.data.loss == SOFTMAX:
            per_row = [chances_and_losses(scores, target)[1], scores.argmax(axis=0) == target]
        elif self.data.loss == LOGISTIC:
            per_row = [logistic.losses(target * scores), (scores > 0) == (target > 0)]
        else:
            per_row = [np.square(scores - target) / 2, np.zeros(len(target))]
        return self.sums(shard, [*per_row, np.ones(len(target))], groups, count)

    def _summary(self, loss: float, right: float, rows: float = 1.0) -> dict[str, float]:
        loss, right = loss / max(rows, 1), right / max(rows, 1)
        if self.data.loss == SQUARE:
            return {"loss": loss, "rmse": self.dataset.encoding.label.scale * np.sqrt(2 * loss)}
        return {"loss": loss, "accuracy": right}

    def curvatures(self) -> np.ndarray:
        """x's at the uniform y, or with y all on the group that the agent holds most of.
        Only x's curvature damps the game, so y must be the slower."""
        data, groups = self.data, len(self.sizes)
        bend = _BENDS[data.loss]
        rows = np.diff(data.train.bounds) / data.weights
        per_row = rows[owners(data.train)] * data.row_shares[data.train.groups] / groups
        shares = data.strata.shares[:, -1] / data.weights / groups
        mean, _ = self.row_spectra(bend * per_row)
        most_held = np.diff(data.strata.shares, prepend=0).argmax(axis=1)[owners(data.train)]
        peak, _ = self.row_spectra(bend * per_row * (data.train.groups == most_held))
        mean = np.maximum(mean, groups * peak / (3 if self.batch else 1))  # sampled steps decay
        _, single = self.row_spectra(bend)
        of_x = mean + shares * single / (self.batch or np.inf) + data.ridge.max()
        of_y = 3 * (1 + shares * groups / (self.batch or np.inf))
        if data.loss == SQUARE:  # labels in their own units make the losses that much larger
            of_y *= 3 * self.pooled.sums(self.pooled.target**2)[0] / self.pooled.count
        return np.column_stack([of_x, of_y])


class MeanLossBlock(WeightedLossBlock):
    """All rows are one group."""

    def __init__(self, problem: "LinearModel", site: Site) -> None:
        dataset = load(problem, site.world, site.agents, site.seed, target=problem.target)
        groups = np.zeros(len(dataset.train.target), np.int64)
        super().__init__(problem, site, dataset, groups, dataset.counts.sum(keepdims=True))


class Groups:
    """The values of a problem's `group` column, or else the agents."""

    def __init__(self, problem: Any, site: Site) -> None:
        """Collective: loads the data."""
        self._site, self._column = site, None if problem.group is None else str(problem.group)
        self.dataset = dataset = load(
            problem, site.world, site.agents, site.seed, target=problem.target, group=self._column
        )
        self.sizes = sizes = dataset.group_counts if self._column else dataset.counts
        self.names = dataset.group_names or [f"agent {agent}" for agent in range(site.agents)]
        found = f"{len(sizes):,} of {self._column}" if self._column else "each agent's rows"
        dataset.notes.append(f"groups: {found}; the smallest has {sizes.min():,} rows")

    def of(self, shard: Shard) -> np.ndarray:
        return shard.groups if self._column else owners(shard) + self._site.hosted.start


class GroupLossBlock(WeightedLossBlock):
    """The worst group's loss, or the groups' conditional value at risk."""

    def __init__(self, problem: "RobustModel", site: Site) -> None:
        self.groups, self.cvar = Groups(problem, site), problem.cvar
        dataset, sizes = self.groups.dataset, self.groups.sizes
        # An entropic y lets a group's weight sink so far that it returns too late, again and again.
        y_set = CappedSimplex(self._caps(sizes)) if self.cvar else Simplex(entropic=False)
        super().__init__(problem, site, dataset, self.groups.of(dataset.train), sizes, y_set)

    def group_weights(self, z: np.ndarray) -> np.ndarray:
        return self.sets[1].nearest(z[None, self.size_x :])[0]  # type: ignore[union-attr]

    def combined(self, losses: np.ndarray) -> float:
        return largest_mean(losses, self._caps(self.sizes)) if self.cvar else losses.max()

    def measured(self, shard: Shard, scores: np.ndarray) -> dict[str, float]:
        sums = self._group_sums(shard, scores, self.groups.of(shard), len(self.sizes))
        losses, right, rows = sums = sums[:, sums[2] > 0]
        if not len(rows):  # only rank 0 has the sums
            return {}
        tail = {"cvar_loss": largest_mean(losses / rows, self._caps(rows))} if self.cvar else {}
        worst = self._summary((losses / rows).max(), (right / rows).min())
        worst = {f"worst_group_{name}": value for name, value in worst.items()}
        return tail | worst | self._summary(*sums.sum(axis=1))

    def model(self) -> dict[str, Any]:
        return super().model() | {"groups": self.groups.names}

    def _caps(self, sizes: np.ndarray) -> np.ndarray:
        return np.minimum(sizes / sizes.sum() / self.cvar, 1)
