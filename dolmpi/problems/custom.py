"""The user's own gradients."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from dolmpi.engine.calls import Op
from dolmpi.engine.machine import FRESH, Query
from dolmpi.errors import InputError, blaming
from dolmpi.problems.base import Block, Problem, as_array
from dolmpi.problems.site import Site

Gradient = Callable[[np.ndarray, np.ndarray, Any], Any]


@dataclass(frozen=True)
class Local:
    """One agent's objective. x and y are read-only and valid only during the call.

    `sample(rng)` draws a batch, once a step for x and then once for y. Without it the gradients
    must be exact, and their `batch` is `data`. `rows` is the agent's share of the pooled data.
    """

    grad_x: Gradient
    grad_y: Gradient
    sample: Callable[[np.random.Generator], Any] | None = None
    _: KW_ONLY
    data: Any = None
    rows: float | None = None
    x0: Any = None  # this agent's own start
    y0: Any = None


@dataclass(frozen=True, eq=False)
class Custom(Problem):
    """`agent(k)` returns agent k's `Local`, and runs only on the rank that hosts that agent.

    `metrics(x, y)` may return further numbers by name, for the centroid; `solution=(x, y)` adds
    `mse`. Agent k's generator is `default_rng(SeedSequence(seed, spawn_key=[k]))`.
    """

    agent: Callable[[int], Local]
    x0: Any
    y0: Any
    _: KW_ONLY
    solution: Any = None
    metrics: Callable[[np.ndarray, np.ndarray], dict[str, float]] | None = None

    def build(self, site: Site) -> Block:
        return CustomBlock(self, site)

    def to_table(self) -> dict[str, Any]:
        return {}


class CustomBlock(Block):
    def __init__(self, problem: Custom, site: Site) -> None:
        self._problem = problem
        self._locals = [_make_local(problem, agent) for agent in site.hosted]
        x0, y0 = (self._starts(name, site) for name in ("x0", "y0"))
        facts = [(local.rows, local.sample is not None) for local in self._locals]
        rows, sampled = zip(
            *(each for own in site.world.allgather(facts) for each in own), strict=True
        )
        super().__init__(problem, site, x0, y0, _check_rows(rows))
        self.noisy = any(sampled)
        self._generators = [
            np.random.default_rng(np.random.SeedSequence(site.seed, spawn_key=[agent]))
            for agent in (site.hosted if self.noisy else ())
        ]
        self._batches = [[local.data, local.data] for local in self._locals]
        self._has_sampled = not self.noisy
        self._solution = None
        if problem.solution is not None:
            parts = [as_array(part, "solution").ravel() for part in problem.solution]
            if [part.size for part in parts] != [x0[0].size, y0[0].size]:
                raise InputError("solution must be a pair (x, y) with the sizes of x0 and y0")
            self._solution = np.concatenate(parts)

    def gradients(self, queries: Sequence[Query]) -> list[Op]:
        first = queries[0]
        wanted = [side for side, wants in enumerate((first.wants_x, first.wants_y)) if wants]
        jobs = [
            self._job(row, side, queries) for row in range(len(self._locals)) for side in wanted
        ]

        def answer() -> None:
            for agent, side, gradient, draw, batches, calls in jobs:
                try:
                    if draw:
                        batches[side] = draw[0](draw[1])
                        self._has_sampled = True
                    for x, y, out in calls:
                        value = gradient(x, y, batches[side])
                        if getattr(value, "shape", None) != out.shape:
                            value = _reshaped(value, out.shape, "xy"[side])
                        out[...] = value
                except BaseException:
                    with blaming(agent):
                        raise

        return [answer]

    def track(self, centroids: np.ndarray, averages: np.ndarray) -> dict[str, np.ndarray]:
        metrics = {}
        if self._solution is not None:
            metrics["mse"] = np.square(centroids - self._solution).sum(axis=1)
        if self._problem.metrics:
            found = [self._problem.metrics(*self.split(z.copy())) for z in centroids]
            metrics |= {name: np.array([row[name] for row in found], float) for name in found[0]}
        return metrics

    def evaluate(self, centroid: np.ndarray) -> dict[str, float]:
        """Sampled gradients are taken on each agent's latest batch: the monitor draws nothing."""
        ready = all(self.site.world.allgather(self._has_sampled or not self._samples_here()))
        return super().evaluate(centroid) if ready else {"stationarity": np.nan}

    def state(self) -> dict[str, np.ndarray]:
        if not self.noisy:
            return {}
        states = [generator.bit_generator.state for generator in self._generators]
        words = [
            [*divmod(state["state"]["state"], 2**64), state["has_uint32"], state["uinteger"]]
            for state in states
        ]
        return {"generator": np.array(words, np.uint64)}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self._has_sampled = not self.noisy
        for row, generator in enumerate(self._generators):
            high, low, has_spare, spare = state["generator"][row].tolist()
            own = dict(generator.bit_generator.state, has_uint32=has_spare, uinteger=spare)
            own["state"]["state"] = high << 64 | low  # type: ignore[index]
            generator.bit_generator.state = own

    def _samples_here(self) -> bool:
        return any(local.sample for local in self._locals)

    def _job(self, row: int, side: int, queries: Sequence[Query]) -> tuple[Any, ...]:
        local, calls = self._locals[row], []
        for query in queries:
            x, y = self.split(query.points[row])
            x.flags.writeable = y.flags.writeable = False
            calls.append((x, y, self.split(query.out[row])[side]))
        draws = local.sample and queries[0].sampling == FRESH
        draw = (local.sample, self._generators[row]) if draws else None
        gradient = (local.grad_x, local.grad_y)[side]
        return self.site.hosted[row], side, gradient, draw, self._batches[row], calls

    def _starts(self, name: str, site: Site) -> np.ndarray:
        common = as_array(getattr(self._problem, name), name)
        starts = np.repeat(common[None], len(self._locals), axis=0)
        for row, (agent, local) in enumerate(zip(site.hosted, self._locals, strict=True)):
            if getattr(local, name) is not None:
                own = as_array(getattr(local, name), f"agent {agent}'s {name}")
                if own.shape != common.shape:
                    raise InputError(f"agent {agent}'s {name} must have shape {common.shape}")
                starts[row] = own
        return starts


def _make_local(problem: Custom, agent: int) -> Local:
    with blaming(agent):
        local = problem.agent(agent)
        if not isinstance(local, Local):
            raise InputError(f"agent(k) must return a dolmpi.Local, not {type(local).__name__}")
    return local


def _check_rows(rows: Sequence[float | None]) -> np.ndarray | None:
    if all(count is None for count in rows):
        return None
    for agent, count in enumerate(rows):
        if count is None or not 0 < count < np.inf:
            raise InputError(f"agent {agent} has rows={count}; give every agent a positive number")
    return np.array(rows, float)


def _reshaped(value: Any, shape: tuple[int, ...], player: str) -> np.ndarray:
    """A gradient that came as a list or as a single number."""
    if value is None or (np.shape(value) != shape and not np.size(value) == np.prod(shape) == 1):
        found = "None" if value is None else f"shape {np.shape(value)}"
        raise InputError(f"grad_{player} returned {found}, but {player} has shape {shape}")
    return np.reshape(value, shape)
