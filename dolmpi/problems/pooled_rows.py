"""Products with the matrix of all agents' rows, which no rank holds."""

from functools import cached_property
from typing import Any

import numpy as np

from dolmpi.data.rows import Rows, row_add
from dolmpi.data.shard import Shard
from dolmpi.engine.jit import compiled
from dolmpi.problems.linear import linear_scores
from dolmpi.problems.site import Site


class PooledRows:
    """The rows have a last column of ones if there is an intercept.

    Every product is collective, gives all ranks the same bits whatever their number, and is added
    to `costs`: the passes over each agent's rows, and the bytes that this rank's agents sent.
    """

    def __init__(
        self, site: Site, shard: Shard, intercept: bool, lengths: np.ndarray | None = None
    ) -> None:
        """Columns that a basis has stretched by `lengths` are seen at their original size."""
        self.site, self.features, self.bounds = site, shard.features, shard.bounds
        self.target, self.intercept, self.width = shard.target, intercept, shard.features.width
        self.size = self.width + intercept
        self.lengths = np.ones(self.size)
        if lengths is not None:
            self.lengths[: self.width] = lengths
        self._shrink = 1 / np.where(self.lengths > 0, self.lengths, np.inf)
        self._owners = owners(shard)
        self._scored = np.zeros(self.size), np.zeros(len(self.target))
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

    def scores(self, weights: np.ndarray) -> np.ndarray:
        """Of this rank's rows, not to be written to. The sum that follows them is billed."""
        weights = weights[: self.size] * self._shrink
        if not np.array_equal(weights, self._scored[0]):
            self._scored = weights, linear_scores(self.features, weights, self.intercept)
        return self._scored[1]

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
        """The sum of weight * row."""
        return self.combinations(weights, 0, 1)[0]

    def combinations(
        self, weights: np.ndarray, groups: Any, count: int, squared: bool = False
    ) -> np.ndarray:
        """That sum for each of `count` groups."""
        self.costs[0] += 1
        cells = self._owners if count == 1 else count * self._owners + groups
        own = np.zeros((count * (len(self.bounds) - 1), self.size))
        add_weighted(self.features, weights, cells, squared, own)
        return self.total(own.reshape(-1, count, self.size)) * self._shrink ** (1 + squared)

    def diagonal(self, weights: np.ndarray) -> np.ndarray:
        """The sum of weight * row^2."""
        return self.combinations(weights, 0, 1, squared=True)[0]

    @cached_property
    def squared_lengths(self) -> np.ndarray:
        """Of this rank's rows, which must be dense, once their columns have equal spreads."""
        scales = np.square(self._shrink / self.spreads)[: self.width]
        matrix = self.features.values.reshape(-1, self.width)
        return np.einsum("ij,ij,j->i", matrix, matrix, scales) + self.intercept


def owners(shard: Shard) -> np.ndarray:
    """Each row's agent, counted from the first that this rank hosts."""
    return np.repeat(np.arange(len(shard.bounds) - 1), np.diff(shard.bounds))


@compiled
def add_weighted(
    rows: Rows, weights: np.ndarray, cells: np.ndarray, squared: bool, sums: np.ndarray
) -> None:
    """Add weight * row, or weight * row^2, to each row's cell of `sums`. A spare column there is
    the intercept's."""
    for row in range(len(weights)):
        start, stop = np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])
        weight, own = weights[row], sums[cells[row]]
        if len(own) > rows.width:
            own[rows.width] += weight
        if not squared:
            row_add(rows, row, weight, own)
        elif len(rows.columns):
            for at in range(start, stop):
                own[rows.columns[at]] += weight * rows.values[at] * rows.values[at]
        else:
            for at in range(stop - start):
                own[at] += weight * rows.values[start + at] * rows.values[start + at]
