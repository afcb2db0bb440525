"""A policy's linear value function, by the saddle form of GTD2 (Liu and others, 2015)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import factorized

from dolmpi.data.dataset import load
from dolmpi.data.encoding import as_matrix
from dolmpi.data.rows import Rows, row_add, row_dot
from dolmpi.data.scaling import LARGEST
from dolmpi.data.shard import Shard
from dolmpi.data.transitions import TransitionOptions
from dolmpi.engine.jit import compiled
from dolmpi.engine.machine import Query
from dolmpi.errors import InputError
from dolmpi.options import option
from dolmpi.problems.base import Block
from dolmpi.problems.basis import MOST_FEATURES, column_sizes, decorrelate, plain_gram
from dolmpi.problems.batches import batch_row, draw_batch, served_players
from dolmpi.problems.duality import LARGEST_EFFECT
from dolmpi.problems.gram import MOST_COLUMNS, gram, matrix_sum, one_thread
from dolmpi.problems.pooled_rows import PooledRows, add_weighted, linear_scores, owners
from dolmpi.problems.preconditioned import Preconditioned
from dolmpi.problems.site import Site
from dolmpi.problems.tabular import TabularBlock, TabularProblem
from dolmpi.problems.whitening import Whitening

MOST_DENSE_FEATURES, MOST_SPARSE_FEATURES = 4000, 100_000
_NEGLIGIBLE = 1e-12  # of the error at zero; values are more sensitive than it by 1 / (1 - discount)
_MOST_DENSIFIED = 20_000_000  # entries of a sparse table that is made dense to be decorrelated


@dataclass(frozen=True, kw_only=True, eq=False)
class PolicyEvaluation(TabularProblem, TransitionOptions):
    """A policy's linear value function from logged transitions, by GTD2's saddle form.

    With a state's features u, its value x.u, the next state's u' (0 after a terminal step),
    the reward r and the importance ratio rho:

        mean rho (r + discount x.u' - x.u) y.u - (y.u)^2 / 2

    Its maximum over y is half the mean squared projected Bellman error. The label is the reward.

    Both states share one encoding. Text is one-hot encoded. So is a state that is a single column
    of whole numbers, if it has at most `max_categories` values; list other such columns in
    `categorical`. An .npz file may hold matrices such as `obs` and `next_obs`. A state may have
    4,000 dense features or 100,000 sparse ones. The least error is usually 0, so a run also ends at
    1e-12 of the error at x = 0.

    Examples:
        >>> rows = [(0, 1, 1, 0), (1, 2, 1, 0), (2, 3, 1, 1)] * 10
        >>> header = "state,next_state,reward,done"
        >>> np.savetxt("log.csv", rows, "%d", ",", header=header, comments="")
        >>> dm.solve(dm.PolicyEvaluation(data="log.csv", discount=0.5)).status
        'converged'
    """

    kind = "policy-evaluation"

    discount: float = option(0.99, "of the next state's value", at_least=0, at_most=1)
    intercept: bool = option(True, "add a constant feature")

    def build(self, site: Site) -> Block:
        return PolicyEvaluationBlock(self, site)


class _Data(NamedTuple):
    train: Shard  # its features are rho (u - discount u'), and its target rho r
    states: Rows  # u
    batch: int


@compiled
def _gradients(query: Query, data: _Data) -> None:
    drops, rewards, width = data.train.features, data.train.target, data.states.width
    for agent in range(len(query.points)):
        if not query.active[agent]:
            continue
        x, y = query.points[agent, :width], query.points[agent, width:]
        out_x, out_y = query.out[agent, :width], query.out[agent, width:]
        for draw in range(2):
            serves_x, serves_y = served_players(query, draw, data.batch)
            if not (serves_x or serves_y):
                continue
            if serves_x:
                out_x[:] = 0.0
            if serves_y:
                out_y[:] = 0.0
            batch = draw_batch(query, data.train, agent, draw, data.batch)
            for place in range(batch.size):
                row = batch_row(batch, place)
                expected = row_dot(data.states, row, y)
                if serves_x:
                    row_add(drops, row, -expected / batch.size, out_x)
                if serves_y:
                    error = query.constant * rewards[row] - row_dot(drops, row, x)
                    row_add(data.states, row, (error - expected) / batch.size, out_y)


class PolicyEvaluationBlock(TabularBlock):
    kernel = staticmethod(_gradients)
    affine = True

    def __init__(self, problem: PolicyEvaluation, site: Site) -> None:
        dataset = load(problem, site.world, site.agents, site.seed, target="number")
        features, self.has_constant = dataset.encoding.features, problem.intercept
        width, rows = features.width + problem.intercept, int(dataset.counts.sum())
        if width > (most := MOST_SPARSE_FEATURES if features.sparse else MOST_DENSE_FEATURES):
            raise InputError(f"the state has {width:,} features, and the limit is {most:,}")
        is_small = width <= MOST_FEATURES and rows * width <= _MOST_DENSIFIED
        changes_basis = problem.may_change_variables and not problem.adapts(site)
        is_dense = not features.sparse or (is_small and changes_basis)
        shards = [shard for shard in (dataset.train, dataset.test) if shard]
        drops, states, rewards = zip(
            *(_unpack(shard, problem, is_dense) for shard in shards), strict=True
        )
        self._bases = [
            _condition(site, own, shards, rows) if changes_basis else sparse.eye_array(width)
            for own in (drops, states)
        ]
        self._splits = [
            _Data(shard._replace(features=Rows.of(drop), target=reward), Rows.of(state), 0)
            for shard, drop, state, reward in zip(shards, drops, states, rewards, strict=True)
        ]
        self._solvers = [_solver(site, split) for split in self._splits]
        dataset = replace(dataset, train=self._splits[0].train, test=None)
        super().__init__(problem, site, dataset, np.zeros(width), np.zeros(width))
        self.data = self._splits[0]._replace(batch=self.batch)
        self.is_convex = self.is_convex and site.objective == "pooled"
        self.negligible = _NEGLIGIBLE * self.objective(self.start[0])

    def preconditioned(self) -> Block:
        return _PreconditionedPolicy(self) if self.adapts else self

    def metrics(self, z: np.ndarray) -> dict[str, float]:
        prefixes = ("", "test_")[: len(self._splits)]
        return {f"{prefix}mspbe": self._mspbe(at, z) for at, prefix in enumerate(prefixes)}

    def objective(self, z: np.ndarray) -> float:
        self.pooled.costs += 1, 8 * self.size_x * len(self.start)
        return self.site.world.broadcast(self._mspbe(0, z)) / 2

    def lower_bound(self, z: np.ndarray, value: float, *_: Any) -> float:
        """The objective at z's y, minimised over x. It is zero at best, unless the projected
        Bellman equation has no solution."""
        rows, shares = self.pooled, self.shares()
        expected = linear_scores(self.data.states, z[None, self.size_x :], False)[0]
        level, square = rows.sums(
            shares * expected * (rows.target - expected / 2), shares * rows.target**2
        )
        slopes = np.abs(rows.combination(shares * expected)) / rows.spreads
        return max(level - LARGEST_EFFECT * math.sqrt(square) * slopes.sum(), 0.0)

    def _mspbe(self, split: int, z: np.ndarray) -> float:
        shard, states, _ = self._splits[split]
        errors = shard.target - linear_scores(shard.features, z[None], False)
        add_weighted(
            states, errors, owners(shard), False, own := np.zeros((len(self.start), states.width))
        )
        total = self.site.pool(own, np.ones(self.site.agents))
        return (total * self._solvers[split](total)).sum()

    def curvatures(self) -> np.ndarray:
        """The players are coupled by at most the geometric mean of these two."""
        both = self.data.train.features, self.data.states
        return np.column_stack([self.row_curvatures(features=rows) for rows in both])

    def split(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y = super().split(z)
        return self._bases[0] @ x, self._bases[1] @ y

    def model(self) -> dict[str, Any]:
        return super().model() | {"intercept": self.has_constant}


class _PreconditionedPolicy(Preconditioned):
    is_quadratic = True
    table: PolicyEvaluationBlock

    def __init__(self, table: PolicyEvaluationBlock) -> None:
        super().__init__(table, np.zeros(table.size_x), np.zeros(table.size_x))

    def measure(self, z: np.ndarray) -> list[np.ndarray]:
        """For y, C = mean u u^T. For x, the MSPBE's: A^T C^-1 A, with A = mean u drop^T."""
        drops, shares = self.table.pooled, self.table.shares()
        states = PooledRows(
            self.site, self.table.data.train._replace(features=self.table.data.states), False
        )
        states.costs = drops.costs
        of_x, of_y = drops.diagonal(shares), gram(states, shares, whole=states.size <= MOST_COLUMNS)
        if of_y.ndim == 1:
            return [of_x, of_y]
        left, right = as_matrix(self.table.data.states), as_matrix(drops.features)
        products = (
            shares[first] * _dense(left[first:stop].T @ right[first:stop])
            for first, stop in pairwise(drops.bounds)
        )
        coupling = matrix_sum(drops, products, np.sqrt(of_y.diagonal()), np.sqrt(of_x)).T.copy()
        Whitening.of(self.site.world, of_y).whiten(coupling)
        with one_thread():
            return [coupling @ coupling.T, of_y]


def _dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _unpack(shard: Shard, problem: PolicyEvaluation, is_dense: bool) -> tuple[Any, Any, np.ndarray]:
    """rho (u - discount u'), u and rho r, from the rows that `Layout.encode` made."""
    matrix, width = as_matrix(shard.features), shard.features.width // 2 - 1
    if not is_dense:
        matrix = sparse.csr_array(matrix)  # a rank may have no test rows, which look dense
    elif sparse.issparse(matrix):
        matrix = matrix.toarray()
    goes_on, ratio = (matrix[:, -2:] @ np.eye(2)).T
    constant = np.ones((len(ratio), int(problem.intercept)))
    state, following = (
        np.hstack([part, constant]) if is_dense else sparse.hstack([part, constant], format="csr")
        for part in (matrix[:, :width], matrix[:, width:-2])
    )
    drop = sparse.diags_array(ratio) @ state
    drop -= sparse.diags_array(problem.discount * ratio * goes_on) @ following
    return drop, state, ratio * shard.target


def _condition(site: Site, matrices: tuple[Any, ...], shards: list[Shard], rows: int) -> Any:
    """Collective: whiten the matrices in place, or scale their columns, and return the basis.

    Otherwise the error would fall at the rate (1 - discount)^2 a step.
    """
    train = matrices[0]
    if not sparse.issparse(train) and train.shape[1] <= MOST_FEATURES:
        splits = [(matrix, shard.bounds) for matrix, shard in zip(matrices, shards, strict=True)]
        return sparse.csr_array(decorrelate(site.world, splits, rows))
    squares, reach = column_sizes(site, Rows.of(train), shards[0].bounds)
    spread = np.maximum(np.sqrt(squares / rows), reach / LARGEST)
    factors = 1 / np.where(spread > 0, spread, 1.0)
    for matrix in matrices:
        if sparse.issparse(matrix):
            matrix.data *= factors[matrix.indices]
        else:
            matrix *= factors
    return sparse.diags_array(factors)


def _solver(site: Site, split: _Data) -> Callable[[np.ndarray], np.ndarray]:
    """Collective: on rank 0, what turns the sum of error * u into the MSPBE's other factor."""
    total = plain_gram(site.world, as_matrix(split.states), split.train.bounds)
    rows = sum(site.world.gather(len(split.train.target)))
    if site.world.rank:
        return np.zeros_like
    # Redundant features make it singular, but the sum has no part along them.
    ridge = sparse.diags_array(1e-11 * total.diagonal() + (total.diagonal() == 0))
    return factorized(sparse.csc_array(rows * (sparse.csc_array(total) + ridge)))
