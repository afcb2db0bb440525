"""The bounds on a game's value that mixed strategies prove."""

from typing import Any

import numpy as np

Matrix = Any  # a float64 array, or a scipy.sparse.csr_array
EPS = float(np.finfo(float).eps)


def dense(matrix: Matrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


class Certificate:
    """The best strategy seen for each player, with what it guarantees: lower <= value <= upper.

    It starts from the best pure strategies. Every method reports through `offer`, which measures
    on the payoffs themselves, so no shortcut inside a method can overstate the accuracy.
    """

    def __init__(self, payoffs: Matrix) -> None:
        self.payoffs = payoffs
        worst, best = dense(payoffs.min(axis=1)).ravel(), dense(payoffs.max(axis=0)).ravel()
        self.row, self.column = np.zeros(len(worst)), np.zeros(len(best))
        self.row[worst.argmax()] = self.column[best.argmin()] = 1.0
        self.lower, self.upper = float(worst.max()), float(best.min())
        self.pure_gap = self.gap
        # Huge penalties that good play avoids must not pass for the scale of the game.
        level = max(abs(self.lower), abs(self.upper))
        self.rounding = 4 * EPS * min(float(max(-worst.min(), best.max())), 1e3 * level)

    @property
    def gap(self) -> float:
        return max(self.upper - self.lower, 0.0)

    @property
    def value(self) -> float:
        return self.lower / 2 + self.upper / 2

    def offer(self, row: np.ndarray, column: np.ndarray, allowance: float = 0.0) -> float:
        """The gap of these weights. Each is kept unless it is worse by `allowance` or more."""
        row, column = row / row.sum(), column / column.sum()
        lower, upper = float((row @ self.payoffs).min()), float((self.payoffs @ column).max())
        if lower > self.lower - allowance:
            self.row, self.lower = row, lower
        if upper < self.upper + allowance:
            self.column, self.upper = column, upper
        return upper - lower
