"""A change of variables that spares gradient methods the slow directions of correlated features.

The objective and its solution stay the same: weights = basis @ x.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from dolmpi.comm.world import World
from dolmpi.data.columns import ColumnFeatures
from dolmpi.data.dataset import Dataset, Shard
from dolmpi.data.encoding import as_matrix
from dolmpi.data.scaling import LARGEST

MOST_FEATURES = 512
_HARMLESS_CONDITION = 30.0
_NULL = 1e-10  # of the top eigenvalue: below it a direction is taken for rounding
_CHUNK = 4096

Split = tuple[Any, np.ndarray]  # a rank's rows as a matrix, and its agents' bounds


def gram(world: World, matrix: Any, bounds: np.ndarray) -> Any:
    """Collective: the sum of row row^T over all agents' rows, on rank 0."""
    with threadpool_limits(1):  # the last bits must not depend on the number of ranks
        own = [matrix[first:stop].T @ matrix[first:stop] for first, stop in pairwise(bounds)]
    return sum(part for parts in world.gather(own) for part in parts)


def decorrelate_features(world: World, dataset: Dataset, l2: float = 0.0) -> np.ndarray | None:
    """Collective: `decorrelate` the dataset's dense features, which come first in a row."""

    def dense_part(shard: Shard) -> Split:
        features, rows = dataset.encoding.features, shard.features
        if not features.sparse:
            return as_matrix(rows), shard.bounds
        if isinstance(features, ColumnFeatures):
            stored = rows.values.reshape(-1, len(features.sources))
            return stored[:, : len(features.numeric)], shard.bounds
        return np.empty((0, 0)), shard.bounds

    splits = [dense_part(shard) for shard in (dataset.train, dataset.test) if shard]
    if not 1 < splits[0][0].shape[1] <= MOST_FEATURES:
        return None
    basis = decorrelate(world, splits, int(dataset.counts.sum()), l2, _HARMLESS_CONDITION)
    if basis is not None:
        dataset.notes.append("decorrelated the features for training; x weighs the original ones")
    return basis


def decorrelate(
    world: World, splits: list[Split], rows: int, l2: float = 0.0, harmless: float = 0.0
) -> Any:
    """Collective: multiply each dense matrix, in place, by the basis that whitens the first.

    Returns the basis, whose columns are orthogonal; or None, if the condition number is harmless.
    """
    total, basis = gram(world, *splits[0]), None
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
