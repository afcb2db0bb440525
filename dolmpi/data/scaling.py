"""Centres and scales from aggregates, and the pass that applies them."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from dolmpi.compiled import compiled
from dolmpi.data.table import in_threads

LARGEST = 10.0  # no scaled training value is further from zero


class Moments(NamedTuple):
    """Of the finite values of each of several columns."""

    known: np.ndarray  # how many there are
    mean: np.ndarray
    squares: np.ndarray  # the sum of squared distances from the mean
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def empty(cls, width: int) -> "Moments":
        return cls(*(np.full(width, start) for start in (0.0, 0.0, 0.0, np.inf, -np.inf)))

    @classmethod
    def of(cls, columns: list[np.ndarray]) -> "Moments":
        found = in_threads(_summarise, columns, sum(map(len, columns)))
        return cls(*np.array(found, np.float64).reshape(-1, 5).T)

    @classmethod
    def of_rows(cls, matrix: np.ndarray) -> "Moments":
        """Like `of`, for a matrix whose columns are not contiguous."""
        step = _block_rows(matrix.shape[1])

        def summarise(start: int) -> "Moments":
            block = np.asarray(matrix[start : start + step], np.float64)
            with np.errstate(over="ignore", invalid="ignore"):
                mean = block.mean(axis=0)
            if not np.isfinite(mean).all():
                return cls.of(list(np.ascontiguousarray(block.T)))
            distances, known = block - mean, np.full(len(mean), float(len(block)))
            squares = np.einsum("ij,ij->j", distances, distances)
            return cls(known, mean, squares, block.min(axis=0), block.max(axis=0))

        parts = in_threads(summarise, range(0, len(matrix), step), matrix.size)
        return cls.pooled(parts, matrix.shape[1])

    @classmethod
    def pooled(cls, parts: Iterable["Moments"], width: int) -> "Moments":
        total = cls.empty(width)
        for part in parts:
            total.absorb(part)
        return total

    def absorb(self, other: "Moments", at: np.ndarray | slice = slice(None)) -> None:
        """Pool `other` into the columns `at`, by the update of Chan, Golub and LeVeque."""
        count = self.known[at] + other.known
        share = other.known / np.maximum(count, 1)
        shift = other.mean - self.mean[at]
        with np.errstate(over="ignore", invalid="ignore"):
            self.squares[at] += other.squares + self.known[at] * share * shift * shift
        self.mean[at] += share * shift
        self.known[at] = count
        self.low[at] = np.minimum(self.low[at], other.low)
        self.high[at] = np.maximum(self.high[at], other.high)

    @property
    def varies(self) -> np.ndarray:
        """Where the values differ by more than rounding."""
        return self.high - self.low > 1e-15 * abs(self.mean)

    def spread(self, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each column's scale about `centre`, and where a heavy tail has set it.

        The scale is the root mean square distance, or more where that would leave a value beyond
        LARGEST: one such row would set the stable step for all. Clipping would change the model.
        """
        with np.errstate(over="ignore"):
            usual = np.sqrt(self.squares / np.maximum(self.known, 1) + (self.mean - centre) ** 2)
        reach = np.maximum(self.high - centre, centre - self.low)
        scale = np.maximum(np.where(np.isfinite(usual), usual, reach), reach / LARGEST)
        return np.where(scale > 0, scale, 1.0), reach > LARGEST * usual * (1 + 1e-9)


def _summarise(column: np.ndarray) -> tuple[float, ...]:
    values = np.asarray(column, np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        total = values.sum()
        if not np.isfinite(total):
            values = values[np.isfinite(values)]
            total = values.sum()
        if not len(values):
            return 0, 0, 0, np.inf, -np.inf
        count, low, high = len(values), values.min(), values.max()
        mean = offset = min(max(total / count, low), high)
        if abs(mean) >= high - low:  # the short formula would cancel
            values, offset = values - mean, 0.0
        squares = np.einsum("i,i", values, values) - count * offset * offset
    return count, mean, max(squares, 0.0), low, high


def _block_rows(width: int) -> int:
    """Rows that fit the cache. An odd multiple of 8 spreads a transposed block over its sets."""
    return max(64, 200_000 // max(width, 1)) // 16 * 16 + 8


def standardise(
    block: Callable[[slice], np.ndarray],
    centre: np.ndarray,
    scale: np.ndarray,
    places: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write each scaled row i to the start of out[places[i]], with 0 where a value is missing.

    `block` gives a range of rows. Blocks fit the cache, so that scaling, filling, transposing and
    sorting rows by agent take one pass over memory.
    """
    step = _block_rows(len(centre))

    def write(start: int) -> None:
        rows = slice(start, start + step)
        _place(block(rows), centre, 1 / scale, places[rows], out)

    if len(centre):
        in_threads(write, range(0, len(places), step), len(places) * len(centre))


@compiled(nogil=True)
def _place(
    block: np.ndarray, centre: np.ndarray, factor: np.ndarray, places: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(places)):
        target = out[places[row]]
        for at in range(len(centre)):
            value = (block[row, at] - centre[at]) * factor[at]
            target[at] = value if np.isfinite(value) else 0.0
