"""A change of variables and a metric for each player, which make the payoffs' norm small.

The steps' size is the inverse of that norm. Row and column means do not count, as moves within a
simplex sum to zero. Rows and columns are scaled to equal lengths, and the singular directions that
still dominate go into the metrics.
"""

from typing import NamedTuple

import numpy as np

from dolmpi.games.certificate import Certificate, Matrix

SKETCH = 40  # singular directions examined
DOMINANT = 3  # times the smallest of those
FIRST_FLOOR, LAST_FLOOR = 1e-4, 1e-9  # under the norm, relative to the largest singular value
DENSE_RANGE, SPARSE_RANGE = 1e12, 1e50  # of entries and squared scales, whose squares must fit


class Player(NamedTuple):
    """The probabilities are `scale` times the variables, and `stiff` is as in `ScaledSimplex`."""

    scale: np.ndarray
    stiff: np.ndarray


class Preconditioned:
    """The game in the new variables, with payoffs in units of the best pure strategies' gap."""

    def __init__(self, best: Certificate, dtype: type) -> None:
        self.best = best
        self.matrix = matrix = _normalised(best, dtype)
        scales, squared_sum = _equilibrate(matrix)
        values, left, right = _sketch(matrix, scales, width=1, rounds=4)
        self.norm = 1.15 * float(values[0])
        self.largest = self.bulk = self.floor = self.norm
        left, right = left[:, :0], right[:, :0]
        # The squared singular values have this sum, so if the first is small, none dominates.
        if values[0] ** 2 * (min(matrix.shape) / DOMINANT**2 + SKETCH) > squared_sum:
            if isinstance(matrix, np.ndarray):  # the lengths are those of the dominant part
                scales = [np.ones_like(scale) for scale in scales]
            width = min(SKETCH, *matrix.shape)
            left, right = self._deflate(*_sketch(matrix, scales, width, rounds=2))
        self.rows, self.columns = Player(scales[0], left.T), Player(scales[1], right.T)
        _scale(matrix, *scales)

    def is_outdated(self) -> bool:
        """Whether the gap has fallen enough to allow a much smaller norm."""
        return self._floor() < self.floor / 4

    def _floor(self) -> float:
        """The least norm to aim for. A step in a very stiff metric fails far from the answer."""
        by_gap = 0.1 * self.best.gap / self.best.pure_gap * np.sqrt(np.prod(self.matrix.shape))
        return max(self.bulk, LAST_FLOOR * self.largest, min(by_gap, FIRST_FLOOR * self.largest))

    def _deflate(self, values: np.ndarray, left: np.ndarray, right: np.ndarray) -> list[np.ndarray]:
        """Each player's stiff directions, which bring the dominant values down to the rest."""
        values = np.pad(values, (0, SKETCH - len(values)))
        self.largest, self.bulk = values[0], values[-6]
        self.floor = floor = self._floor()
        rank = int((values > 1.5 * floor).sum()) if values[0] > DOMINANT * floor else 0
        self.norm = 1.15 * max(values[rank], floor)
        # These fall to two thirds of the norm, as a smaller support does not shrink them further.
        stiffness = np.sqrt(1.5 * values[:rank] / self.norm - 1)
        return [left[:, :rank] * stiffness, right[:, :rank] * stiffness]


def times(matrix: Matrix, vector: np.ndarray) -> np.ndarray:
    """A product in the matrix's precision, returned in double precision."""
    return (matrix @ vector.astype(matrix.dtype, copy=False)).astype(float, copy=False)


def _normalised(best: Certificate, dtype: type) -> Matrix:
    payoffs, unit = best.payoffs, best.pure_gap
    if not isinstance(payoffs, np.ndarray):  # single precision does not speed up sparse products
        entries = payoffs.data / unit
        return _with_entries(payoffs, entries.clip(-SPARSE_RANGE, SPARSE_RANGE, out=entries))
    m, n = payoffs.shape
    centre = np.median(payoffs[:: 1 + m // 32, :: 1 + n // 128])
    centre = np.clip(centre, best.value - unit, best.value + unit)
    matrix: np.ndarray = np.empty_like(payoffs, dtype)
    for start in range(0, m, 64):  # in blocks, to need no second copy
        block = (payoffs[start : start + 64] - centre) / unit
        matrix[start : start + 64] = block.clip(-DENSE_RANGE, DENSE_RANGE)
    return matrix


def _with_entries(matrix: Matrix, entries: np.ndarray) -> Matrix:
    """A sparse matrix that shares this one's indices."""
    return type(matrix)((entries, matrix.indices, matrix.indptr), shape=matrix.shape)


def _equilibrate(matrix: Matrix) -> tuple[list[np.ndarray], float]:
    """Ruiz's scales for the rows and the columns, and the scaled entries' sum of squares."""
    if isinstance(matrix, np.ndarray):
        squares, least = matrix**2, 1 / DENSE_RANGE
    else:
        squares, least = _with_entries(matrix, matrix.data**2), 1 / SPARSE_RANGE
    transposed = squares.T
    weights = [np.ones(side) for side in matrix.shape]  # the squared scales
    for rounds_left in reversed(range(8)):
        sums = weights[0] * times(squares, weights[1]), weights[1] * times(transposed, weights[0])
        ratios = [np.where(part > 0, part / (part.mean() or 1), 1) for part in sums]
        if not rounds_left or all(ratio.max() < 2 * ratio.min() for ratio in ratios):
            break
        for weight, ratio in zip(weights, ratios, strict=True):
            weight /= np.sqrt(ratio)
            np.maximum(weight / weight.max(), least, out=weight)
    means = [weight.mean() for weight in weights]
    scales = [np.sqrt(weight / mean) for weight, mean in zip(weights, means, strict=True)]
    return scales, float(sums[0].sum() / means[0] / means[1])


def _scale(matrix: Matrix, rows: np.ndarray, columns: np.ndarray) -> None:
    if not isinstance(matrix, np.ndarray):
        matrix.data *= rows.repeat(np.diff(matrix.indptr))
        matrix.data *= columns.take(matrix.indices)
    elif np.ptp(rows) or np.ptp(columns):
        matrix *= rows.astype(matrix.dtype)[:, None]
        matrix *= columns.astype(matrix.dtype)


def _sketch(
    matrix: Matrix, scales: list[np.ndarray], width: int, rounds: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first singular values and vectors of the scaled and centred matrix, by power steps."""

    def image(factor: Matrix, block: np.ndarray, inner: np.ndarray, outer: np.ndarray) -> tuple:
        block = inner[:, None] * _centred(block, inner)
        return _thin_svd(_centred(outer[:, None] * times(factor, block), outer), factor.dtype)

    transposed = matrix.T
    right = np.random.default_rng(0).random((matrix.shape[1], width)) - 0.5
    for _ in range(rounds):
        left = image(matrix, right, *scales[::-1])[0]
        right, values, rotation = image(transposed, left, *scales)
    return np.maximum(values, 1e-12), left @ rotation.T, right


def _centred(block: np.ndarray, normal: np.ndarray) -> np.ndarray:
    return block - np.outer(normal, normal @ block / (normal @ normal))


def _thin_svd(block: np.ndarray, precision: np.dtype) -> tuple:
    """Through the Gram matrix, which is much faster, where that resolves enough."""
    squares, rotation = np.linalg.eigh(block.T @ block)
    if precision == np.float64 and squares[0] < 1e-12 * squares[-1]:
        return np.linalg.svd(block, full_matrices=False)
    values = np.sqrt(np.maximum(squares[::-1], squares[-1] * 1e-12 + 1e-24))
    return block @ (rotation[:, ::-1] / values), values, rotation[:, ::-1].T
