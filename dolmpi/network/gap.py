"""The spectral gap of a network's turns, without a dense matrix where there are many agents."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np

from dolmpi.network.links import Weights

_DENSE_AGENTS = 1000
_DECAY = 60  # e-folds of disagreement after which only the slowest kind is left
_POWER_ROUNDS, _ARNOLDI_ROUNDS = 400, 20  # in all; and between two vectors of Arnoldi's basis
_WIDEST_FACTORED = 1500  # about the size of the factors' largest dense block


def spectral_gap(turns: Sequence[Weights], perron: np.ndarray) -> float:
    """One minus the factor by which a round shrinks disagreement in the long run.

    A large network's is found to about 1%: by plain rounds where it is large, by Arnoldi's method
    where it is small, and by inverse iteration where the graph is long and thin.
    """
    if len(perron) <= _DENSE_AGENTS:
        product = reduce(np.matmul, [turn.dense() for turn in turns]) - perron[:, None]
        return 1 - float(np.abs(np.linalg.eigvals(product)).max()) ** (1 / len(turns))
    cycle = _Cycle(turns, perron)
    rate, is_settled = cycle.power_iteration()
    if not is_settled:
        rate = min(rate, cycle.arnoldi() or cycle.inverse_iteration(near=1))
        own_weights = min(matrix.diagonal().min() for matrix in cycle.matrices)
        if cycle.is_thin and 2 * own_weights < rate:  # eigenvalues are at least 2 a_kk - 1
            rate = min(rate, cycle.inverse_iteration(near=-1))
    return float(f"{-math.expm1(-rate / len(turns)):.4g}")


class _Cycle:
    """All the turns in order, acting on disagreement. A rate is -log |eigenvalue|."""

    def __init__(self, turns: Sequence[Weights], perron: np.ndarray) -> None:
        self.matrices, self._perron = [turn.sparse().T for turn in turns], perron
        self._slowest = np.random.default_rng(0).standard_normal(len(perron))
        links: Any = sum(self.matrices)
        links = links + links.T > 0
        self._is_hub = links.sum(axis=1) > _WIDEST_FACTORED
        self._parents, self._widths = _breadth_first(links, self._is_hub)
        self.is_thin = self._widths.max() <= _WIDEST_FACTORED

    def power_iteration(self) -> tuple[float, bool]:
        """The rate of the later rounds, and whether it is that of the long run."""
        rates: list[float] = []
        while sum(rates) < _DECAY and len(rates) < _POWER_ROUNDS:
            mixed = self._mix(self._slowest, 1)
            if (norm := np.linalg.norm(mixed)) < 1e-12:
                return math.inf, True
            rates.append(math.log(np.linalg.norm(self._slowest) / norm))
            self._slowest = mixed / norm
        return max(float(np.mean(rates[len(rates) // 2 :])), 0), sum(rates) >= _DECAY / 2

    def arnoldi(self) -> float | None:
        """None where inverse iteration will be quicker."""
        from scipy.sparse.linalg import ArpackNoConvergence

        if self.is_thin and self._widths.size > 30 * self._widths.mean():  # and long
            return None
        tolerance = 1e-2
        with suppress(ArpackNoConvergence):
            while True:
                values = self._largest(lambda v: self._mix(v, _ARNOLDI_ROUNDS), 1, tolerance, 30)
                rate = -math.log(abs(values[0]))
                if tolerance <= max(rate / 10, 1e-14):
                    return rate / _ARNOLDI_ROUNDS
                tolerance = max(rate / 20, 1e-14)
        return None

    def inverse_iteration(self, near: int) -> float:
        """The least rate among the eigenvalues nearest to `near`."""
        from scipy.sparse import block_array, csr_array, eye_array

        agents, count = len(self._perron), len(self.matrices)
        # A block of unknowns for the values after each turn, as the turns' product may be dense.
        blocks: list[list[Any]] = [[None] * count for _ in range(count)]
        for at, matrix in enumerate(self.matrices):
            blocks[at][at - 1] = near * matrix if at == count - 1 else matrix
        system = eye_array(agents * count) - block_array(blocks)
        if near == 1:  # agreement is a null vector, which pinning one agent's value removes
            pinned = [agents * (count - 1) + self._perron.argmax()]
            system += csr_array(([1.0], (pinned, pinned)), system.shape)
        solve, zeros = self._solver(system.tocoo()), np.zeros(agents * (count - 1))

        def inverse(values: np.ndarray) -> np.ndarray:
            return self._centred(solve(np.r_[zeros, self._centred(values)])[-agents:])

        tolerance, wanted = 1e-2, 1 if _is_symmetric(self.matrices) else 6
        while True:
            distances = 1 / self._largest(inverse, wanted, tolerance)
            # Of 1 - distance, without losing the digits of a tiny one.
            rates = -np.log1p(abs(distances) ** 2 - 2 * distances.real) / 2
            needed = max(rates.min() / abs(distances[rates.argmin()]) / 100, 1e-10)
            if tolerance <= 2 * needed:
                return float(rates.min())
            tolerance = needed

    def _solver(self, system: Any) -> Callable[[np.ndarray], np.ndarray]:
        """Factors hold the thin parts and a spanning tree, less hubs; GMRES adds the rest."""
        from scipy.sparse import csc_array
        from scipy.sparse.linalg import LinearOperator, gcrotmk, splu

        one, other = (index % len(self._perron) for index in system.coords)
        kept = np.maximum(self._widths[one], self._widths[other]) <= _WIDEST_FACTORED
        kept |= (self._parents[one] == other) | (self._parents[other] == one)
        kept = kept & ~self._is_hub[one] & ~self._is_hub[other] | (one == other)
        part = csc_array((system.data[kept], (system.row[kept], system.col[kept])), system.shape)
        solve = splu(part, diag_pivot_thresh=0, options={"SymmetricMode": True}).solve
        if kept.all():
            return solve
        whole, inverse = system.tocsr(), LinearOperator(system.shape, solve, dtype=float)
        return lambda v: gcrotmk(whole, v, M=inverse, rtol=1e-3, maxiter=30)[0]

    def _largest(
        self,
        apply: Callable[[np.ndarray], np.ndarray],
        count: int,
        tolerance: float,
        restarts: int | None = None,
    ) -> np.ndarray:
        from scipy.sparse.linalg import LinearOperator, eigs

        operator = LinearOperator(self.matrices[0].shape, apply, dtype=float)
        basis = 20 if restarts else 2 * count + 6
        values, vectors = eigs(
            operator, count, v0=self._slowest, ncv=basis, maxiter=restarts, tol=tolerance
        )
        self._slowest = vectors[:, 0].real.copy()
        return values

    def _mix(self, values: np.ndarray, cycles: int) -> np.ndarray:
        for matrix in self.matrices * cycles:
            values = matrix @ values
        return self._centred(values)

    def _centred(self, values: np.ndarray) -> np.ndarray:
        return values - self._perron @ values


def _is_symmetric(matrices: list[Any]) -> bool:
    return len(matrices) == 1 and not (matrices[0] != matrices[0].T).nnz


def _breadth_first(links: Any, is_hub: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From an agent at the graph's edge: each agent's parent, and the graph's width there.

    The width counts the agents at that distance where the graph branches, other than to a hub.
    """
    from scipy.sparse.csgraph import dijkstra

    far = dijkstra(links, indices=0, unweighted=True).argmax()
    depths, parents = dijkstra(links, indices=far, return_predecessors=True, unweighted=True)
    depths = depths.astype(int)
    branches = links @ (1 - is_hub) - links.diagonal() > 2
    return parents, np.bincount(depths, branches)[depths]
