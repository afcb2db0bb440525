"""A matrix as two thin, rounded factors, by one step of a power iteration that goes on from
message to message (Vogels, Karimireddy and Jaggi, 2019)."""

import math

import numpy as np

from dolmpi.comm.codecs.form import Bytes, Form
from dolmpi.comm.codecs.rounding import add_rounded, rounded_bytes, write_rounded
from dolmpi.engine.jit import compiled

_RENEWAL = 1e-3  # of noise in the start, so that a direction that has died comes back


class LowRank(Form):
    """A tensor is a matrix with a row for each index of its first axis."""

    def __init__(
        self, first: int, shape: tuple[int, ...], dtype: np.dtype, bits: int, rank: int
    ) -> None:
        super().__init__(first, shape, dtype)
        self._bits, height, width = bits, shape[0], math.prod(shape[1:])
        self._factors = np.empty((rank, height), dtype), np.empty((rank, width), dtype)
        noise = np.random.default_rng(0).uniform(-1, 1, (rank, width)) * _RENEWAL / width**0.5
        self._noise, self.remembers = noise.astype(dtype), rank * width

    @property
    def capacity(self) -> int:
        return sum(len(own) * rounded_bytes(own.shape[1], self._bits) for own in self._factors)

    def write(self, rows: np.ndarray, messages: Bytes, memory: np.ndarray) -> None:
        (buffer, cursors), (left, right) = messages, self._factors
        for row in range(len(rows)):
            matrix = rows[row, self.first : self.stop].reshape(self.shape[0], -1)
            start = memory[row].reshape(right.shape)
            _project(matrix, start + self._noise, left)
            _orthonormalise(left)
            at = _write_factor(left, self._bits, buffer, cursors[row])
            _read_factor(buffer, cursors[row], self._bits, left)
            right[:] = 0
            _add_product(left, matrix, right)
            cursors[row] = _write_factor(right, self._bits, buffer, at)
            start[:] = right
            _orthonormalise(start)

    def add(self, messages: Bytes, copies: np.ndarray, places: np.ndarray) -> None:
        (buffer, cursors), (left, right) = messages, self._factors
        for row, place in enumerate(places):
            at = _read_factor(buffer, cursors[row], self._bits, left)
            cursors[row] = _read_factor(buffer, at, self._bits, right)
            matrix = copies[place, self.first : self.stop].reshape(self.shape[0], -1)
            _add_product(np.ascontiguousarray(left.T), right, matrix)


# BLAS would round by its number of threads, and results would depend on the ranks.
@compiled(fastmath={"reassoc", "contract"})
def _project(matrix: np.ndarray, directions: np.ndarray, out: np.ndarray) -> None:
    """out = directions @ matrix.T."""
    last = len(directions) - 1
    for row in range(len(matrix)):
        values = matrix[row]
        for first in range(0, last + 1, 4):
            i, j, k = min(first + 1, last), min(first + 2, last), min(first + 3, last)
            a, b, c, d = directions[first], directions[i], directions[j], directions[k]
            s = t = u = v = matrix.dtype.type(0)
            for at in range(len(values)):
                x = values[at]
                s, t, u, v = s + x * a[at], t + x * b[at], u + x * c[at], v + x * d[at]
            out[k, row], out[j, row], out[i, row], out[first, row] = v, u, t, s


@compiled
def _add_product(weights: np.ndarray, rows: np.ndarray, total: np.ndarray) -> None:
    """total += weights @ rows, four rows at a time and in a fixed order."""
    last, zero = len(rows) - 1, rows.dtype.type(0)
    for first in range(0, last + 1, 4):
        i, j, k = min(first + 1, last), min(first + 2, last), min(first + 3, last)
        a, b, c, d = rows[first], rows[i], rows[j], rows[k]
        for row in range(len(total)):
            own, out = weights[row], total[row]
            s, t = own[first], own[i] if i > first else zero
            u, v = own[j] if j > i else zero, own[k] if k > j else zero
            for at in range(len(out)):
                out[at] += (s * a[at] + t * b[at]) + (u * c[at] + v * d[at])


@compiled(fastmath={"reassoc"})
def _orthonormalise(rows: np.ndarray) -> None:
    """By Gram and Schmidt. A row that adds nothing to those before it becomes zero."""
    for row in range(len(rows)):
        own, most = rows[row], 1e-300
        for at in range(len(own)):
            most = max(most, abs(own[at]))
        for at in range(len(own)):
            own[at] = np.float64(own[at]) / most
        for other in range(row + 1):
            earlier, product = rows[other], 0.0
            for at in range(len(own)):
                product += own[at] * earlier[at]
            if other == row:
                is_new = product > np.finfo(rows.dtype).eps
                product = 1 - 1 / math.sqrt(product) if is_new else 1.0
            for at in range(len(own)):
                own[at] -= product * earlier[at]


@compiled
def _write_factor(factor: np.ndarray, bits: int, buffer: np.ndarray, at: int) -> int:
    for row in range(len(factor)):
        at = write_rounded(factor[row], bits, buffer, at)
    return at


@compiled
def _read_factor(buffer: np.ndarray, at: int, bits: int, factor: np.ndarray) -> int:
    for row in range(len(factor)):
        for entry in range(factor.shape[1]):
            factor[row, entry] = 0
        at = add_rounded(buffer, at, bits, factor[row])
    return at
