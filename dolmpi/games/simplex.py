"""A projected step on the simplex, in a metric that is stiff along a few directions."""

import itertools

import numpy as np


class Simplex:
    """The simplex under the norm |d|^2 + |stiff @ d|^2, where `stiff` has few rows, or none."""

    def __init__(self, stiff: np.ndarray) -> None:
        self.stiff = stiff
        self.basis = np.vstack([np.ones(stiff.shape[1]), stiff]).T.copy()
        self.ridge = np.diag([1e-9] + [1.0] * len(stiff))
        self.multipliers = np.zeros(len(stiff) + 1)
        self.active = np.zeros(stiff.shape[1], bool)
        self.hessian = self.ridge.copy()
        self.level = -1.0  # of the last projection, below the point's largest entry

    def squared_norm(self, move: np.ndarray) -> float:
        along = self.stiff @ move
        return float(move @ move + along @ along)

    def step(self, start: np.ndarray, push: np.ndarray) -> np.ndarray:
        """The x that maximises push.x - |x - start|^2 / 2.

        It is max(start + push - basis @ multipliers, 0). Newton's method finds the multipliers
        from those of the last step, and is exact as soon as the support stops changing.
        """
        point = start + push
        if not len(self.stiff):
            return self.project(point)
        target = start @ self.basis
        target[0] = 1.0

        def dual(multipliers: np.ndarray) -> tuple[np.ndarray, float]:
            x = np.maximum(point - self.basis @ multipliers, 0.0)
            return x, (x @ x + multipliers[1:] @ multipliers[1:]) / 2 + multipliers @ target

        multipliers = self.multipliers
        x, loss = dual(multipliers)
        for _ in range(30):
            if not x.any():
                multipliers[0] += (point - self.basis @ multipliers).max() - 1 / len(x)
                x, loss = dual(multipliers)
            self._activate(x > 0)
            slope = target - x @ self.basis
            slope[1:] += multipliers[1:]
            move = np.linalg.solve(self.hessian, slope)
            x, trial = dual(multipliers - move)
            if np.array_equal(x > 0, self.active) or slope @ move < 1e-20:
                self.multipliers = multipliers - move
                return x
            for _ in range(30):
                if trial <= loss:
                    break
                move /= 3
                x, trial = dual(multipliers - move)
            multipliers, loss = multipliers - move, trial
        return self.project(point - self.basis @ multipliers)

    def project(self, point: np.ndarray) -> np.ndarray:
        """The nearest probability vector, max(point - level, 0).

        Newton's method finds the level from the last one. After its first step it only rises.
        """
        point = point - point.max()
        support = len(point) + 1
        for iteration in itertools.count():
            x = np.maximum(point - self.level, 0.0)
            before, support = support, int(np.count_nonzero(x > 0))
            if support == before or (support > before and iteration > 1):
                break
            self.level = max(self.level + (x.sum() - 1) / support, -1.0)
        return x

    def _activate(self, active: np.ndarray) -> None:
        """Update the Hessian by the few strategies that entered or left the support."""
        changed = (active != self.active).nonzero()[0]
        if len(changed):
            rows = self.basis[changed]
            self.hessian += (rows.T * np.where(active[changed], 1.0, -1.0)) @ rows
            self.active = active
