"""A projected step on the simplex, in a metric that is stiff along a few directions."""

import itertools

import numpy as np


class Simplex:
    """The simplex under the norm |d|^2 + |stiff @ d|^2, where `stiff` has few rows, or none."""

    def __init__(self, stiff: np.ndarray) -> None:
        self.stiff = stiff
        self.basis = np.vstack([np.ones(stiff.shape[1]), stiff]).T.copy()
        self.ridge = np.diag([1e-9] + [1.0] * len(stiff))
        self.zeros = np.zeros(stiff.shape[1])  # numpy's maximum is slower with a scalar
        self.multipliers, self.shift = np.zeros(len(stiff) + 1), self.zeros
        self.active = np.zeros(stiff.shape[1], bool)
        self.hessian = self.ridge.copy()
        self.level = -1.0  # of the last projection, below the point's largest entry

    def squared_norm(self, move: np.ndarray) -> float:
        along = self.stiff @ move
        return float(move @ move + along @ along)

    def step(self, start: np.ndarray, push: np.ndarray) -> np.ndarray:
        """The x that maximises push.x - |x - start|^2 / 2.

        It is max(start + push - shift, 0), with shift = basis @ multipliers. Newton's method finds
        them from those of the last step, and is exact as soon as the support stops changing.
        """
        point = start + push
        if not len(self.stiff):
            return self.project(point)
        missing = 1 - start.sum()

        def loss(multipliers: np.ndarray, shift: np.ndarray, x: np.ndarray) -> float:
            linear = start @ shift + multipliers[0] * missing
            return (x @ x + multipliers[1:] @ multipliers[1:]) / 2 + linear

        def moved(multipliers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            shift = self.basis @ multipliers
            return multipliers, shift, np.maximum(point - shift, self.zeros)

        multipliers, shift = self.multipliers, self.shift
        x = np.maximum(point - shift, self.zeros)
        for _ in range(30):
            if not np.count_nonzero(support := x > 0):
                drop = (point - shift).max() - 1 / len(x)
                multipliers, shift, x = moved(np.r_[multipliers[0] + drop, multipliers[1:]])
                support = x > 0
            self._activate(support)
            slope = (start - x) @ self.basis
            slope[0] += missing
            slope[1:] += multipliers[1:]
            move = np.linalg.solve(self.hessian, slope)
            trial = moved(multipliers - move)
            if not np.count_nonzero((trial[2] > 0) != support) or slope @ move < 1e-20:
                self.multipliers, self.shift, x = trial
                return x
            before = loss(multipliers, shift, x)
            for _ in range(30):
                if loss(*trial) <= before:
                    break
                move /= 3
                trial = moved(multipliers - move)
            multipliers, shift, x = trial
        return self.project(point - shift)

    def project(self, point: np.ndarray) -> np.ndarray:
        """The nearest probability vector, max(point - level, 0).

        Newton's method finds the level from the last one. After its first step it only rises.
        """
        point = point - point[point.argmax()]
        support = len(point) + 1
        for iteration in itertools.count():
            x = np.maximum(point - self.level, self.zeros)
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
