"""A projected step on the simplex, in a metric that is stiff along a few directions."""

import numpy as np


class ScaledSimplex:
    """The x >= 0 with normal @ x = 1, under the norm |d|^2 + |stiff @ d|^2.

    `normal` is positive, and `stiff` has few rows, or none.
    """

    def __init__(self, normal: np.ndarray, stiff: np.ndarray) -> None:
        self.normal, self.stiff = normal, stiff
        self.basis = np.vstack([normal, stiff]).T.copy()
        self.zeros = np.zeros(len(normal))  # numpy's maximum is slower with a scalar
        self.multipliers, self.shift = np.zeros(len(stiff) + 1), self.zeros
        self.active = np.zeros(len(normal), bool)
        self.hessian = np.diag([1e-9 * normal.min() ** 2] + [1.0] * len(stiff))
        self.face, self.mass = normal, normal @ normal  # on the last projection's support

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
        point -= (push @ start) * self.normal  # no change to x, but less rounding error in it
        missing = 1 - self.normal @ start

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
                drop = ((point - shift) / self.normal).max() - 1 / (self.normal @ self.normal)
                multipliers, shift, x = moved(np.r_[multipliers[0] + drop, multipliers[1:]])
                support = x > 0
            self._activate(support)
            slope = (start - x) @ self.basis
            slope[0] += missing
            slope[1:] += multipliers[1:]
            try:
                move = np.linalg.solve(self.hessian, slope)
            except np.linalg.LinAlgError:  # its updates have cancelled, across very unequal scales
                break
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
        """The nearest member, max(point - level * normal, 0).

        Newton's method finds the level, starting on the last support. It only rises.
        """
        normal, size = self.normal, len(point) + 1
        level = (self.face.dot(point) - 1) / self.mass
        while True:
            x = np.maximum(point - level * normal, self.zeros)
            excess = normal.dot(x) - 1
            if abs(excess) < 1e-14:
                return x
            support = x > self.zeros
            before, size = size, int(np.count_nonzero(support))
            if not size:  # the point is so far away that rounding lost the answer, a vertex
                return (np.arange(len(x)) == (point / normal).argmax()) / normal
            if size >= before:
                return x
            self.face = normal * support
            self.mass = self.face.dot(normal)
            level += excess / self.mass

    def _activate(self, active: np.ndarray) -> None:
        """Update the Hessian by the few strategies that entered or left the support."""
        changed = (active != self.active).nonzero()[0]
        if len(changed):
            rows = self.basis[changed]
            self.hessian += (rows.T * np.where(active[changed], 1.0, -1.0)) @ rows
            self.active = active
