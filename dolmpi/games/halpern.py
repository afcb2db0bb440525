"""Primal-dual steps with reflection, Halpern's anchoring and restarts: two products a step."""

import numpy as np

from dolmpi.games.certificate import Matrix
from dolmpi.games.preconditioner import times
from dolmpi.games.simplex import ScaledSimplex

CHECK_EVERY = 8  # steps between tests for a restart


class Halpern:
    """The iteration on one matrix. A point is one vector: x, y, A y and A.T x, end to end.

    The row player's step size is `size * balance`, and the column player's `size / balance`.
    """

    def __init__(self, size: float) -> None:
        self.size, self.balance, self.steps = size, 1.0, 0

    def start(
        self,
        matrix: Matrix,
        rows: ScaledSimplex,
        columns: ScaledSimplex,
        x: np.ndarray,
        y: np.ndarray,
    ) -> None:
        self.matrix, self.rows, self.columns = matrix, rows, columns
        self.transposed = matrix.T if isinstance(matrix, np.ndarray) else matrix.T.tocsr()
        m, n = matrix.shape
        self.splits = [slice(0, m), slice(m, m + n), slice(m + n, -n), slice(-n, None)]
        self.points = np.empty((3, 2 * (m + n)))
        self.point, self.latest, self.anchor = self.points
        self.point_parts, self.latest_parts = self._parts(self.point), self._parts(self.latest)
        np.concatenate([x, y, times(matrix, y), times(self.transposed, x)], out=self.latest)
        self._restart()

    @property
    def gap(self) -> float:
        """Of the latest point, as far as the matrix's precision tells."""
        gains, losses = self.latest_parts[2:]
        return (gains / self.rows.normal).max() - (losses / self.columns.normal).min()

    def advance(self, most_steps: int) -> bool:
        """Step until the next test for a restart, and tell whether it made one."""
        for _ in range(most_steps):
            self._step()
            is_tested = self.age % CHECK_EVERY == 1
            if is_tested and self._adapt():
                self._restart()
                return True
            share = self.age / (self.age + 1)  # of the reflected point; the rest is the anchor's
            self.point[:] = np.dot((-share, 2 * share, 1 - share), self.points)
            if is_tested:
                break
        return False

    def _parts(self, point: np.ndarray) -> list[np.ndarray]:
        return [point[at] for at in self.splits]

    def _restart(self) -> None:
        self.point[:] = self.anchor[:] = self.latest
        self.age = 0
        self.first_residual = self.last_residual = np.inf

    def _step(self) -> None:
        x, y, gains, losses = self.point_parts
        new_x = self.rows.step(x, self.size * self.balance * gains)
        new_losses = times(self.transposed, new_x)
        new_y = self.columns.step(y, self.size / self.balance * (losses - 2 * new_losses))
        np.concatenate([new_x, new_y, times(self.matrix, new_y), new_losses], out=self.latest)
        self.steps += 1
        self.age += 1

    def _adapt(self) -> bool:
        """Whether to restart, which is also when the step sizes may change."""
        dx, dy, d_gains, _ = self._parts(self.latest - self.point)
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
            or self.age >= 0.6 * self.steps
        ):
            return False
        dx, dy = self._parts(self.latest - self.anchor)[:2]
        row_travel, column_travel = self.rows.squared_norm(dx), self.columns.squared_norm(dy)
        if min(row_travel, column_travel) > 1e-24:
            self.balance = (self.balance * (row_travel / column_travel) ** 0.5) ** 0.5
        return True
