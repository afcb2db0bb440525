"""Variables in which a given curvature is the identity."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from dolmpi.comm.world import World
from dolmpi.engine.jit import compiled, inlined
from dolmpi.problems.gram import one_thread

_DAMPINGS = 1e-11, 1e-8, 1e-4  # of the diagonal, for redundant features
_SMALL_PIVOT = 3e-3


class Whitening(NamedTuple):
    """A curvature H = D L L^T D, with D diagonal and L lower triangular.

    The whitened point is L^T D z, and its gradient is the solution of D L g' = g.
    """

    scales: np.ndarray  # D
    factor: np.ndarray  # L; empty for the identity

    @classmethod
    def of(cls, world: World, curvature: np.ndarray) -> "Whitening":
        """Collective. `curvature` is a matrix, or only its diagonal."""
        diagonal = curvature.diagonal() if curvature.ndim == 2 else curvature
        scales, factor = np.sqrt(np.where(diagonal > 0, diagonal, 1.0)), np.eye(0)
        if curvature.ndim == 2:
            if world.rank == 0:
                unit = curvature / scales / scales[:, None]
                np.fill_diagonal(unit, 1)
                with one_thread():
                    factor = _factor(unit)
            factor = world.broadcast(factor)
        return cls(scales, np.array(factor, order="C"))

    @property
    def size(self) -> int:
        return len(self.scales)

    @property
    def is_whole(self) -> bool:
        """Whether it is of a matrix, and not only of a diagonal."""
        return bool(len(self.factor))

    def whiten(self, gradients: np.ndarray, first: int = 0) -> None:
        """In place, for each row from column `first` on."""
        _whiten_gradients(self, gradients, first)

    def restore(self, points: np.ndarray, first: int = 0) -> None:
        """Likewise: the points that whitened ones stand for."""
        _restore_points(self, points, first)

    def whitened(self, point: np.ndarray) -> np.ndarray:
        scaled = point * self.scales
        return np.einsum("i,ij->j", scaled, self.factor) if self.is_whole else scaled

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        """H^-1 gradient."""
        rows = gradient[None].copy()
        self.whiten(rows)
        self.restore(rows)
        return rows[0]


def _factor(unit: np.ndarray) -> np.ndarray:
    """Of a matrix with a unit diagonal. Redundant features leave it flat in some directions, in
    which rounding errors would make long steps; those are given a curvature of 1."""
    factor = _damped_cholesky(unit)
    flat = np.eye(len(unit))[factor.diagonal() < _SMALL_PIVOT]
    Whitening(np.ones(len(unit)), factor).restore(flat)
    flat = flat[np.square(flat).sum(axis=1) > 1 / (3 * _DAMPINGS[0])]
    if not len(flat):
        return factor
    directions, _ = np.linalg.qr(flat.T)
    return _damped_cholesky(unit + directions @ directions.T)


def _damped_cholesky(matrix: np.ndarray) -> np.ndarray:
    for damping in _DAMPINGS:
        with suppress(np.linalg.LinAlgError):
            return np.array(np.linalg.cholesky(matrix + damping * np.eye(len(matrix))), order="C")
    return np.eye(len(matrix))


@compiled(fastmath={"contract"})
def _restore_points(whitening: Whitening, rows: np.ndarray, first: int) -> None:
    scales, factor = whitening
    for at in range(len(factor) - 1, -1, -1):  # agents are inside, so L is read only once
        line = factor[at]
        for agent in range(len(rows)):
            point = rows[agent, first:]
            point[at] = known = point[at] / line[at]
            _subtract(point, known, line, at)
    _divide(rows, first, scales)


@compiled
def _whiten_gradients(whitening: Whitening, rows: np.ndarray, first: int) -> None:
    scales, factor = whitening
    _divide(rows, first, scales)
    for at in range(len(factor)):
        line = factor[at]
        for agent in range(len(rows)):
            gradient = rows[agent, first:]
            gradient[at] = (gradient[at] - _dot(line, gradient, at)) / line[at]


@inlined
def _divide(rows: np.ndarray, first: int, scales: np.ndarray) -> None:
    for agent in range(len(rows)):
        row = rows[agent, first:]
        for at in range(len(scales)):
            row[at] /= scales[at]


@inlined(fastmath={"contract"})
def _subtract(vector: np.ndarray, scale: float, other: np.ndarray, count: int) -> None:
    for at in range(count):
        vector[at] -= scale * other[at]


@inlined(fastmath={"reassoc", "contract"})
def _dot(first: np.ndarray, second: np.ndarray, count: int) -> float:
    total = 0.0
    for at in range(count):
        total += first[at] * second[at]
    return total
