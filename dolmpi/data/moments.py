"""Each column's count, mean, spread and range, which pool across agents."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dolmpi.data.scaling import LARGEST, block_rows, read_only
from dolmpi.engine.jit import compiled
from dolmpi.readers.table import in_threads

_LANES = 64
_HUGE = 2.0**600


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
        def summarise(column: np.ndarray) -> tuple[float, ...]:
            values = read_only(column)
            count, mean, squares, low, high = _summarise(values)
            if squares == np.inf:  # the sum may have overflowed as well
                mean = _summarise(read_only(values / _HUGE))[1] * _HUGE
            return count, mean, squares, low, high

        found = in_threads(summarise, columns, sum(map(len, columns)))
        return cls(*np.array(found, np.float64).reshape(-1, 5).T)

    @classmethod
    def of_rows(cls, matrix: np.ndarray) -> "Moments":
        """Like `of`, for a matrix whose columns are not contiguous."""
        step = block_rows(matrix.shape[1])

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


@compiled(allocates=True, nogil=True)
def _summarise(values: np.ndarray) -> tuple[float, ...]:
    """One pass, in lanes that vectorise. Distances are from a value, so that little cancels."""
    origin = 0.0
    for value in values:
        if np.isfinite(value):
            origin = value
            break
    counts, sums, squares = np.zeros(_LANES), np.zeros(_LANES), np.zeros(_LANES)
    lows, highs = np.full(_LANES, np.inf), np.full(_LANES, -np.inf)
    for start in range(0, len(values), _LANES):
        chunk = values[start : start + _LANES]
        for lane in range(len(chunk)):
            is_known = abs(chunk[lane]) < np.inf
            value = chunk[lane] if is_known else origin
            counts[lane] += is_known
            sums[lane] += value - origin
            squares[lane] += (value - origin) * (value - origin)
            lows[lane] = value if value < lows[lane] else lows[lane]
            highs[lane] = value if value > highs[lane] else highs[lane]
    count, total, square, low, high = 0.0, 0.0, 0.0, np.inf, -np.inf
    for lane in range(_LANES):
        count, total, square = count + counts[lane], total + sums[lane], square + squares[lane]
        low, high = min(low, lows[lane]), max(high, highs[lane])
    if not count:
        return 0.0, 0.0, 0.0, np.inf, -np.inf
    spread = max(square - total * (total / count), 0.0) if square < np.inf else np.inf
    return count, min(max(origin + total / count, low), high), spread, low, high
