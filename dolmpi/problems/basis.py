"""A change of variables that spares gradient methods the slow directions of a table.

The objective and its solution stay the same: weights = basis @ x. It serves runs with a step size
or a named algorithm, unless `scale = false` or a set forbids it.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from dolmpi.comm.world import World
from dolmpi.data.columns import ColumnFeatures
from dolmpi.data.dataset import Dataset
from dolmpi.data.rows import Rows
from dolmpi.data.scaling import LARGEST
from dolmpi.engine.jit import compiled
from dolmpi.problems.site import Site

MOST_FEATURES = 512
_HARMLESS_CONDITION = 30.0
_NULL = 1e-10  # of the top eigenvalue: below it a direction is taken for rounding
_CHUNK = 4096
_RARE = 0.01  # a feature's mean square
_HARMLESS_RARE_A_ROW = 0.25  # rare features in an average row
_HARMLESS_RARE_SHARE = 0.005  # rare features in all, over the number of rows

Split = tuple[Any, np.ndarray]  # a rank's rows as a matrix, and its agents' bounds


class Basis(NamedTuple):
    rotation: np.ndarray  # of the first features; its columns are orthogonal
    scales: np.ndarray  # of every feature; 1 for those

    def lengths(self) -> np.ndarray:
        """Of its columns."""
        first = np.sqrt(np.square(self.rotation).sum(axis=0))
        return np.append(first, self.scales[len(first) :])

    def weights(self, x: np.ndarray) -> np.ndarray:
        """What follows the features in x stays as it is."""
        weights, dense = x.copy(), len(self.rotation)
        weights[:dense] = np.einsum("ij,j", self.rotation, x[:dense])
        weights[: len(self.scales)] *= self.scales
        return weights


def plain_gram(world: World, matrix: Any, bounds: np.ndarray) -> Any:
    """Collective: the sum of row row^T over all agents' rows, on rank 0."""
    with threadpool_limits(1):  # the last bits must not depend on the number of ranks
        own = [matrix[first:stop].T @ matrix[first:stop] for first, stop in pairwise(bounds)]
    return sum(part for parts in world.gather(own) for part in parts)


def column_sizes(site: Site, rows: Rows, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Collective: each column's sum of squares, and its largest size, over all agents' rows."""
    squares, reach = _column_sizes(rows, bounds)
    total, reaches = site.pool(squares, np.ones(site.agents)), site.world.gather(reach)
    return site.world.broadcast((total, np.max(reaches, axis=0)) if reaches else None)


@compiled(allocates=True)
def _column_sizes(rows: Rows, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    squares, reach = np.zeros((len(bounds) - 1, rows.width)), np.zeros(rows.width)
    for agent in range(len(squares)):
        for at in range(rows.starts[bounds[agent]], rows.starts[bounds[agent + 1]]):
            column = np.int64(rows.columns[at]) if len(rows.columns) else at % rows.width
            squares[agent, column] += rows.values[at] * rows.values[at]
            reach[column] = max(reach[column], abs(rows.values[at]))
    return squares, reach


def condition_features(site: Site, dataset: Dataset, batch: int, l2: float = 0.0) -> Basis:
    """Collective, and in place: decorrelate the dense features, and scale up rare sparse ones."""
    features, rows = dataset.encoding.features, int(dataset.counts.sum())
    shards = [shard for shard in (dataset.train, dataset.test) if shard]
    dense = stored = 0 if features.sparse else features.width
    if features.sparse and isinstance(features, ColumnFeatures):
        dense, stored = len(features.numeric), len(features.sources)
    rotation, scales = None, np.ones(features.width)
    if 1 < dense <= MOST_FEATURES:
        splits = [(s.features.values.reshape(-1, stored)[:, :dense], s.bounds) for s in shards]
        rotation = decorrelate(site.world, splits, rows, l2, _HARMLESS_CONDITION)
    if rotation is not None:
        dataset.notes.append("decorrelated the features for training; x weighs the original ones")
    if features.sparse:
        scales = _boosts(site, dataset, batch, l2, dense)
    if (scales > 1).any():
        dataset.notes.append("scaled up rare features for training; x weighs the original ones")
        for shard in shards:
            shard.features.values[:] *= scales[shard.features.columns]
    return Basis(np.eye(0) if rotation is None else rotation, scales)


def _boosts(site: Site, dataset: Dataset, batch: int, l2: float, dense: int) -> np.ndarray:
    """A feature is learnt at the rate of its mean square. Rare ones are raised towards a common
    level, but not so far that a batch's noise would cut the step for all."""
    train, rows = dataset.train, dataset.counts.sum()
    squares, reach = column_sizes(site, train.features, train.bounds)
    squares /= rows
    squares[:dense] = 0
    rare = squares[(squares > 0) & (squares < _RARE)]
    if rare.sum() < _HARMLESS_RARE_A_ROW and len(rare) < _HARMLESS_RARE_SHARE * rows:
        return np.ones(len(squares))
    room = 2 * (batch or np.inf)  # for a row's squared length
    level = min(10 * _RARE, room / np.count_nonzero(squares))
    wanted = np.sqrt(np.minimum(level / np.where(squares > 0, squares + l2, np.inf), room))
    return np.maximum(np.minimum(wanted, LARGEST / np.maximum(reach, 1)), 1)


def decorrelate(
    world: World, splits: list[Split], rows: int, l2: float = 0.0, harmless: float = 0.0
) -> Any:
    """Collective: multiply each dense matrix, in place, by the basis that whitens the first.

    Returns the basis, whose columns are orthogonal; or None, if the condition number is harmless.
    """
    total, basis = plain_gram(world, *splits[0]), None
    with threadpool_limits(1):
        if world.rank == 0:
            variances, directions = np.linalg.eigh(total / rows)
            floor = _NULL * (variances[-1] or 1.0)
            if variances[-1] >= harmless * (variances[variances > floor].min(initial=np.inf) + l2):
                basis = (
                    directions * (variances > floor) / np.sqrt(np.maximum(variances, floor) + l2)
                )
        if (basis := world.broadcast(basis)) is None:
            return None
        for matrix, bounds in splits:
            for first, stop in pairwise(bounds):
                for start in range(first, stop, _CHUNK):
                    chunk = matrix[start : min(start + _CHUNK, stop)]
                    chunk[:] = chunk @ basis
    train = splits[0][0]
    reach = np.max(world.allgather(np.maximum(train.max(axis=0), -train.min(axis=0))), axis=0)
    shrink = LARGEST / np.maximum(reach, LARGEST)
    for matrix, _ in splits:
        matrix *= shrink
    return basis * shrink
