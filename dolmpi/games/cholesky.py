"""Positive definite systems with numpy alone.

scipy's would make a game 10 to 20% faster, but importing it doubles the command's start-up time,
which costs more than that on games of up to 1500 by 1500.
"""

import numpy as np

BLOCK = 64


class Cholesky:
    """Solves with rows @ rows.T + diag(diagonal) + constant, which may be nearly singular."""

    def __init__(self, rows: np.ndarray, diagonal: np.ndarray, constant: float = 0.0) -> None:
        matrix = rows @ rows.T
        matrix += constant
        np.fill_diagonal(matrix, matrix.diagonal() + diagonal)
        try:
            self.factor = np.linalg.cholesky(matrix.T)  # in LAPACK's own layout
            accurate = (self.factor.diagonal() ** 2 > 1e-14 * matrix.diagonal()).all()
        except np.linalg.LinAlgError:
            accurate = False
        if not accurate:  # QR finds the same factor without squaring the condition number
            root = np.vstack([rows.T, np.diag(diagonal**0.5), np.full(len(rows), constant**0.5)])
            self.factor = np.transpose(np.linalg.qr(root, mode="r"))
        blocks = [slice(start, start + BLOCK) for start in range(0, len(rows), BLOCK)]
        self.blocks = [(at, np.linalg.inv(self.factor[at, at].T)) for at in blocks]

    def solve(self, target: np.ndarray) -> np.ndarray:
        x = target.copy()
        for at, inverse in self.blocks:
            rest = x[at] - self.factor[at, : at.start] @ x[: at.start]
            x[at] = _divide(self.factor[at, at], inverse.T, rest)
        for at, inverse in reversed(self.blocks):
            x[at] = _divide(self.factor[at, at].T, inverse, x[at])
            x[: at.start] -= x[at] @ self.factor[at, : at.start]
        return x


def _divide(triangle: np.ndarray, inverse: np.ndarray, target: np.ndarray) -> np.ndarray:
    """One refinement makes a product with the inverse as accurate as substitution."""
    x = inverse @ target
    return x + inverse @ (target - triangle @ x)
