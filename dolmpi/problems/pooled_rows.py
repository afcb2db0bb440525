"""Products with the matrix of all agents' rows, which no rank holds."""

from functools import cached_property
from typing import Any

import numpy as np

from dolmpi.data.rows import Rows
from dolmpi.data.shard import Shard
from dolmpi.engine.jit import compiled
from dolmpi.problems.batches import CHUNK
from dolmpi.problems.chunks import add_slopes, write_scores
from dolmpi.problems.site import Site


class PooledRows:
    """The rows have a last column of ones if there is an intercept. With several `outputs`, a
    model holds each one's weights in turn, and scores have a line for each.

    Every product is collective, gives all ranks the same bits whatever their number, and is added
    to `costs`: the passes over each agent's rows, and the bytes that this rank's agents sent.
    """

    def __init__(
        self,
        site: Site,
        shard: Shard,
        intercept: bool,
        lengths: np.ndarray | None = None,
        outputs: int = 1,
    ) -> None:
        """Columns that a basis has stretched by `lengths` are seen at their original size."""
        self.site, self.features, self.bounds = site, shard.features, shard.bounds
        self.target, self.intercept, self.width = shard.target, intercept, shard.features.width
        self.size, self.outputs = self.width + intercept, outputs
        self.lengths = np.ones(self.size)
        if lengths is not None:
            self.lengths[: self.width] = lengths
        self._shrink = 1 / np.where(self.lengths > 0, self.lengths, np.inf)
        self._owners = owners(shard)
        self._scored = np.zeros((outputs, self.size)), np.zeros((outputs, len(self.target)))
        self.costs = np.zeros(2)
        own = np.array([len(self.target), len(self.features.values)])
        self.count, self.entries = np.sum(site.world.allgather(own), axis=0).tolist()

    @cached_property
    def spreads(self) -> np.ndarray:
        """Each column's root mean square, or 1 for an empty one. It is not billed."""
        costs = self.costs.copy()
        squares = self.diagonal(np.full(len(self.target), 1 / self.count))
        self.costs[:] = costs
        return np.sqrt(np.where(squares > 0, squares, 1.0))

    @cached_property
    def is_centred(self) -> bool:
        """Whether every column that varies does so by a tenth of its size or more."""
        means = self.combination(np.full(len(self.target), 1 / self.count))
        steadiness = np.square(means / self.spreads)
        return bool(((steadiness < 0.99) | (abs(steadiness - 1) < 1e-9)).all())

    def scores(self, weights: np.ndarray) -> np.ndarray:
        """Of this rank's rows, not to be written to. The sum that follows them is billed."""
        weights = self._lines(weights) * self._shrink
        if not np.array_equal(weights, self._scored[0]):
            self._scored = weights, linear_scores(self.features, weights, self.intercept)
        return self._scored[1] if self.outputs > 1 else self._scored[1][0]

    def weights(self, x: np.ndarray) -> np.ndarray:
        """x, with zero for each intercept."""
        return np.where(np.arange(self.size) < self.width, self._lines(x), 0.0).ravel()

    def total(self, by_agent: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """The sum over all agents, given a row for each hosted one."""
        self.costs[1] += by_agent.nbytes
        weights = np.ones(self.site.agents) if weights is None else weights
        return self.site.world.broadcast(self.site.pool(by_agent, weights))

    def sums(self, *per_row: np.ndarray) -> np.ndarray:
        """Each quantity's sum over all rows."""
        starts = self.bounds[:-1]
        return self.total(np.column_stack([np.add.reduceat(each, starts) for each in per_row]))

    def combination(self, weights: np.ndarray) -> np.ndarray:
        """The sum of weight * row: for each line of `weights`, if it has several."""
        return self.combinations(weights, 0, 1)[0]

    def combinations(self, weights: np.ndarray, groups: Any, count: int) -> np.ndarray:
        """That sum for each of `count` groups."""
        self.costs[0] += 1
        lines, hosted = np.atleast_2d(weights), len(self.bounds) - 1
        cells = self._owners if count == 1 else count * self._owners + groups
        own = np.zeros((count * hosted, len(lines) * self.size))
        add_weighted(self.features, lines, cells, self.intercept, own)
        return self.total(own.reshape(hosted, count, -1)) * np.tile(self._shrink, len(lines))

    def diagonal(self, weights: np.ndarray) -> np.ndarray:
        """Likewise, the sum of weight * row^2."""
        self.costs[0] += 1
        lines = np.atleast_2d(weights)
        own = np.zeros((len(self.bounds) - 1, len(lines), self.size))
        _add_squares(self.features, lines, self._owners, own)
        return (self.total(own) * self._shrink**2).ravel()

    @cached_property
    def squared_lengths(self) -> np.ndarray:
        """Of this rank's rows, which must be dense, once their columns have equal spreads."""
        scales = np.square(self._shrink / self.spreads)[: self.width]
        matrix = self.features.values.reshape(-1, self.width)
        return np.einsum("ij,ij,j->i", matrix, matrix, scales) + self.intercept

    def _lines(self, x: np.ndarray) -> np.ndarray:
        return x[: self.outputs * self.size].reshape(self.outputs, -1)


def owners(shard: Shard) -> np.ndarray:
    """Each row's agent, counted from the first that this rank hosts."""
    return np.repeat(np.arange(len(shard.bounds) - 1), np.diff(shard.bounds))


def linear_scores(features: Rows, lines: np.ndarray, intercept: bool) -> np.ndarray:
    """A line of scores for each line of weights."""
    scores = np.empty((len(lines), len(features.starts) - 1))
    write_scores(features, np.arange(scores.shape[1]), lines.ravel(), intercept, scores)
    return scores


@compiled(allocates=True)
def add_weighted(
    features: Rows, weights: np.ndarray, cells: np.ndarray, intercept: bool, sums: np.ndarray
) -> None:
    """Add weight * row to each row's cell of `sums`, for a run of rows in one cell at a time."""
    rows, slopes, count = np.empty(CHUNK, np.int64), np.empty((len(weights), CHUNK)), 0
    for row in range(len(cells)):
        rows[count] = row
        for line in range(len(weights)):
            slopes[line, count] = weights[line, row]
        count += 1
        if count == CHUNK or row + 1 == len(cells) or cells[row + 1] != cells[row]:
            add_slopes(features, rows[:count], slopes, intercept, sums[cells[row]])
            count = 0


@compiled
def _add_squares(rows: Rows, weights: np.ndarray, cells: np.ndarray, sums: np.ndarray) -> None:
    """Add weight * row^2 to each row's cell of `sums`. A spare column there is the intercept's."""
    for row in range(len(cells)):
        start, stop = np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])
        for line in range(len(weights)):
            weight, own = weights[line, row], sums[cells[row], line]
            if len(own) > rows.width:
                own[rows.width] += weight
            if len(rows.columns):
                for at in range(start, stop):
                    own[rows.columns[at]] += weight * rows.values[at] * rows.values[at]
            else:
                for at in range(stop - start):
                    own[at] += weight * rows.values[start + at] * rows.values[start + at]
