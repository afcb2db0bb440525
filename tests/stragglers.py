"""Linear problems for asynchronous runs, with unlike agents and a solution from numpy."""

import numpy as np

import dolmpi as dm


class Linear:
    """Agent k's field is matrices[k] z + offsets[k]. Without curvature it is a bilinear game."""

    def __init__(self, agents=8, size=3, curvature=1.0, seed=0):
        rng, self.size = np.random.default_rng(seed), size
        rotation = np.linalg.qr(rng.standard_normal((size, size)))[0]
        couplings = rotation + 0.2 * rng.standard_normal((agents, size, size)) / size**0.5
        diagonals = curvature * rng.uniform(0.5, 1.5, (2, agents, size, 1)) * np.eye(size)
        self.matrices = np.block(
            [[diagonals[0], couplings], [-couplings.transpose(0, 2, 1), diagonals[1]]]
        )
        self.offsets = 1 + rng.standard_normal((agents, 2 * size))
        self.rows = rng.integers(10, 20, agents)
        self.pooled = [np.average(each, 0, self.rows) for each in (self.matrices, self.offsets)]
        self.solution = -np.linalg.solve(*self.pooled)

    def problem(self, before=lambda k: None, noise=0.0, **keys):
        """Agent k calls `before(k)` in each gradient."""

        def local(k):
            rows = self.rows[k]

            def gradients(x, y, batch):
                before(k)
                field = self.matrices[k] @ np.concatenate([x, y]) + self.offsets[k]
                field += batch if noise else 0
                return field[: self.size], -field[self.size :]

            def sample(rng):
                return noise * rng.standard_normal(2 * self.size)

            return dm.Local(gradients=gradients, sample=sample if noise else None, rows=rows)

        return dm.Custom(local, np.zeros(self.size), np.zeros(self.size), **keys)

    def error(self, result):
        miss = np.concatenate([result.x, result.y]) - self.solution
        return np.linalg.norm(miss) / np.linalg.norm(self.solution)
