"""Primal-dual steps with reflection, Halpern's anchoring and restarts: two products a step.

The step size is the inverse of the matrix's norm, so the norm is made small first. Row and column
means do not count, as moves within a simplex sum to zero, and the dominant singular directions
go into each player's metric.
"""

from typing import Any

import numpy as np

from dolmpi.games.certificate import Certificate, Matrix
from dolmpi.games.simplex import Simplex

SKETCH = 40  # singular directions examined
CHECK_EVERY = 8  # steps between tests for a restart


class Halpern:
    """The iteration's state. A point is one vector: x, y, A y and A.T x, end to end."""

    def __init__(self, best: Certificate) -> None:
        self.best, self.unit, self.steps = best, best.pure_gap, 0
        m, n = best.payoffs.shape
        self.splits = [slice(0, m), slice(m, m + n), slice(m + n, -n), slice(-n, None)]
        self._load(np.float32)
        norm, left, right = _dominant_directions(self.matrix)
        self.rows, self.columns = Simplex(left), Simplex(right)
        self.size, self.balance = 1.2 / norm, 1.0
        self.latest = self._point(np.full(m, 1 / m), np.full(n, 1 / n))
        self._restart()

    def parts(self, point: np.ndarray) -> list[np.ndarray]:
        return [point[at] for at in self.splits]

    def run(self, steps: int, tol: float) -> None:
        """Take `steps` steps, or fewer if the certificate's gap reaches `tol`."""
        for count in range(1, steps + 1):
            self._step()
            if count < steps and self.age % CHECK_EVERY != 1:
                continue
            x, y, gains, losses = self.parts(self.latest)
            estimate = (gains.max() - losses.min()) * self.unit
            if count == steps or estimate <= tol:
                gap = self.best.offer(x, y)
                if self.best.gap <= tol:
                    return
                # Single precision halves the memory traffic, until its rounding shows in the gap.
                if self.matrix.dtype == np.float32 and abs(gap - estimate) > 0.02 * gap:
                    self._load(np.float64)
                    self.latest = self._point(x, y)
                    self._restart()

    def _load(self, dtype: type) -> None:
        payoffs = self.best.payoffs
        if isinstance(payoffs, np.ndarray):
            self.matrix: Any = np.empty_like(payoffs, dtype)
            centre = payoffs[:: 1 + len(payoffs) // 32].mean()
            centre = np.clip(centre, self.best.value - self.unit, self.best.value + self.unit)
            for start in range(0, len(payoffs), 64):  # in blocks, to need no second copy
                block = (payoffs[start : start + 64] - centre) / self.unit
                self.matrix[start : start + 64] = block.clip(-1e12, 1e12)
            self.transposed = self.matrix.T
        else:
            self.matrix = payoffs.copy()
            self.matrix.data = (payoffs.data / self.unit).clip(-1e12, 1e12).astype(dtype)
            self.transposed = self.matrix.T.tocsr()

    def _point(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.concatenate([x, y, _times(self.matrix, y), _times(self.transposed, x)])

    def _restart(self) -> None:
        self.point = self.anchor = self.latest
        self.age = 0
        self.first_residual = self.last_residual = np.inf

    def _step(self) -> None:
        x, y, gains, losses = self.parts(self.point)
        new_x = self.rows.step(x, self.size * self.balance * gains)
        new_losses = _times(self.transposed, new_x)
        new_y = self.columns.step(y, self.size / self.balance * (losses - 2 * new_losses))
        self.latest = np.concatenate([new_x, new_y, _times(self.matrix, new_y), new_losses])
        move = self.latest - self.point
        self.steps += 1
        self.age += 1
        if self.age % CHECK_EVERY == 1 and self._adapt(move):
            self._restart()
        else:
            move += self.latest  # the reflected point, which is then drawn towards the anchor
            move -= self.anchor
            move *= self.age / (self.age + 1)
            self.point = np.add(move, self.anchor, out=move)

    def _adapt(self, move: np.ndarray) -> bool:
        """Whether to restart, which is also when the step sizes may change."""
        dx, dy, d_gains, _ = self.parts(move)
        length = self.rows.squared_norm(dx) / self.balance
        length += self.columns.squared_norm(dy) * self.balance
        coupling = 2 * self.size * float(dx @ d_gains)
        if abs(coupling) > length > 1e-24:  # the step is too long for the present support
            self.size *= 0.85 * max(length / abs(coupling), 0.1)
            return True
        residual, previous = max(length + coupling, 0.0) ** 0.5, self.last_residual
        self.last_residual = residual
        if self.age == 1:
            self.first_residual = residual
            return False
        if not (
            residual <= 0.2 * self.first_residual
            or previous < residual <= 0.8 * self.first_residual
            or self.age >= 0.36 * self.steps
        ):
            return False
        dx, dy = self.parts(self.latest - self.anchor)[:2]
        row_travel, column_travel = self.rows.squared_norm(dx), self.columns.squared_norm(dy)
        if min(row_travel, column_travel) > 1e-24:
            self.balance = (self.balance * (row_travel / column_travel) ** 0.5) ** 0.5
        return True


def _times(matrix: Matrix, vector: np.ndarray) -> np.ndarray:
    return (matrix @ vector.astype(matrix.dtype, copy=False)).astype(float, copy=False)


def _dominant_directions(matrix: Matrix) -> tuple[float, np.ndarray, np.ndarray]:
    """The centred matrix's norm in the players' metrics, and the stiff directions of each."""

    def centred(factor: Matrix, block: np.ndarray) -> np.ndarray:
        product = _times(factor, block - block.mean(axis=0))
        return product - product.mean(axis=0)

    def orthogonal(block: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A thin SVD through the Gram matrix, which is accurate enough here and much faster."""
        squares, rotation = np.linalg.eigh(block.T @ block)
        values = np.sqrt(np.maximum(squares[::-1], squares[-1] * 1e-12 + 1e-24))
        return block @ rotation[:, ::-1] / values, values, rotation[:, ::-1]

    right = np.random.default_rng(0).standard_normal((matrix.shape[1], SKETCH))
    for _ in range(2):
        left = orthogonal(centred(matrix, right))[0]
        right, values, rotation = orthogonal(centred(matrix.T, left))
    left = left @ rotation
    floor = max(values[-6], values[0] * 1e-4)
    rank = int((values > 1.5 * floor).sum()) if values[0] > 3 * floor else 0
    norm = 1.15 * max(values[rank], floor)
    stiffness = np.sqrt(np.maximum(values[:rank] / norm - 1, 0))
    return float(norm), (left[:, :rank] * stiffness).T, (right[:, :rank] * stiffness).T
