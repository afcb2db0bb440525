"""A rank's feature rows, dense or sparse, and the two operations that kernels need on them."""

from typing import NamedTuple

import numpy as np

from dolmpi.engine.jit import inlined


class Rows(NamedTuple):
    """Row i is values[starts[i]:starts[i + 1]]: sparse, or dense if there are no `columns`."""

    values: np.ndarray  # float64
    columns: np.ndarray  # uint32
    starts: np.ndarray  # int64
    width: int

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Rows":
        """From a 2-D array or a scipy sparse matrix."""
        count, width = matrix.shape
        if isinstance(matrix, np.ndarray):
            values = np.require(matrix, np.float64, ["C", "W"]).ravel()
            return cls(values, np.empty(0, np.uint32), np.arange(count + 1) * width, width)
        csr = matrix.tocsr()
        values = np.require(csr.data, np.float64, ["C", "W"])
        return cls(values, csr.indices.astype(np.uint32), csr.indptr.astype(np.int64), width)


@inlined
def row_dot(rows: Rows, row: int, vector: np.ndarray) -> float:
    """The row's product with the first `width` entries of `vector`."""
    start, stop = np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])
    if not len(rows.columns):
        return _dense_dot(rows.values[start:stop], vector)
    total = 0.0
    for at in range(start, stop):  # in order: vector gathers are slower on rows this short
        total += rows.values[at] * vector[rows.columns[at]]
    return total


@inlined(fastmath={"reassoc", "contract"})
def _dense_dot(values: np.ndarray, vector: np.ndarray) -> float:
    total = 0.0
    for at in range(len(values)):
        total += values[at] * vector[at]
    return total


@inlined(fastmath={"contract"})
def row_add(rows: Rows, row: int, scale: float, vector: np.ndarray) -> None:
    """Add `scale` times the row to the first `width` entries of `vector`."""
    start, stop = np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])
    if len(rows.columns):
        for at in range(start, stop):
            vector[rows.columns[at]] += scale * rows.values[at]
    else:
        for at in range(stop - start):
            vector[at] += scale * rows.values[start + at]
