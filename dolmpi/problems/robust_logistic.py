"""Logistic regression for the worst group (Sagawa, Koh, Hashimoto and Liang, 2020)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dolmpi.data.dataset import load
from dolmpi.data.shard import Shard
from dolmpi.engine.draws import uniform
from dolmpi.engine.jit import compiled, inlined
from dolmpi.engine.machine import EXACT, Query, sample_key
from dolmpi.options import option
from dolmpi.problems import logistic, worst_group
from dolmpi.problems.base import Block, check_block_size
from dolmpi.problems.batches import CHUNK, prefetch_row, served_players
from dolmpi.problems.linear import LOGISTIC_BEND, add_slope, row_score
from dolmpi.problems.logistic import write_losses, write_misses
from dolmpi.problems.pooled_rows import owners
from dolmpi.problems.risk import Risk
from dolmpi.problems.site import Site
from dolmpi.problems.tabular import SEPARABLE, TabularBlock, TabularProblem
from dolmpi.sets import Simplex

_BELOW_ONE = 1 - 2.0**-52


@dataclass(frozen=True, kw_only=True, eq=False)
class RobustLogistic(TabularProblem):
    """Logistic regression for the worst group (Sagawa, Koh, Hashimoto and Liang, 2020).

    With x = (w, intercept), y on the simplex, and each group's mean logistic loss L_g:

        sum_g y_g L_g(x) + l2 |w|^2 / 2

    Examples:
        >>> from sklearn.datasets import load_breast_cancer
        >>> load_breast_cancer(as_frame=True).frame.to_csv("cancer.csv", index=False)
        >>> problem = dm.RobustLogistic(data="cancer.csv", label="target")
        >>> dm.solve(problem).metrics["worst_group_accuracy"] > 0.95
        True
    """

    kind = "robust-logistic"

    group: str | int | None = option(None, "the column of groups; else each agent is a group")
    l2: float = option(1e-3, "the weight of the ridge penalty", at_least=0)
    intercept: bool = option(True, "add an intercept")

    def build(self, site: Site) -> Block:
        return RobustLogisticBlock(self, site)


class _Strata(NamedTuple):
    """Batches draw a row in inverse proportion to its group's size, so rare groups are heard."""

    order: np.ndarray  # rows, sorted by agent and then by group
    starts: np.ndarray  # in `order`, of each agent's rows of each group
    shares: np.ndarray  # [agent, g]: its shares of groups 0 to g, added up


class _Data(NamedTuple):
    train: Shard
    strata: _Strata
    row_shares: np.ndarray  # one over each group's size
    weights: np.ndarray  # of the hosted agents, in the objective
    ridge: np.ndarray  # each weight's l2
    intercept: bool
    batch: int
    drawn: np.ndarray  # room for a chunk's rows
    room: np.ndarray  # for its margins, slopes and losses


@inlined
def _draw_row(strata: _Strata, agent: int, key: np.uint64, place: int, count: int) -> int:
    """Each place draws from its own slice of the shares, which steadies the mix of groups."""
    shares = strata.shares[agent]
    level = min((place + uniform(key, 2 * place)) / count, _BELOW_ONE) * shares[-1]
    low, high = 0, len(shares) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if shares[middle] > level else (middle + 1, high)
    cell = agent * len(shares) + low
    first, stop = strata.starts[cell], strata.starts[cell + 1]
    return strata.order[first + int(uniform(key, 2 * place + 1) * (stop - first))]


@compiled
def _gradients(query: Query, data: _Data) -> None:
    batch = data.batch
    features, target, groups, bounds = data.train
    size_x = features.width + data.intercept
    is_whole = batch == 0 or query.sampling == EXACT
    margins, misses, losses = data.room[0], data.room[1], data.room[2]
    for agent in range(len(query.points)):
        if not query.active[agent]:
            continue
        z, out = query.points[agent], query.out[agent]
        count = bounds[agent + 1] - bounds[agent] if is_whole else batch
        scale = (1 if is_whole else data.strata.shares[agent, -1] / count) / data.weights[agent]
        for draw in range(2):
            serves_x, serves_y = served_players(query, draw, batch)
            if not (serves_x or serves_y):
                continue
            if serves_x:
                out[:size_x] = 0.0
                for at in range(features.width):
                    out[at] = data.ridge[at] * z[at]
            if serves_y:
                out[size_x:] = 0.0
            key = sample_key(query, agent, draw)
            for start in range(0, count, CHUNK):
                rows = data.drawn[: min(CHUNK, count - start)]
                for at in range(len(rows)):
                    rows[at] = bounds[agent] + start + at
                for at in range(0 if is_whole else len(rows)):
                    rows[at] = _draw_row(data.strata, agent, key, start + at, count)
                    prefetch_row(data.train, rows[at])
                for at, row in enumerate(rows):
                    margins[at] = target[row] * row_score(features, row, z, data.intercept)
                if serves_x:
                    write_misses(margins[: len(rows)], misses)
                if serves_y:
                    write_losses(margins[: len(rows)], losses)
                for at, row in enumerate(rows):
                    group = np.uint64(groups[row])
                    share = scale * data.row_shares[group] if is_whole else scale
                    slope = -share * z[size_x:][group] * target[row] * misses[at]
                    if serves_x and slope:
                        add_slope(features, row, slope, out, data.intercept)
                    if serves_y:
                        out[size_x:][group] += share * losses[at]


class RobustLogisticBlock(TabularBlock):
    kernel = staticmethod(_gradients)
    output = "logistic"

    def __init__(self, problem: RobustLogistic, site: Site) -> None:
        self.column = None if problem.group is None else str(problem.group)
        dataset = load(
            problem, site.world, site.agents, site.seed, target="binary", group=self.column
        )
        sizes = dataset.group_counts if self.column else dataset.counts
        self.names = dataset.group_names or [f"agent {agent}" for agent in range(site.agents)]
        check_block_size(site, len(sizes), copies=18)  # most of them for the groups' metrics
        self.intercept, width = problem.intercept, dataset.train.features.width
        x0, y0 = np.zeros(width + problem.intercept), np.ones(len(sizes))
        # An entropic y lets a group's weight sink so far that it returns too late, again and again.
        super().__init__(problem, site, dataset, x0, y0, (None, Simplex(entropic=False)))
        dataset.notes.append(self._describe_groups(sizes))
        self.condition(problem, 4 * problem.l2)
        ridge = problem.l2 * self.basis.lengths() ** 2
        train = dataset.train._replace(groups=self._groups(dataset.train))
        held = train, _stratify(train, sizes), 1 / sizes, site.own(self.weights).copy()
        room = np.zeros(CHUNK, np.int64), np.zeros((3, CHUNK))
        self.data = _Data(*held, ridge, problem.intercept, self.batch, *room)
        self.l2, self.negligible = problem.l2, self.negligible if problem.l2 else SEPARABLE

    def preconditioned(self) -> Block:
        return worst_group.preconditioned(self) if self.adapts else self

    def objective(self, z: np.ndarray) -> float:
        (risk, x), groups = self.risk(z), len(self.names)
        cells = owners(self.data.train) * groups + self.data.train.groups
        own = np.bincount(cells, risk.losses(x), len(self.start) * groups).reshape(-1, groups)
        return (self.pooled.total(own) * self.data.row_shares).max() + risk.penalty(x)

    def risk(self, z: np.ndarray) -> tuple[Risk, np.ndarray]:
        y = np.maximum(z[self.size_x :], 0)
        shares = (y / y.sum() * self.data.row_shares)[self.data.train.groups]
        return Risk(self.pooled, shares, True, self.l2), self.unstretched(z)

    def _describe_groups(self, sizes: np.ndarray) -> str:
        groups = f"{len(sizes):,} of {self.column}" if self.column else "each agent's rows"
        return f"groups: {groups}; the smallest has {sizes.min():,} rows"

    def _groups(self, shard: Shard) -> np.ndarray:
        return shard.groups if self.column else owners(shard) + self.site.hosted.start

    def metrics(self, z: np.ndarray) -> dict[str, float]:
        metrics = {}
        for prefix, shard in self.shards().items():
            scores = self.scores(shard, z)
            is_right = (scores > 0) == (shard.target > 0)
            per_row = [logistic.losses(shard.target * scores), is_right, np.ones(len(scores))]
            sums = self.sums(shard, per_row, self._groups(shard), len(self.names))
            losses, right, rows = sums[:, sums[2] > 0]
            if len(rows):  # only rank 0 has the sums
                metrics[f"{prefix}worst_group_loss"] = (losses / rows).max()
                metrics[f"{prefix}worst_group_accuracy"] = (right / rows).min()
                metrics[f"{prefix}loss"] = losses.sum() / rows.sum()
                metrics[f"{prefix}accuracy"] = right.sum() / rows.sum()
        return metrics

    def curvatures(self) -> np.ndarray:
        """x's at the uniform y, or with y all on the group that the agent holds most of.
        Only x's curvature damps the game, so y must be the slower."""
        data, groups = self.data, len(self.names)
        rows = np.diff(data.train.bounds) / data.weights
        per_row = rows[owners(data.train)] * data.row_shares[data.train.groups] / groups
        shares = data.strata.shares[:, -1] / data.weights / groups
        mean, _ = self.row_spectra(LOGISTIC_BEND * per_row)
        most_held = np.diff(data.strata.shares, prepend=0).argmax(axis=1)[owners(data.train)]
        peak, _ = self.row_spectra(LOGISTIC_BEND * per_row * (data.train.groups == most_held))
        mean = np.maximum(mean, groups * peak / (3 if self.batch else 1))  # sampled steps decay
        _, single = self.row_spectra(LOGISTIC_BEND)
        of_x = mean + shares * single / (self.batch or np.inf) + data.ridge.max()
        of_y = 3 * (1 + shares * groups / (self.batch or np.inf))
        return np.column_stack([of_x, of_y])

    def model(self) -> dict[str, Any]:
        return super().model() | {"groups": self.names}


def _stratify(train: Shard, sizes: np.ndarray) -> _Strata:
    cells = owners(train) * len(sizes) + train.groups
    counts = np.bincount(cells, minlength=(len(train.bounds) - 1) * len(sizes))
    shares = np.cumsum(counts.reshape(-1, len(sizes)) / sizes, axis=1)
    return _Strata(np.argsort(cells, kind="stable"), np.append(0, counts.cumsum()), shares)
