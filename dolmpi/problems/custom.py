"""The user's own gradients."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from dolmpi.engine.jit.calls import Op
from dolmpi.engine.machine import EXACT, FRESH, Query
from dolmpi.engine.norms import squared_norms
from dolmpi.errors import InputError, blaming
from dolmpi.problems.base import Block, Problem, as_array, check_block_size, check_rows
from dolmpi.problems.jitted import JittedAgents
from dolmpi.problems.local import Local, as_gradient, callable_on_views, drawer
from dolmpi.problems.site import Site
from dolmpi.wording import listed

_COMPILED_EVALUATION_COST = 200.0  # the monitor calls from Python, which is slow beside such steps
_TAKEN_NAMES = {"step", "consensus", "stationarity"}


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
        if not callable(self.agent):
            raise InputError("Custom's first argument must be a function from k to agent k's Local")
        return CustomBlock(self, site)

    def to_table(self) -> dict[str, Any]:
        return {}


class CustomBlock(Block):
    evaluation_cost = pause_cost = 25.0  # a pause takes this many of the quickest Python steps

    def __init__(self, problem: Custom, site: Site) -> None:
        self._problem = problem
        self._locals = [_make_local(problem, agent) for agent in site.hosted]
        x0, y0 = (self._starts(name, site) for name in ("x0", "y0"))
        facts = [(local.rows, local.sample is not None) for local in self._locals]
        rows, sampled = zip(
            *(each for own in site.world.allgather(facts) for each in own), strict=True
        )
        self.rows = check_rows(rows)
        super().__init__(problem, site, x0, y0, self.rows)
        self.noisy = any(sampled)
        self._solution = _check_solution(problem.solution, [x0[0].size, y0[0].size])
        self._generators = [
            np.random.default_rng(np.random.SeedSequence(site.seed, spawn_key=[agent]))
            for agent in (site.hosted if self.noisy else ())
        ]
        self._draws = [drawer(*pair) for pair in zip(self._locals, self._generators, strict=False)]
        self._functions = [
            [callable_on_views(each, self.shapes, side) for side, each in enumerate(pair)]
            for pair in ((local.grad_x, local.grad_y) for local in self._locals)
        ]
        self._batches = [[local.data, local.data] for local in self._locals]
        self._has_sampled = False
        self._jitted = JittedAgents(self, self._locals, self._generators)
        self._note_path()

    def gradients(self, queries: Sequence[Query]) -> list[Op]:
        ops: list[Op] = [self._jitted.answer(queries)] if self._jitted.calls else []
        if self._jitted.obstacles:
            ops.append(self._in_python(self._jitted.obstacles, queries))
        return ops

    def answer(self, query: Query) -> np.ndarray:
        """Outside a step every agent answers in Python, which keeps its batch."""
        if query.sampling == EXACT and self.noisy:
            self._look_at_next_batches()
        self._in_python(range(len(self._locals)), [query])()
        return query.out

    def track(self, centroids: np.ndarray, averages: np.ndarray) -> dict[str, np.ndarray]:
        metrics = {}
        if self._solution is not None:
            metrics["mse"] = squared_norms(centroids - self._solution)
        if self._problem.metrics:
            points = centroids.astype(self.start.dtype)
            metrics |= _columns([self._problem.metrics(*self.split(z)) for z in points])
        return metrics

    def evaluate(self, centroid: np.ndarray) -> dict[str, float]:
        """Sampled gradients are taken on each agent's latest batch, or a compiled one's next: the
        monitor uses up no samples."""
        waits = any(self._locals[row].sample for row in self._jitted.obstacles)
        ready = all(self.site.world.allgather(self._has_sampled or not waits))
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
        self._has_sampled = False
        for row, generator in enumerate(self._generators):
            high, low, has_spare, spare = state["generator"][row].tolist()
            own = dict(generator.bit_generator.state, has_uint32=has_spare, uinteger=spare)
            own["state"]["state"] = high << 64 | low  # type: ignore[index]
            generator.bit_generator.state = own

    def _in_python(self, rows: Iterable[int], queries: Sequence[Query]) -> Op:
        first = queries[0]
        wanted = [side for side, wants in enumerate((first.wants_x, first.wants_y)) if wants]
        jobs = [self._job(row, side, queries) for row in rows for side in wanted]
        draws, usual = first.sampling == FRESH, (np.ndarray, np.float64, np.float32)

        def answer() -> None:
            for agent, side, gradient, draw, batches, calls, shape in jobs:
                try:
                    if draw:
                        batches[side] = draw[0](*draw[1])
                    for x, y, out in calls:
                        value = gradient(x, y, batches[side])
                        if (
                            type(value) not in usual
                            or value.shape != shape
                            or value.dtype.kind != "f"
                        ):
                            value = as_gradient(value, shape, "xy"[side])
                        out[...] = value
                except BaseException:
                    with blaming(agent):
                        raise
            self._has_sampled |= draws

        return answer

    def _job(self, row: int, side: int, queries: Sequence[Query]) -> tuple[Any, ...]:
        calls = []
        for query in queries:
            x, y = self.split(query.points[row])
            x.flags.writeable = y.flags.writeable = False
            calls.append((x, y, self.split(query.out[row])[side]))
        draw = self._draws[row] if self.noisy and queries[0].sampling == FRESH else None
        agent, gradient = self.site.hosted[row], self._functions[row][side]
        return agent, side, gradient, draw, self._batches[row], calls, self.shapes[side]

    def _look_at_next_batches(self) -> None:
        """Compiled steps keep no batch, so draw the next ones and turn the generators back."""
        for row in self._jitted.calls:
            if draw := self._draws[row]:
                bits = self._generators[row].bit_generator
                before = bits.state
                with blaming(self.site.hosted[row]):
                    self._batches[row][:] = [draw[0](*draw[1]) for _ in "xy"]
                bits.state = before

    def _note_path(self) -> None:
        """Collective: say whether steps need Python, and why."""
        site, own = self.site, self._jitted.obstacles
        reasons = [f"agent {site.hosted[row]}'s {why}" for row, why in list(own.items())[:1]]
        counts, firsts = zip(*site.world.allgather((len(own), reasons)), strict=True)
        if not sum(counts):
            self.notes = ["gradients run compiled"]
            self.evaluation_cost = self.pause_cost = _COMPILED_EVALUATION_COST
            return
        some = f" for {sum(counts):,} of {site.agents:,} agents" * (sum(counts) < site.agents)
        self.notes = [f"gradients run in Python{some}: {next(filter(None, firsts))[0]}"]

    def _starts(self, name: str, site: Site) -> np.ndarray:
        common = as_array(getattr(self._problem, name), name)
        check_block_size(site, common.size, common.itemsize)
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


def _check_solution(solution: Any, sizes: list[int]) -> np.ndarray | None:
    if solution is None:
        return None
    parts = (
        [as_array(part, "solution").ravel() for part in solution] if np.iterable(solution) else []
    )
    if [part.size for part in parts] != sizes:
        raise InputError("solution must be a pair (x, y) with the sizes of x0 and y0")
    return np.concatenate(parts)


def _columns(found: list[Any]) -> dict[str, np.ndarray]:
    """What the user's `metrics` returned for each record, by name."""
    if not isinstance(found[0], Mapping):
        raise InputError("metrics(x, y) must return a dict of numbers by name")
    if taken := _TAKEN_NAMES & set(found[0]):
        raise InputError(f"dolmpi records {listed(sorted(taken))} itself; rename that metric")
    try:
        return {
            name: np.array([row[name] for row in found], float).reshape(len(found))
            for name in found[0]
        }
    except (KeyError, TypeError, ValueError):
        raise InputError(
            "metrics(x, y) must always return the same names, one number each"
        ) from None
