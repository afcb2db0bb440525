"""The DOL paper's stochastic bilinear game, its equations (20) to (22)."""

import math
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dolmpi.engine.draws import normal, root_key, subkey
from dolmpi.engine.jit import compiled
from dolmpi.engine.machine import EXACT, Query, sample_key
from dolmpi.engine.norms import squared_norms
from dolmpi.errors import InputError
from dolmpi.memory import require_memory
from dolmpi.options import option
from dolmpi.problems.base import Block, Problem, as_array, check_block_size
from dolmpi.problems.site import Site

_START_STREAM = 2**31
_MOMENTS = ("mean_a", "mean_x", "mean_y", "var_a", "var_x", "var_y")
PerAgent = Any  # one number for all agents, or one for each


@dataclass(frozen=True, kw_only=True, eq=False)
class Bilinear(Problem):
    """The DOL paper's stochastic bilinear game. The defaults are the paper's.

        J_k(x, y) = E[x.(A_k + N) y + x.g_x + g_y.y]

    N, g_x and g_y have independent Gaussian entries. Each mean and variance is a number, or one
    for each agent, and a start is a number, a vector, or a vector for each agent.

    `mse` is the squared distance to the nearest equilibrium of the pooled means, and is left out
    if there are constraint sets. A game with no equilibrium is refused. N v + g is drawn directly,
    which has the same distribution and takes M numbers in place of M^2 + M.

    Examples:
        >>> dm.solve(dm.Bilinear(size=5), dm.DOL(0.2), steps=1000).metrics["mse"] < 0.01
        True
    """

    kind = "bilinear"
    size: int | None = option(None, "M; 20, or that of matrices", at_least=1, at_most=10**8)
    matrices: Path | Any = option(None, "A_k: one matrix, one an agent, or an .npy file; else I")
    mean_a: PerAgent = option(0.0, "the mean of N's entries; a number, or one for each agent")
    mean_x: PerAgent = option(0.0, "the mean of g_x's entries")
    mean_y: PerAgent = option(0.0, "the mean of g_y's entries")
    var_a: PerAgent = option(1e-4, "the variance of N's entries")
    var_x: PerAgent = option(1e-4, "the variance of g_x's entries")
    var_y: PerAgent = option(1e-4, "the variance of g_y's entries")
    x0: Any = option(None, "the start; by default each agent draws a standard normal one")
    y0: Any = option(None, "the start of y")

    def agents(self) -> int | None:
        matrices = self.stacked_matrices()
        counts = [np.size(getattr(self, name)) for name in _MOMENTS]
        most = max(*counts, 1 if matrices is None else len(matrices))
        return most if most > 1 else None

    def build(self, site: Site) -> Block:
        return BilinearBlock(self, site)

    def stacked_matrices(self) -> np.ndarray | None:
        """As an array of one matrix, or of one for each agent. A file is mapped, not read."""
        matrices = self.matrices
        if matrices is None:
            return None
        try:
            matrices = (
                np.load(matrices, "r") if isinstance(matrices, Path) else np.asarray(matrices)
            )
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read matrices as an array or an .npy file: {error}") from None
        if matrices.ndim not in (2, 3):
            raise InputError(f"matrices must be one matrix or a list of them, not {matrices.shape}")
        return matrices.reshape(-1, *matrices.shape[-2:])


class _Game(NamedTuple):
    matrices: np.ndarray  # one a hosted agent, one for all of them, or none for the identity
    moments: np.ndarray  # by hosted agent, in the order of _MOMENTS
    size_x: int


@compiled(fastmath={"reassoc", "contract"})
def _gradients(query: Query, game: _Game) -> None:
    """N v + g has independent N(mean_a sum(v) + mean_g, var_a |v|^2 + var_g) entries, so one draw
    an entry has exactly the distribution that drawing all of N would."""
    split = game.size_x
    for row in range(len(query.points)):
        x, y = query.points[row, :split], query.points[row, split:]
        grad_x, grad_y = query.out[row, :split], query.out[row, split:]
        for player in range(2):
            if not (query.active[row] and (query.wants_y if player else query.wants_x)):
                continue
            other, out = (x, grad_y) if player else (y, grad_x)
            total = square = 0.0
            for at in range(len(other)):
                total += other[at]
                square += other[at] ** 2
            moments = game.moments[row]
            mean = moments[0] * total + query.constant * moments[1 + player]
            variance = moments[3] * square + query.constant**2 * moments[4 + player]
            if len(game.matrices):
                matrix = game.matrices[min(row, len(game.matrices) - 1)]
                _product(matrix, player == 1, other, mean, out)
            else:
                for at in range(len(out)):
                    out[at] = other[at] + mean
            if variance > 0 and query.sampling != EXACT:
                key, spread = sample_key(query, row, player), math.sqrt(variance)
                for at in range(len(out)):
                    out[at] += spread * normal(key, at)


@compiled(fastmath={"reassoc", "contract"})
def _product(
    matrix: np.ndarray, transposed: bool, vector: np.ndarray, shift: float, out: np.ndarray
) -> None:
    out[:] = shift
    for i in range(matrix.shape[0]):
        if transposed:
            weight = vector[i]
            for j in range(matrix.shape[1]):
                out[j] += weight * matrix[i, j]
        else:
            total = 0.0
            for j in range(matrix.shape[1]):
                total += matrix[i, j] * vector[j]
            out[i] += total


@compiled
def _draw_starts(out: np.ndarray, key: np.uint64, first_agent: int) -> None:
    for row in range(len(out)):
        for at in range(out.shape[1]):
            out[row, at] = normal(subkey(key, first_agent + row), at)


class BilinearBlock(Block):
    kernel = staticmethod(_gradients)
    affine = True
    evaluation_cost = 0.0

    def __init__(self, problem: Bilinear, site: Site) -> None:
        moments = np.column_stack([_per_agent(problem, name, site.agents) for name in _MOMENTS])
        stacked = problem.stacked_matrices()
        sizes = (problem.size or 20,) * 2 if stacked is None else stacked.shape[1:]
        if problem.size and sizes != (problem.size,) * 2:
            raise InputError(f"size is {problem.size}, but the matrices have shape {sizes}")
        if stacked is not None and len(stacked) not in (1, site.agents):
            raise InputError(f"there are {len(stacked)} matrices for {site.agents} agents")
        check_block_size(site, sum(sizes))
        x0, y0 = (_starts(problem, side, sizes[side], site) for side in (0, 1))
        super().__init__(problem, site, x0, y0)

        matrices, self._pooled = np.empty((0, 0, 0)), None
        if stacked is not None:
            own = stacked if len(stacked) == 1 else site.own(stacked)
            require_memory(16 * own.size, "matrices", on_every_rank=site.world.size > 1)
            matrices = np.array(as_array(own, "matrices"), float, order="C")
            self._pooled = matrices[0] if len(stacked) == 1 else site.pool(matrices, self.weights)
        self.data = _Game(matrices, site.own(moments).copy(), sizes[0])
        self.noisy = bool(moments[:, 3:].any())
        self._mean_a, *self._mean_g = self.weights @ moments[:, :3]
        self._equilibrium: np.ndarray | None = None
        self._bases: list[np.ndarray] = []
        if site.world.rank == 0 and not any(self.sets):
            self._solve(sizes)

    def track(self, centroids: np.ndarray, averages: np.ndarray) -> dict[str, np.ndarray]:
        metrics = {}
        if self._equilibrium is not None:
            errors = centroids - self._equilibrium
            if self._bases:  # equilibria form a plane: measure the distance to it
                pairs = zip(self._bases, self.columns(), strict=True)
                errors = np.hstack([np.einsum("ri,ij->rj", errors[:, at], b) for b, at in pairs])
            metrics["mse"] = squared_norms(errors)
        return metrics | {"stationarity": self.stationarity(centroids, self._expected(centroids))}

    def fingerprints(self) -> list[str]:
        matrices, rows = self.data.matrices, range(len(self.start))
        sums = [f"{zlib.crc32(matrix.tobytes()):08x}" for matrix in matrices] or [""]
        return [sums[min(row, len(sums) - 1)] for row in rows]

    def _expected(self, points: np.ndarray) -> np.ndarray:
        """The pooled game's gradients at each row."""
        matrices = np.empty((0, 0, 0)) if self._pooled is None else self._pooled[None]
        moments = np.tile([self._mean_a, *self._mean_g, 0, 0, 0], (len(points), 1))
        query = self.query(points)
        _gradients(query, _Game(matrices, moments, self.size_x))
        return query.out

    def _solve(self, sizes: tuple[int, ...]) -> None:
        """Find where both gradients vanish: A y = -g_x and A.T x = -g_y, in the mean."""
        g_x, g_y = (np.full(size, mean) for size, mean in zip(sizes, self._mean_g, strict=True))
        if self._pooled is None and abs(along_ones := 1 + sizes[0] * self._mean_a) > 1e-12:
            self._equilibrium = -np.r_[g_y, g_x] / along_ones
            return
        matrix = (np.eye(sizes[0]) if self._pooled is None else self._pooled) + self._mean_a
        left, values, right = np.linalg.svd(matrix, full_matrices=False)
        kept = values > 1e-12 * values[0]
        left, values, right = left[:, kept], values[kept], right[kept].T
        x, y = -left @ (g_y @ right / values), -right @ (g_x @ left / values)
        if not np.allclose(np.r_[matrix @ y, x @ matrix], -np.r_[g_x, g_y], 1e-6, 1e-12):
            raise InputError(
                "the game has no equilibrium: its mean matrix is singular, and mean_x or mean_y "
                "lets a player gain without bound"
            )
        self._equilibrium = np.r_[x, y]
        self._bases = [left, right] if len(values) < max(sizes) else []


def _per_agent(problem: Bilinear, name: str, agents: int) -> np.ndarray:
    values = as_array(getattr(problem, name), name).astype(float)
    if values.shape not in ((), (1,), (agents,)):
        raise InputError(f"{name} must be one number, or one for each of the {agents} agents")
    if name.startswith("var") and (values < 0).any():
        raise InputError(f"{name} is a variance, and cannot be negative")
    return np.broadcast_to(values, agents)


def _starts(problem: Bilinear, side: int, size: int, site: Site) -> np.ndarray:
    name, starts = ("x0", "y0")[side], np.empty((len(site.hosted), size))
    if getattr(problem, name) is None:
        _draw_starts(starts, root_key(site.seed, _START_STREAM + side), site.hosted.start)
        rule = (problem.x_set, problem.y_set)[side]
        return np.exp(starts) if rule and rule.in_log_space else starts
    given = as_array(getattr(problem, name), name)
    if given.shape not in ((), (size,), (site.agents, size)):
        raise InputError(f"{name} must be a number, {size} numbers, or that many for each agent")
    starts[:] = site.own(given) if given.ndim == 2 else given
    return starts
