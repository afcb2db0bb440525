"""A deterministic classifier under a bound on how differently it treats groups."""

import copy
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from dolmpi.data.shard import Shard
from dolmpi.engine.machine import Query
from dolmpi.errors import InputError
from dolmpi.log import log
from dolmpi.memory import require_memory
from dolmpi.options import option
from dolmpi.problems.base import Block
from dolmpi.problems.duality import conjugate_gradients
from dolmpi.problems.group_loss import Groups, WeightedLossBlock
from dolmpi.problems.parity import Parity
from dolmpi.problems.pooled_rows import linear_scores
from dolmpi.problems.risk import Risk
from dolmpi.problems.site import Site
from dolmpi.problems.supervised import LinearModel
from dolmpi.problems.tabular import SEPARABLE
from dolmpi.problems.whitening import Whitening
from dolmpi.problems.worst_group import Whitened

MOST_GROUPS = 100
_STAGES_A_RATE, _MOST_STAGES = 20, 300  # sets of prices, after which the best so far is taken
_LEAST_WEIGHT = 0.3  # of a row's two classes together, or a group's scores would be free to swing
_REACH = 0.5  # of a row's weight, or of 1: the most that a stage changes it
_CUTS = np.geomspace(1e-5, 1.001, 200)  # of the largest score: where a decision may be cut instead


@dataclass(frozen=True, kw_only=True, eq=False)
class FairLogistic(LinearModel):
    """`Logistic` on two classes, whose rates of positive decisions differ by at most `gap` between
    any two groups of the training rows. The model is deterministic, and needs no group to predict.

    It is the reduction of Agarwal, Beygelzimer, Dudik, Langford and Wallach (2018), with no mixture
    of models: each group's rate has a price, which reweights its negative and positive rows, and
    the prices move until the decisions meet the bound. y holds those weights, a row for each group.
    With v = max(|y|, 0.3), a row's loss counts (v + y) / 2 times, and that of the other class
    (v - y) / 2 times. `objective` and `duality_gap` are of that reweighted loss.
    If no prices are found that meet the bound, the intercept is then moved until it holds.

    Args:
        group: the column of groups, at most 100. Without one, each agent is a group.
        criterion: whose rates to compare: all rows' ("demographic_parity"), the positive rows'
            ("equal_opportunity"), or those and the negative rows' ("equalized_odds").
        gap: the largest difference. A rate of fewer than 1 / gap rows may be half a row off.
        l2: the ridge penalty, which spares the intercept.

    Examples:
        >>> from sklearn.datasets import load_diabetes
        >>> patients = load_diabetes(as_frame=True).frame.eval("target = target > 140")
        >>> problem = dm.FairLogistic(data=patients, label="target", group="sex", gap=0.01)
        >>> dm.solve(problem).metrics["fairness_gap"] <= 0.01
        True
    """

    kind = "fair-logistic"
    target = "binary"

    group: str | int | None = option(None, "the column of groups; else each agent is a group")
    criterion: Literal["demographic_parity", "equal_opportunity", "equalized_odds"] = option(
        "demographic_parity", "whose rates of positive decisions to compare"
    )
    gap: float = option(0.01, "the most that two groups' rates may differ", above=0, at_most=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.intercept:
            raise InputError("a fair classifier needs its intercept, to be sure of meeting the gap")

    def build(self, site: Site) -> Block:
        if not self.adapts(site):
            raise InputError(
                f"{self.kind} needs the default solver: give no algorithm, step size, x_set or "
                "y_set, and no batch together with steps"
            )
        return FairLogisticBlock(self, site)


class FairLogisticBlock(WeightedLossBlock):
    """Its groups are the cells of `Parity`."""

    shift = 0.0  # of the intercept, after training

    def __init__(self, problem: FairLogistic, site: Site) -> None:
        self.groups, self.problem = Groups(problem, site), problem
        dataset, count = self.groups.dataset, len(self.groups.sizes)
        if count > MOST_GROUPS:
            raise InputError(
                f"{count:,} groups are too many to compare; the limit is {MOST_GROUPS}"
            )
        cells = self._cells(dataset.train)
        require_memory(32 * count * len(cells), f"{count} groups of {len(cells):,} rows in all")
        self.cell_sizes = np.sum(site.world.allgather(np.bincount(cells, None, 2 * count)), axis=0)
        super().__init__(problem, site, dataset, cells, np.maximum(self.cell_sizes, 1))
        self.parity = parity = Parity.of(problem.criterion, problem.gap, self.cell_sizes)
        self.negligible, self.cell_weights = SEPARABLE, np.ones(2 * count)
        self._margins = self.pooled.combinations(dataset.train.target, cells, 2 * count)
        if (parity.sizes * problem.gap < 1).any():
            rows = f"{parity.sizes.min():,.0f}"
            dataset.notes.append(f"a rate of as few as {rows} rows may miss the gap by half a row")

    def preconditioned(self) -> Block:
        """On a copy, as a sweep's trials share this block."""
        return _PricedRates(copy.copy(self))

    def set_prices(self, prices: np.ndarray) -> None:
        """A positive decision costs its rate's price, beside the error that it makes or spares."""
        count = self.pooled.count
        costs = np.append(prices * count / self.parity.sizes, 0)[self.parity.rate_of_cell]
        self.cell_weights = weights = 1 + costs * np.resize([1, -1], len(costs))
        both = np.maximum(abs(weights), _LEAST_WEIGHT)
        self.data = self.data._replace(fixed_y=both * self.cell_sizes / count)
        # The loss of the other class is the row's own plus its margin, which is linear in x.
        self.tilt = np.einsum("i,ij", (both - weights) / (2 * count), self._margins)

    def risk(self, z: np.ndarray) -> tuple[Risk, np.ndarray]:
        risk, x = super().risk(z)
        return replace(risk, tilt=self.tilt), x

    def objective(self, z: np.ndarray) -> float:
        return super().objective(z) + (self.tilt * z).sum()

    def rates(self, scores: np.ndarray) -> np.ndarray:
        """Collective: of the training rows."""
        chosen = np.bincount(self.data.train.groups, scores > 0, len(self.sizes))
        return self.parity.rates(self._counted(chosen))

    def best_cut(self, scores: np.ndarray) -> tuple[float, float]:
        """Collective: zero, or else the score above which positive decisions meet the bounds with
        the fewest errors; and those errors. Deciding alike for all rows meets them."""
        largest = max(self.site.world.allgather(abs(scores).max())) or 1.0
        cuts = largest * np.concatenate([-_CUTS[::-1], [0], _CUTS])
        places = self.data.train.groups * (len(cuts) + 1) + cuts.searchsorted(scores)
        counts = self._counted(np.bincount(places, None, len(self.sizes) * (len(cuts) + 1)))
        chosen = self.cell_sizes - counts.reshape(len(self.sizes), -1).cumsum(axis=1).T[:-1]
        errors = (chosen[:, ::2] + self.cell_sizes[1::2] - chosen[:, 1::2]).sum(axis=1)
        tried = [len(_CUTS), *np.lexsort([abs(cuts), errors])]
        best = next(at for at in tried if not self.parity.excess(self.parity.rates(chosen[at])))
        return cuts[best], errors[best]

    def scores(self, shard: Shard, z: np.ndarray) -> np.ndarray:
        return super().scores(shard, z) + self.shift

    def split(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, _ = super().split(z)
        x[-1] += self.shift
        return x, self.cell_weights.reshape(-1, 2)

    def measured(self, shard: Shard, scores: np.ndarray) -> dict[str, float]:
        per_row = [np.ones(len(scores)), scores > 0]
        sizes, chosen = self.sums(shard, per_row, self._cells(shard), len(self.sizes))
        parity = Parity.of(self.problem.criterion, self.problem.gap, sizes)
        gap = parity.widest(parity.rates(chosen))
        return super().measured(shard, scores) | {"fairness_gap": gap}

    def model(self) -> dict[str, Any]:
        return super().model() | {"groups": self.groups.names}

    def _cells(self, shard: Shard) -> np.ndarray:
        return 2 * self.groups.of(shard) + (shard.target > 0)

    def _counted(self, own: np.ndarray) -> np.ndarray:
        """Collective: the sum of the ranks' counts, which is exact in any order."""
        self.pooled.costs[1] += own.nbytes * len(self.start)
        return np.sum(self.site.world.allgather(own), axis=0)


class _PricedRates(Whitened):
    """Agents minimise the reweighted loss. Each time they are near its minimum, they pool how the
    model would answer a change of prices, and search that linear model for the next ones."""

    table: FairLogisticBlock

    def __init__(self, table: FairLogisticBlock) -> None:
        count = len(table.parity.sizes)
        self.tuning = np.zeros(3 + 2 * count)
        self._stage, self._misfit, self._fewest_errors = self.tuning[:3].reshape(3, 1)
        self._prices, self._best_prices = self.tuning[3:].reshape(2, count)
        self._misfit[0], self._fewest_errors[0] = 1, np.inf
        table.set_prices(self._prices)
        super().__init__(table)

    def answer_unwhitened(self, query: Query, batch: int) -> None:
        super().answer_unwhitened(query, batch)
        query.out[:] += self.table.tilt

    def measure(self, z: np.ndarray) -> Whitening:
        self.table.set_prices(self._prices)
        risk, x = self.table.risk(z)
        return risk.whitening(x)

    def whitenings_at(self, z: np.ndarray) -> list[Whitening]:
        self.table.set_prices(self._prices)
        return [self.measured]

    def wants_measuring(self, residual: float) -> bool:
        return bool(self._misfit[0] and residual < 2 * self.solved_residual)

    def retuned(self, z: np.ndarray, residual: float) -> np.ndarray:
        if not self.wants_measuring(residual) or self._fits(z):
            return z
        table, (_, errors) = self.table, self.table.best_cut(self.table.pooled.scores(z))
        if errors < self._fewest_errors[0]:
            self._fewest_errors[0], self._best_prices[:] = errors, self._prices
        self._stage += 1
        if not self._has_given_up:
            z = self._reprice(z)
        else:
            self._prices[:], self._misfit[0] = self._best_prices, 0
        table.set_prices(self._prices)
        self._kept["bounds"][:] = 0, table.objective(z)
        return z

    def is_solved(self, points: np.ndarray) -> bool | None:
        is_fair = self._has_given_up or self._fits(self._centroid(points))
        return is_fair and super().is_solved(points)

    def evaluate(self, centroid: np.ndarray) -> dict[str, float]:
        self._cut(centroid)
        found = super().evaluate(centroid)
        return found | {"stationarity": found["stationarity"] + self._misfit[0]}

    def finish(self, centroid: np.ndarray) -> None:
        self._cut(centroid)
        if self.table.shift and self._has_given_up and self.site.world.rank == 0:
            log.warning(
                f"no reweighting met gap = {self.table.problem.gap:g}, so the intercept was moved "
                f"by {self.table.shift:.3g}; a larger gap or larger groups may be more accurate"
            )

    def _cut(self, centroid: np.ndarray) -> None:
        """So that the bounds hold however the run ends."""
        rows = self.table.pooled
        self.table.shift = -self.table.best_cut(rows.scores(self.unwhitened(centroid)))[0]
        rows.costs[:] = 0

    @property
    def _has_given_up(self) -> bool:
        return self._stage[0] >= min(_STAGES_A_RATE * len(self._prices), _MOST_STAGES)

    @property
    def _margin(self) -> float:
        """The share of the gap that is aimed inside it. It grows while stages keep missing."""
        return min(0.005 * 1.25 ** self._stage[0], 0.3)

    def _fits(self, z: np.ndarray) -> bool:
        rates = self.table.rates(self.table.pooled.scores(z))
        self._misfit[0] = self.table.parity.misfit(self._prices, rates, self._margin)
        return not self._misfit[0]

    def _reprice(self, z: np.ndarray) -> np.ndarray:
        """Collective: choose the next prices, and give about the best model under them."""
        table, (risk, _) = self.table, self.table.risk(z)
        parity, rows, cells = table.parity, table.pooled, table.data.train.groups
        slopes, count = risk.score_slopes(z), len(parity.sizes)
        weights = table.cell_weights[cells]
        misses = 0.5 + (abs(slopes) - 0.5) * np.sign(weights) * (abs(weights) > _LEAST_WEIGHT)
        misses /= np.append(parity.sizes, 1)[parity.rate_of_cell][cells]
        by_price = rows.combinations(misses, parity.rate_of_cell[cells], count + 1)[:count]
        gradient = rows.combination(risk.shares * slopes) + risk.l2 * rows.weights(z) + risk.tilt
        bends = risk.shares * risk.bends(z, slopes)

        def times(step: np.ndarray) -> np.ndarray:
            return rows.combination(bends * rows.scores(step)) + risk.l2 * rows.weights(step)

        def solve(slope: np.ndarray) -> np.ndarray:
            if self.measured.is_whole:
                return self.measured.solve(slope)
            return conjugate_gradients(times, slope, self.measured, 0.01, 10)

        z, moves = z - solve(gradient), -np.array([solve(slope) for slope in by_price])
        scores, changes = rows.scores(z), linear_scores(rows.features, moves, True)
        rows.costs[0] += count
        response = -np.einsum("ik,jk->ij", by_price, moves)
        response = (response + response.T) / 2 + np.diag(1e-3 * response.diagonal() + 1e-12)

        def rates_at(prices: np.ndarray) -> np.ndarray:
            return table.rates(sum(map(np.multiply, prices - self._prices, changes), scores))

        reach = _REACH * np.maximum(parity.sizes / rows.count, abs(self._prices))
        prices = parity.search(self._prices.copy(), rates_at, response, reach, self._margin)
        z = z + np.einsum("i,ij", prices - self._prices, moves)
        self._prices[:] = prices
        return z
