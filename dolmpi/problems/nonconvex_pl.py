"""A game with a known solution, in the class that the DOL paper's theorems cover."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dolmpi.engine.draws import normal, root_key, subkey, uniform
from dolmpi.engine.jit import compiled, inlined
from dolmpi.engine.machine import EXACT, Query, sample_key
from dolmpi.engine.norms import squared_norms
from dolmpi.options import option
from dolmpi.problems.base import Block, Problem, check_block_size
from dolmpi.problems.site import Site

_TILT_STREAM = 2**31
_CURVATURE = 7 + math.sqrt(17)  # the Hessian's largest norm, at w''(x) = -4 and w''(u) = 8


@dataclass(frozen=True, kw_only=True, eq=False)
class NonconvexPL(Problem):
    """A game with a known solution, in the class that the DOL paper's theorems cover.

    With w(t) = t^2 + 3 sin(t)^2, which is PL but not convex, and u = y - x / 2:

        J_k(x, y) = sum over entries of (w(x) - a_k x) - (w(u) - b_k u)

    Away from zero |w'| stays above 1.5, and the tilts a_k and b_k lie in [-1, 1]. So for any
    weighted means a and b of them, -J is PL in y, and the solution is w'(x) = a and w'(u) = b.

    It meets the paper's assumptions. J_k's curvature in an entry of x reaches -3 or less, and -J is
    PL with nu = 1/32 (1); L_f = 9 (2); the primal P grows as x^2 (3); a network must be strongly
    connected (4); the noise is Gaussian, and independent between agents, steps and players (5);
    and agents' gradients differ by constants of at most 3 an entry (6).

    Its metrics, at the centroid and without noise, are `mse`, `grad_primal_squared`,
    `grad_x_squared` and `grad_y_squared`. With `x_set` or `y_set` the first two are left out.

    Examples:
        >>> result = dm.solve(dm.NonconvexPL(size=5, noise=0.1), dm.DOL(0.02), steps=500)
        >>> result.metrics["mse"] < 0.01
        True
    """

    kind = "nonconvex-pl"
    size: int = option(5, "the entries of x, and of y", at_least=1, at_most=10**8)
    heterogeneity: float = option(
        1.0, "each agent's tilts are uniform within this of zero", at_least=0, at_most=1
    )
    noise: float = option(0.1, "the standard deviation of a sampled gradient's entries", at_least=0)
    instance: int = option(0, "draws the tilts; the run's seed draws only the noise", at_least=0)
    x0: float = option(3.0, "where every entry of x starts")
    y0: float = option(-1.0, "where every entry of y starts")

    def build(self, site: Site) -> Block:
        return NonconvexPLBlock(self, site)


class _Game(NamedTuple):
    tilts: np.ndarray  # a_k and b_k side by side: one row a hosted agent, or one for all
    noise: float


@inlined
def _slope(t: float) -> float:
    """w'(t)."""
    return 2 * t + 3 * math.sin(2 * t)


@compiled
def _gradients(query: Query, game: _Game) -> None:
    size = query.points.shape[1] // 2
    for row in range(len(query.points)):
        if not query.active[row]:
            continue
        z, out = query.points[row], query.out[row]
        tilts = game.tilts[min(row, len(game.tilts) - 1)]
        for at in range(size):
            pull = _slope(z[size + at] - z[at] / 2) - tilts[size + at]
            out[at] = _slope(z[at]) - tilts[at] + pull / 2
            out[size + at] = -pull
        if game.noise > 0 and query.sampling != EXACT:
            for player in range(2):
                key = sample_key(query, row, player)
                for at in range(size):
                    out[player * size + at] += game.noise * normal(key, at)


@compiled
def _draw_tilts(out: np.ndarray, bound: float, key: np.uint64, first_agent: int) -> None:
    for row in range(len(out)):
        for at in range(out.shape[1]):
            out[row, at] = bound * (2 * uniform(subkey(key, first_agent + row), at) - 1)


class NonconvexPLBlock(Block):
    kernel = staticmethod(_gradients)
    evaluation_cost = 0.0

    def __init__(self, problem: NonconvexPL, site: Site) -> None:
        shape = len(site.hosted), problem.size
        check_block_size(site, 2 * problem.size)
        super().__init__(problem, site, np.full(shape, problem.x0), np.full(shape, problem.y0))
        tilts, key = np.empty_like(self.start), root_key(problem.instance, _TILT_STREAM)
        _draw_tilts(tilts, problem.heterogeneity, key, site.hosted.start)
        self.data, self.noisy = _Game(tilts, problem.noise), problem.noise > 0
        self._pooled = _Game(site.pool(tilts, self.weights)[None], 0.0)
        x, u = np.split(_where_slope_is(self._pooled.tilts[0]), 2)
        self._solution = np.r_[x, u + x / 2]

    def track(self, centroids: np.ndarray, averages: np.ndarray) -> dict[str, np.ndarray]:
        query = self.query(centroids)
        _gradients(query, self._pooled)
        grad_x, grad_y = np.hsplit(query.out, 2)
        vectors = {"grad_x_squared": grad_x, "grad_y_squared": grad_y}
        if not any(self.sets):
            # Along the maximiser's best replies, y moves by half of what x does.
            primal = grad_x + grad_y / 2
            vectors = {"mse": centroids - self._solution, "grad_primal_squared": primal, **vectors}
        metrics = {name: squared_norms(rows) for name, rows in vectors.items()}
        return metrics | {"stationarity": self.stationarity(centroids, query.out)}

    def curvatures(self) -> np.ndarray:
        return np.full(len(self.start), _CURVATURE)


def _where_slope_is(tilts: np.ndarray) -> np.ndarray:
    """The one t with w'(t) = tilt, by Newton's method: near zero, w' is almost a line."""
    roots = np.zeros_like(tilts)
    for _ in range(6):
        roots -= (2 * roots + 3 * np.sin(2 * roots) - tilts) / (2 + 6 * np.cos(2 * roots))
    return roots
