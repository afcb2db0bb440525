"""A zero-sum game in which each agent holds its own payoff matrix, or noisy samples of one."""

import math
import zlib
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from dolmpi.data.agent_files import count_files, hosted_paths, is_per_agent
from dolmpi.engine.draws import normal
from dolmpi.engine.jit import compiled
from dolmpi.engine.machine import EXACT, Query, sample_key
from dolmpi.engine.norms import squared_norm
from dolmpi.errors import InputError, blaming
from dolmpi.memory import require_memory
from dolmpi.options import option
from dolmpi.problems.base import Block, Problem, as_array
from dolmpi.problems.site import Site
from dolmpi.sets import Simplex
from dolmpi.wording import counted


@dataclass(frozen=True, eq=False)
class MatrixGame(Problem):
    """A zero-sum game in which each agent holds its own payoff matrix, or noisy samples of one.

    The row player maximises row.A column over the pooled A, so x is `column` and y is `row`.

    The metrics are the duality `gap`, the `value` and, with `equilibrium`, the divergence `kl` from
    it to the iterate. Each is also given for the time average, as `average_gap` and so on. The
    monitor holds the pooled matrix on rank 0. Matrices are dense, also if their files are sparse.

    Examples:
        >>> game = dm.MatrixGame([[[4, 0], [0, 0]], [[0, 0], [0, 2]]])  # two agents
        >>> dm.solve(game, dm.OMWU(0.1, tracking=True), tol=1e-6).row.round(3)
        array([0.333, 0.667])
    """

    kind = "game"
    payoffs: Path | Any = option(
        help='a matrix or its file; for one an agent: a list, "{agent}" in the name, or a function'
    )
    _: KW_ONLY
    noise: float = option(0.0, "the standard deviation of a sampled payoff", at_least=0)
    geometry: Literal["entropic", "projected"] = option("entropic", "how strategies take steps")
    row0: Any = option(None, "the row player's start; uniform if absent")
    column0: Any = option(None, "the column player's start")
    equilibrium: Any = option(None, "[row, column] if it is known, which adds the metric kl")

    def agents(self) -> int | None:
        files = count_files(Path(self.payoffs)) if is_per_agent(self.payoffs) else 0
        return files or len(self._listed()) or None

    def build(self, site: Site) -> Block:
        if self.x_set or self.y_set:
            raise InputError("a game's players live on simplices; choose with geometry")
        return MatrixGameBlock(self, site)

    def matrices(self, site: Site) -> list[np.ndarray]:
        """The payoffs of each hosted agent."""
        listed = self._listed()
        if len(listed) not in (0, site.agents):
            raise InputError(f"there are {len(listed)} matrices for {site.agents} agents")
        if is_per_agent(self.payoffs):
            sources = hosted_paths(Path(self.payoffs), site.world, site.agents)
        else:
            sources = [listed[agent] if len(listed) else self.payoffs for agent in site.hosted]
        pairs = zip(sources, site.hosted, strict=True)
        first = _matrix(*next(pairs))
        require_memory(
            (2 * len(sources) - 1) * first.nbytes,  # as read, and as one array
            f"the payoffs of {counted(len(sources), 'agent')}",
            on_every_rank=site.world.size > 1,
        )
        return [first, *(_matrix(*pair) for pair in pairs)]

    def _listed(self) -> Any:
        """The payoffs by agent, if that is how they are given."""
        payoffs = self.payoffs
        if not isinstance(payoffs, list | tuple | np.ndarray) or not len(payoffs):
            return ()
        return payoffs if isinstance(payoffs[0], Path | str) or np.ndim(payoffs[0]) == 2 else ()


def _matrix(source: Any, agent: int) -> np.ndarray:
    with blaming(agent):
        if isinstance(source, Path | str):
            from dolmpi.readers.games import read_game

            source = read_game(source).payoffs
        elif callable(source):
            source = source(agent)
        matrix = as_array(source.toarray() if hasattr(source, "toarray") else source, "payoffs")
        if matrix.ndim != 2:
            raise InputError(f"payoffs must be a matrix, not of shape {matrix.shape}")
        return matrix


class _Game(NamedTuple):
    payoffs: np.ndarray  # by hosted agent
    noise: float


@compiled(fastmath={"reassoc", "contract"})
def _gradients(query: Query, game: _Game) -> None:
    """One pass gives both products. Noise N v has independent N(0, noise^2 |v|^2) entries."""
    split = game.payoffs.shape[2]
    for agent in range(len(query.points)):
        if not query.active[agent]:
            continue
        matrix = game.payoffs[min(agent, len(game.payoffs) - 1)]
        column, row = query.points[agent, :split], query.points[agent, split:]
        losses, gains = query.out[agent, :split], query.out[agent, split:]
        losses[:] = 0.0
        for i in range(len(row)):
            gain, weight = 0.0, row[i]
            for j in range(split):
                gain += matrix[i, j] * column[j]
                losses[j] += matrix[i, j] * weight
            gains[i] = gain
        if game.noise > 0 and query.sampling != EXACT:
            _add_noise(losses, row, game.noise, sample_key(query, agent, 0))
            _add_noise(gains, column, game.noise, sample_key(query, agent, 1))


@compiled
def _add_noise(out: np.ndarray, other: np.ndarray, noise: float, key: np.uint64) -> None:
    spread = noise * math.sqrt(squared_norm(other))
    for at in range(len(out)):
        out[at] += spread * normal(key, at)


class MatrixGameBlock(Block):
    kernel = staticmethod(_gradients)
    affine = averaged = True
    residual = "gap"
    evaluation_cost = 0.0

    def __init__(self, problem: MatrixGame, site: Site) -> None:
        matrices = problem.matrices(site)
        shapes = [
            shape for own in site.world.allgather([m.shape for m in matrices]) for shape in own
        ]
        for agent, shape in enumerate(shapes):
            if shape != shapes[0]:
                raise InputError(f"agent {agent}'s payoffs are {shape}, but agent 0's {shapes[0]}")
        rows, columns = shapes[0]
        starts = (
            _strategy(problem.column0, columns, "column0"),
            _strategy(problem.row0, rows, "row0"),
        )
        x0, y0 = (np.tile(start, (len(matrices), 1)) for start in starts)
        simplex = Simplex(entropic=problem.geometry == "entropic")
        super().__init__(problem, site, x0, y0, sets=(simplex, simplex))
        self.data = _Game(np.array(matrices, float, order="C"), problem.noise)
        self.noisy = problem.noise > 0
        self._pooled = _Game(site.pool(self.data.payoffs, self.weights)[None], 0.0)
        self._equilibrium = None
        if problem.equilibrium is not None:
            if len(problem.equilibrium) != 2:
                raise InputError("equilibrium must be a pair: the row strategy, then the column's")
            row, column = problem.equilibrium
            parts = _strategy(column, columns, "equilibrium"), _strategy(row, rows, "equilibrium")
            self._equilibrium = np.concatenate(parts)

    def track(self, centroids: np.ndarray, averages: np.ndarray) -> dict[str, np.ndarray]:
        metrics, (x, y) = {}, self.columns()
        for prefix, points in (("", centroids), ("average_", averages)):
            query = self.query(points)
            _gradients(query, self._pooled)
            losses, gains = query.out[:, x], query.out[:, y]
            metrics[f"{prefix}gap"] = np.maximum(gains.max(axis=1) - losses.min(axis=1), 0)
            metrics[f"{prefix}value"] = (gains * points[:, y]).sum(axis=1)
            if (known := self._equilibrium) is not None:
                with np.errstate(divide="ignore"):
                    ratios = np.log(known[known > 0] / points[:, known > 0])
                metrics[f"{prefix}kl"] = (known[known > 0] * ratios).sum(axis=1)
        return metrics

    def curvatures(self) -> np.ndarray | None:
        """Entropic steps feel the spread of the payoffs, and at most half of it."""
        if not (self.sets[0] and self.sets[0].in_log_space):
            return None
        return np.ptp(self.data.payoffs, axis=(1, 2)) / 2 + self.data.noise

    def fingerprints(self) -> list[str]:
        return [f"{zlib.crc32(matrix.tobytes()):08x}" for matrix in self.data.payoffs]


def _strategy(given: Any, size: int, name: str) -> np.ndarray:
    strategy = np.full(size, 1 / size) if given is None else as_array(given, name).astype(float)
    if strategy.shape != (size,) or (strategy < 0).any() or abs(strategy.sum() - 1) > 1e-4:
        raise InputError(f"{name} must hold {size} probabilities that sum to 1")
    return strategy / strategy.sum()
