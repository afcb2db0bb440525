"""The operations that an algorithm is written in."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dolmpi.engine.draws import root_key
from dolmpi.engine.jit import compiled
from dolmpi.engine.jit.calls import Call, Op
from dolmpi.engine.machine import FRESH, Machine, Query
from dolmpi.engine.sums import summation
from dolmpi.engine.tape import Tape
from dolmpi.engine.vector import PLAYERS, Players, Signal, StepSize, Vector
from dolmpi.errors import InputError, unknown


class Memory(Vector):
    """A vector that one step leaves for the next."""

    def __init__(self, name: str, start: Vector | None) -> None:
        self.name, self.signal = name, Signal()
        self.started = "xy" if name == "z" else _present(start) if start else ""
        super().__init__(Vector.of(self.signal).terms)


class Step:
    """Records one step. An algorithm's `step` runs once, and what it recorded runs every step."""

    def __init__(self, tape: Tape) -> None:
        self._tape, self._machine = tape, tape.machine
        self._samples = 0
        self.mu = StepSize(tape.signal)
        self.projected: set[str] = set()
        self.memories: dict[str, Memory] = {}
        self.gradient_calls = 0.0

    @property
    def noisy(self) -> bool:
        """Whether gradients are sampled. If not, last step's field can be reused."""
        return self._machine.problem.noisy

    def blank(self) -> "Step":
        """A step whose record is never run."""
        return Step(Tape(self._machine))

    def field(self, *at: Vector | tuple[float, Vector], players: Players = "xy") -> Vector:
        """The field F = (grad x, -grad y) on one fresh sample.

        `field(z)` is F(z), and `field((2, z), (-1, w))` is 2 F(z) - F(w), both on that sample.
        """
        if players not in ("x", "y", "xy"):
            raise unknown("players", players, ["x", "y", "xy"])
        tape, machine = self._tape, self._machine
        pairs = [(1.0, item) if isinstance(item, Vector) else item for item in at]
        weighted = [(weight, tape.points(tape.signal(z))) for weight, z in pairs]
        self.gradient_calls += len(weighted) * len(players) / 2
        constant = 1.0
        if machine.problem.affine:  # one evaluation, at the weighted sum, gives the same result
            constant = float(sum(weight for weight, _ in weighted))
            weighted = [(1.0, tape.signal(_total(weighted)))]
        self._samples += 1
        key, count = root_key(machine.seed, self._samples), len(weighted)
        wants = "x" in players, "y" in players
        details = *wants, constant, FRESH, key, machine.first_agent, machine.clock

        def bind(*arrays: np.ndarray) -> list[Op]:
            points, outs = arrays[:count], arrays[count:]
            queries = [Query(z, out, *details) for z, out in zip(points, outs, strict=True)]
            ops = machine.problem.gradients(queries)
            if (machine.gains != 1).any():
                ops += [
                    Call(_scale_rows, out, machine.gains, span.start, span.stop) for out in outs
                ]
            return ops

        span, outs = machine.columns(players), [(weight, Signal()) for weight, _ in weighted]
        tape.add(bind, *(signal for _, signal in weighted + outs))
        return _total(outs).scaled(1, -1).only(players)

    def combine(self, vector: Vector) -> Vector:
        """A.T @ vector: each agent's weighted average over its neighbours."""
        players = vector.players
        for round_ in range(self._machine.combiner.rounds if vector.terms else 0):
            out, bind = Signal(), partial(_combination, self._machine, vector, round_)
            self._tape.add(bind, out, *vector.signals, columns=self._machine.columns(players))
            vector = Vector.of(out).only(players)
        return vector

    def project(self, vector: Vector) -> Vector:
        """Each player's part brought back into its constraint set."""
        out = Signal()
        parts = Vector({})
        for player, constraint in zip(PLAYERS, self._machine.constraints, strict=True):
            if constraint and player in vector.players:
                bind = partial(constraint.projection, columns=self._machine.columns(player))
                self._tape.add(bind, self._tape.signal(vector), out)
                parts += Vector.of(out).only(player)
                self.projected.add(player)
            else:
                parts += vector.only(player)
        return parts

    def memory(self, name: str, start: Vector | None = None) -> Memory:
        """What the last step passed to `keep`; in the first step `start`, or zero."""
        taken = sum(known.split("#")[0] == name for known in self.memories)
        memory = Memory(f"{name}#{taken + 1}" if taken else name, start)
        self.memories[memory.name] = memory
        if start is not None:
            self._tape.evaluate(start, memory.signal, first_step_only=True)
        return memory

    def keep(self, memory: Memory, vector: Vector) -> Vector:
        """Leave the vector in `memory` for the next step, and return it."""
        signal = self._tape.signal(vector)
        remembered = [name for name, other in self.memories.items() if other.signal is signal]
        # Only the iterate's ring is extended in place, and only if no agent can sleep on it.
        can_share = remembered == ["z"] and memory.name != "z"
        is_taken = remembered and (not can_share or self._machine.combiner.may_sleep)
        # A part that the start fills and the vector lacks would stay in the ring.
        stale = [player for player in memory.started if player not in _present(vector)]
        if signal.is_kept or is_taken or stale:
            signal = self._tape.evaluate(vector, Signal())
        for span in map(self._machine.columns, stale):  # type: ignore[arg-type]
            self._tape.add(partial(Call, _clear, span.start, span.stop), signal)
        memory.signal.delays, signal.is_kept = signal, True
        return Vector.of(signal).only(vector.players)

    def previous(self, name: str, vector: Vector, start: Vector | None = None) -> Vector:
        """The vector as it was in the last step. In the first step: `start`, or as it is now."""
        if start is None and len(vector.terms) == 1:
            ((term, weights),) = vector.terms.items()
            if weights != (1, 1) and not term.times_step_size:  # saves writing a scaled copy
                return self.previous(name, Vector.of(term.signal)).scaled(*weights)
        memory = self.memory(name, vector if start is None else start)
        self.keep(memory, vector)
        return memory.only(vector.players)

    def apply(self, function: Callable[..., np.ndarray], *vectors: Vector) -> Vector:
        """Any numpy function of the vectors, each given as an array with one row an agent."""

        def bind(out: np.ndarray, *arrays: np.ndarray) -> Op:
            def op() -> None:
                result = function(*(array.copy() for array in arrays))  # it may work in place
                if np.shape(result) not in (out.shape, (len(out), 1)):
                    raise InputError(
                        f"the function given to apply must return a row for each agent, here "
                        f"{out.shape}, not {np.shape(result)}; reduce with axis=1, keepdims=True"
                    )
                np.copyto(out, result)

            return op

        return self._computed(bind, vectors)

    def compute(
        self,
        kernel: Any,
        *vectors: Vector,
        constants: tuple[Any, ...] = (),
        entrywise: bool = False,
    ) -> Vector:
        """`apply`, compiled: numba's `kernel(out, *arrays, clock, *constants)` fills out.

        An `entrywise` kernel treats each entry by itself, and so may be given any part of them.
        """
        clock = self._machine.clock

        def bind(*arrays: np.ndarray) -> Op:
            return Call(kernel, *arrays, clock, *constants)

        def bind_slab(slab: range, *arrays: np.ndarray) -> Op | list[Op]:
            if all(array.flags.c_contiguous for array in arrays):
                return bind(*arrays)
            return [bind(*(row[None] for row in rows)) for rows in zip(*arrays, strict=True)]

        if entrywise:
            return self._computed(bind_slab, vectors, self._machine.columns("xy"))
        return self._computed(bind, vectors)

    def _computed(
        self, bind: Callable[..., Any], vectors: tuple[Vector, ...], columns: range | None = None
    ) -> Vector:
        out = Signal()
        self._tape.add(bind, out, *map(self._tape.signal, vectors), columns=columns)
        return Vector.of(out)


def _combination(
    machine: Machine, vector: Vector, round_: int, slab: range, out: np.ndarray, *terms: np.ndarray
) -> list[Op]:
    def fill(message: np.ndarray) -> Op:
        return summation(machine, vector, slab, message, *terms)

    is_new = slab.start == machine.columns(vector.players).start
    return machine.combiner.combination(fill, out, round_, is_new)


def _total(weighted: list[tuple[float, Signal]]) -> Vector:
    return sum((weight * Vector.of(signal) for weight, signal in weighted), Vector({}))


def _present(vector: Vector) -> str:
    return vector.players if vector.terms else ""


@compiled
def _clear(first: int, stop: int, rows: np.ndarray) -> None:
    rows[:, first:stop] = 0


@compiled
def _scale_rows(rows: np.ndarray, gains: np.ndarray, first: int, stop: int) -> None:
    for row in range(len(rows)):
        gain = rows.dtype.type(gains[row])
        for at in range(np.uint64(first), np.uint64(stop)):
            rows[row, at] *= gain
