"""Anderson mixing's memory: how the residual changed with each of the latest moves."""

from dataclasses import dataclass

import numpy as np

from dolmpi.algorithms.adaptive.saving import ByAgent
from dolmpi.engine.jit import compiled, inlined
from dolmpi.engine.norms import dot

MOST_SECANTS, _FEWEST_SECANTS = 200, 3
MOST_BYTES = 1 << 28  # over all agents
_INSPECTED = 8


@dataclass
class Secants:
    """Secant i is rows 2i, the move, and 2i + 1, the residual's change, of `pairs`."""

    pairs: ByAgent
    leads: ByAgent  # how the tracker's lead changed
    gram: np.ndarray  # the pairs' inner products
    ages: np.ndarray  # how far the search has gone since each
    capacity: int
    added: int = 0

    @classmethod
    def empty(cls, hosted: int, agents: int, width: int, unknowns: int) -> "Secants":
        """With room for more secants than unknowns, where that can be afforded."""
        affordable = max(MOST_BYTES // (3 * 8 * agents * width), _FEWEST_SECANTS)
        rows = np.zeros((hosted, 0, width))
        capacity = min(2 * unknowns + 10, MOST_SECANTS, affordable)
        return cls(rows, rows, np.zeros((0, 0)), np.zeros(0), capacity)

    @property
    def count(self) -> int:
        return min(self.added, self.capacity)

    def products(self, vectors: np.ndarray) -> np.ndarray:
        """[k, i, j]: agent k's inner product of vector i with row j of the pairs."""
        return inner_products(vectors, self.pairs, 2 * self.count)

    def add(self, pair: np.ndarray, lead: np.ndarray, others: np.ndarray, own: np.ndarray) -> slice:
        """Keep a pair, given its products with the `others` and its `own`. Gives its rows."""
        slot, known = self.added % self.capacity, 2 * self.count
        if slot == len(self.ages):
            more = min(max(slot, 16), self.capacity - slot)
            self.pairs = np.pad(self.pairs, ((0, 0), (0, 2 * more), (0, 0)))
            self.leads = np.pad(self.leads, ((0, 0), (0, more), (0, 0)))
            self.gram, self.ages = np.pad(self.gram, (0, 2 * more)), np.pad(self.ages, (0, more))
        rows = slice(2 * slot, 2 * slot + 2)
        self.pairs[:, rows], self.leads[:, slot], self.ages[slot] = pair, lead, 0
        self.gram[rows, :known], self.gram[:known, rows] = others, others.T
        self.gram[rows, rows] = own
        self.added += 1
        return rows

    def fit(
        self, products: np.ndarray, eta: float, doubt: float
    ) -> tuple[np.ndarray, float, float]:
        """The coefficients that best cancel a vector with the secants' change - move / eta, given
        its `products` with the pairs. Long and old secants are penalised by `doubt`.

        Also gives by how much the vector's square falls, and the penalty for a unit of doubt.
        """
        gram = self.gram[: 2 * self.count, : 2 * self.count]
        half = gram[1::2] - gram[::2] / eta
        matrix, target = half[:, 1::2] - half[:, ::2] / eta, products[1::2] - products[::2] / eta
        lengths = np.sqrt(gram.diagonal()[::2])
        risks = (lengths * (lengths + self.ages[: self.count])) ** 2
        ridge = doubt * risks + 1e-14 * matrix.diagonal()
        weights = _solve(matrix + np.diag(ridge), target.copy())
        gain = (weights * (target + ridge * weights)).sum()
        return weights, gain, (weights**2 * risks).sum()

    def repulsion(self) -> float:
        """The greatest rate at which the latest secants show a move to grow by itself, or 0.

        That is a real, positive eigenvalue of the residual's Jacobian, which no monotone field has.
        """
        latest = (self.added - 1 - np.arange(min(self.count, _INSPECTED))) % self.capacity
        moves, changes = 2 * latest, 2 * latest + 1
        lengths = np.sqrt(self.gram[moves, moves])
        own, mixed, changed = (
            self.gram[np.ix_(*rows)] / np.outer(lengths, lengths)
            for rows in ((moves, moves), (moves, changes), (changes, changes))
        )
        if not len(latest) or not np.isfinite(changed).all():
            return 0.0
        spreads, axes = np.linalg.eigh(own)
        basis = axes[:, spreads > 1e-8] / np.sqrt(spreads[spreads > 1e-8])
        rates, vectors = np.linalg.eig(basis.T @ mixed @ basis)
        weights = basis @ vectors.real
        lengths = np.sqrt((weights * (changed @ weights)).sum(axis=0))
        return rates.real.max(initial=0.0, where=(rates.imag == 0) & (rates.real > 0.9 * lengths))

    def combination(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weighted sums of move + change, and of the leads."""
        return _weighted(self.pairs, weights.repeat(2)), _weighted(self.leads, weights)


def inner_products(vectors: np.ndarray, others: np.ndarray, count: int) -> np.ndarray:
    """[k, i, j] = vectors[k, i] . others[k, j], for the first `count` others."""
    products = np.empty((len(vectors), vectors.shape[1], count))
    _write_products(vectors, others, products)
    return products


@compiled
def _write_products(vectors: np.ndarray, others: np.ndarray, products: np.ndarray) -> None:
    for agent in range(len(vectors)):
        for other in range(products.shape[2]):
            for own in range(vectors.shape[1]):
                products[agent, own, other] = dot(vectors[agent, own], others[agent, other])


def _weighted(vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    total = np.zeros((len(vectors), vectors.shape[2]))
    _add_weighted(total, vectors, weights)
    return total


@compiled
def _add_weighted(total: np.ndarray, vectors: np.ndarray, weights: np.ndarray) -> None:
    for agent in range(len(vectors)):
        for term in range(len(weights)):
            _add(total[agent], weights[term], vectors[agent, term])


@inlined
def _add(total: np.ndarray, weight: float, term: np.ndarray) -> None:
    for at in range(len(total)):
        total[at] += weight * term[at]


@compiled(allocates=True)
def _solve(matrix: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Symmetric elimination in place, which leaves out unknowns that add nothing to the others.

    Every rank must find the same bits, and LAPACK's depend on its threads.
    """
    size, least = len(target), np.empty(len(target))
    for row in range(size):
        least[row] = 5e-15 * matrix[row, row]
    for pivot in range(size):
        if matrix[pivot, pivot] > least[pivot]:
            for row in range(pivot + 1, size):
                factor = -matrix[pivot, row] / matrix[pivot, pivot]
                _add(matrix[row, row:], factor, matrix[pivot, row:])
                target[row] += factor * target[pivot]
    for row in range(size - 1, -1, -1):
        for column in range(row + 1, size):
            target[row] -= matrix[row, column] * target[column]
        target[row] = target[row] / matrix[row, row] if matrix[row, row] > least[row] else 0.0
    return target
