"""What one rank holds of a `Custom` problem: its agents' functions, batches and generators."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dolmpi.engine.jit import OBSTACLE
from dolmpi.engine.jit.calls import Op
from dolmpi.engine.machine import EXACT, FRESH, Query
from dolmpi.engine.norms import squared_norms
from dolmpi.errors import InputError, blaming, unknown
from dolmpi.problems.base import Block, as_array, check_block_size, check_rows
from dolmpi.problems.joint import joint_call, torch_device
from dolmpi.problems.local import Local, as_gradient, callable_on_views, drawer
from dolmpi.problems.site import Site
from dolmpi.problems.variables import Variable
from dolmpi.sets import PerAgent, as_set
from dolmpi.wording import listed

_COMPILED_EVALUATION_COST = 200.0  # the monitor calls from Python, which is slow beside such steps
_TAKEN_NAMES = {"step", "consensus", "stationarity"}


class CustomBlock(Block):
    evaluation_cost = pause_cost = 25.0  # a pause takes this many of the quickest Python steps
    may_rotate = True

    def __init__(
        self,
        site: Site,
        agent: Callable[[int], Local],
        variables: Mapping[str, Variable],
        solution: Any,
        metrics: Callable[..., Any] | None,
    ) -> None:
        """Agent k's generator is `default_rng(SeedSequence(seed, spawn_key=[k]))`."""
        self._metrics = metrics
        self._locals = [_make_local(agent, number, variables) for number in site.hosted]
        facts = [(own.rows, {*own.functions()}, {*own.sets}) for own in self._locals]
        rows, functions, with_sets = zip(
            *(each for own in site.world.allgather(facts) for each in own), strict=True
        )
        self.rows = check_rows(rows)
        starts = {name: self._starts(name, own.start, site) for name, own in variables.items()}
        own_sets = {name: self._own_sets(name, variables[name]) for name in set().union(*with_sets)}
        self.arrange(site, {**variables, **own_sets}, starts, self.rows)
        by_name = {segment.name: segment for segment in self.segments}
        self._arguments = [by_name[name] for name in variables]
        self.noisy = any("sample" in own for own in functions)
        self.has_expectation = not self.noisy
        self.joint = not all("grad_x" in own for own in functions)
        self._device = None
        if any("objective" in own for own in functions):
            self._device = torch_device([variable.start for variable in variables.values()])
        self.device = self._device if all("objective" in own for own in functions) else None
        self._solution = self._checked_solution(solution)
        self._generators = [
            np.random.default_rng(np.random.SeedSequence(site.seed, spawn_key=[agent]))
            for agent in (site.hosted if self.noisy else ())
        ]
        self._draws = [drawer(*pair) for pair in zip(self._locals, self._generators, strict=False)]
        self._pairs = {
            row: [
                callable_on_views(local.functions()[f"grad_{name}"], self.shapes, side)
                for side, name in enumerate("xy")
            ]
            for row, local in enumerate(self._locals)
            if local.grad_x
        }
        self._batches = [[local.data, local.data] for local in self._locals]
        self._has_sampled = False
        self._jitted = None
        self._obstacles = dict.fromkeys(range(len(self._locals)), "functions are not compiled")
        if not OBSTACLE:
            from dolmpi.problems.jitted import JittedAgents

            self._jitted = JittedAgents(self, self._locals, self._generators)
            self._obstacles = self._jitted.obstacles
        self._note_path()

    def gradients(self, queries: Sequence[Query]) -> list[Op]:
        compiled = [self._jitted.answer(queries)] if self._jitted and self._jitted.calls else []
        return [*compiled, *self._in_python(self._obstacles, queries)]

    def variables(self, centroid: np.ndarray) -> dict[str, np.ndarray]:
        private = np.concatenate(self.site.world.allgather(self.private))
        return {
            own.name: private[:, np.array(own.columns) - self.shared].reshape(-1, *own.shape)
            if own.private
            else centroid[own.part].reshape(own.shape)
            for own in self._arguments
        }

    def answer(self, query: Query) -> np.ndarray:
        """Outside a step every agent answers in Python, which keeps its batch."""
        if query.sampling == EXACT and self.noisy:
            self._look_at_next_batches()
        for op in self._in_python(range(len(self._locals)), [query]):
            op()
        return query.out

    def track(self, centroids: np.ndarray, averages: np.ndarray) -> dict[str, np.ndarray]:
        metrics = {}
        if self._solution is not None:
            metrics["mse"] = squared_norms(centroids - self._solution)
        if function := self._metrics:
            shared = [segment for segment in self._arguments if not segment.private]
            points = centroids.astype(self.start.dtype)
            found = [function(*(z[own.part].reshape(own.shape) for own in shared)) for z in points]
            metrics |= _columns(found)
        return metrics

    def evaluate(self, centroid: np.ndarray) -> dict[str, float]:
        """Sampled gradients are taken on each agent's latest batch, or a compiled one's next: the
        monitor uses up no samples."""
        waits = any(self._locals[row].sample for row in self._obstacles)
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

    def _in_python(self, rows: Iterable[int], queries: Sequence[Query]) -> list[Op]:
        first = queries[0]
        wanted = [side for side, wants in enumerate((first.wants_x, first.wants_y)) if wants]
        pairs = [row for row in rows if self._locals[row].grad_x]
        jobs = [self._job(row, side, queries) for row in pairs for side in wanted]
        draws, usual = first.sampling == FRESH, (np.ndarray, np.float64, np.float32)
        active = first.active.data  # quicker to index than the array

        def answer() -> None:
            for row, side, gradient, draw, batches, calls, shape in jobs:
                if not active[row]:
                    continue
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
                            value = as_gradient(value, shape, f"grad_{'xy'[side]}", "xy"[side])
                        out[...] = value
                except OverflowError:  # math.exp's way to say what numpy says with infinity
                    for *_, out in calls:
                        out[...] = np.inf
                except BaseException:
                    with blaming(self.site.hosted[row]):
                        raise
            self._has_sampled |= draws

        joint = [self._joint_job(row, queries) for row in rows if not self._locals[row].grad_x]
        return [*joint, answer] if jobs or joint else []

    def _job(self, row: int, side: int, queries: Sequence[Query]) -> tuple[Any, ...]:
        calls = []
        for query in queries:
            x, y = self.split(query.points[row])
            x.flags.writeable = y.flags.writeable = False
            calls.append((x, y, self.split(query.out[row])[side]))
        gradient = self._pairs[row][side]
        draw = self._drawer(row, queries[0])
        return row, side, gradient, draw, self._batches[row], calls, self.shapes[side]

    def _joint_job(self, row: int, queries: Sequence[Query]) -> Op:
        local, batches, draw = self._locals[row], self._batches[row], self._drawer(row, queries[0])
        calls = [
            joint_call(local, self._arguments, query.points[row], query.out[row], self._device)
            for query in queries
        ]

        def answer() -> None:
            if queries[0].active[row]:
                with blaming(self.site.hosted[row]):
                    if draw:
                        batches[0] = draw[0](*draw[1])
                    for call in calls:
                        call(batches[0])

        return answer

    def _drawer(self, row: int, query: Query) -> Any:
        return self._draws[row] if self.noisy and query.sampling == FRESH else None

    def _look_at_next_batches(self) -> None:
        """Compiled steps keep no batch, so draw the next ones and turn the generators back."""
        for row in self._jitted.calls if self._jitted else ():
            if draw := self._draws[row]:
                bits = self._generators[row].bit_generator
                before = bits.state
                with blaming(self.site.hosted[row]):
                    self._batches[row][:] = [draw[0](*draw[1]) for _ in "xy"]
                bits.state = before

    def _note_path(self) -> None:
        """Collective: say whether steps need Python, and why."""
        site, own = self.site, self._obstacles
        reasons = [f"agent {site.hosted[row]}'s {why}" for row, why in list(own.items())[:1]]
        counts, firsts = zip(*site.world.allgather((len(own), reasons)), strict=True)
        if not sum(counts):
            self.notes = ["gradients run compiled"]
            self.evaluation_cost = self.pause_cost = _COMPILED_EVALUATION_COST
            return
        some = f" for {sum(counts):,} of {site.agents:,} agents" * (sum(counts) < site.agents)
        self.notes = [f"gradients run in Python{some}: {next(filter(None, firsts))[0]}"]

    def _starts(self, name: str, start: Any, site: Site) -> np.ndarray:
        key = f"{name}0" if name in ("x", "y") else f"start of {name}"
        common = as_array(start, key)
        check_block_size(site, common.size, common.itemsize)
        starts = np.repeat(common[None], len(self._locals), axis=0)
        for row, (agent, local) in enumerate(zip(site.hosted, self._locals, strict=True)):
            if (given := local.starts.get(name, getattr(local, key, None))) is not None:
                own = as_array(given, f"agent {agent}'s {key}")
                if own.shape != common.shape:
                    raise InputError(f"agent {agent}'s {key} must have shape {common.shape}")
                starts[row] = own
        return starts

    def _own_sets(self, name: str, variable: Variable) -> Variable:
        sets = [as_set(local.sets.get(name, variable.set), "set") for local in self._locals]
        if not variable.private or any(own and own.in_log_space for own in sets):
            raise InputError(
                f"agents can have their own sets for {name} only if it is private, "
                "and a simplex among them must have entropic=False"
            )
        return replace(variable, set=PerAgent(sets))

    def _checked_solution(self, solution: Any) -> np.ndarray | None:
        if solution is None:
            return None
        shared = [segment for segment in self._arguments if not segment.private]
        is_bare = len(shared) == 1 and not (isinstance(solution, tuple) and len(solution) == 1)
        given = [solution] if is_bare else solution if np.iterable(solution) else []
        parts = [as_array(part, "solution").ravel() for part in given]
        if [part.size for part in parts] != [len(segment.columns) for segment in shared]:
            names = listed(segment.name for segment in shared)
            raise InputError(f"solution must be a tuple ({names}) with the sizes of their starts")
        point = np.empty(self.shared)
        for segment, part in zip(shared, parts, strict=True):
            point[segment.part] = part
        return point


def _make_local(
    agent: Callable[[int], Local], number: int, variables: Mapping[str, Variable]
) -> Local:
    with blaming(number):
        local = agent(number)
        if not isinstance(local, Local):
            raise InputError(f"agent(k) must return a dolmpi.Local, not {type(local).__name__}")
        starts = (name for name in "xy" if getattr(local, f"{name}0") is not None)
        for name in {*local.starts, *local.sets, *starts} - variables.keys():
            raise unknown("variable", name, variables)
        roles = [(each.maximise, each.private) for each in variables.values()]
        if local.grad_x and roles != [(False, False), (True, False)]:
            raise InputError(
                "grad_x and grad_y are for a problem in x and y; for these variables give "
                f"gradients=lambda {', '.join(variables)}, batch: ..."
            )
    return local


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
