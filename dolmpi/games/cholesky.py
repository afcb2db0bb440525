"""Positive definite systems with numpy alone: importing scipy takes longer than most games."""

import numpy as np

BLOCK = 64


class Cholesky:
    """Factorise once, solve many times. Overwrites `matrix`, which may be nearly singular."""

    def __init__(self, matrix: np.ndarray) -> None:
        diagonal = matrix.diagonal().copy()
        for ridge in (1e-15, 1e-13, 1e-11, 1e-8, 1e-5):
            np.fill_diagonal(matrix, diagonal * (1 + ridge))
            try:
                self.factor = np.linalg.cholesky(matrix.T)  # LAPACK's own layout
                break
            except np.linalg.LinAlgError:
                continue
        else:
            raise np.linalg.LinAlgError("the matrix is not positive definite")
        blocks = [slice(start, start + BLOCK) for start in range(0, len(matrix), BLOCK)]
        self.blocks = [(at, np.linalg.inv(self.factor[at, at].T)) for at in blocks]

    def solve(self, target: np.ndarray) -> np.ndarray:
        x = target.copy()
        for at, inverse in self.blocks:
            x[at] = (x[at] - self.factor[at, : at.start] @ x[: at.start]) @ inverse
        for at, inverse in reversed(self.blocks):
            x[at] = inverse @ x[at]
            x[: at.start] -= x[at] @ self.factor[at, : at.start]
        return x
