"""The part of `Step` that carries values from one step to the next."""

from dolmpi.engine.signal import Signal
from dolmpi.engine.tape import SCALAR, Tape
from dolmpi.engine.vector import Vector
from dolmpi.errors import InputError


class Memory(Vector):
    """A vector that one step leaves for the next."""

    def __init__(self, tape: Tape, signal: Signal, started: frozenset[str]) -> None:
        super().__init__(tape, signal.segments, Vector.of(tape, signal).terms)
        self.signal, self.started = signal, started


class Memories:
    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self.memories: dict[str, Signal] = {}  # the algorithm's whole state
        self.reported = "z"

    def memory(self, name: str, start: Vector | float | None = None) -> Memory:
        """What the last step passed to `keep`; in the first step `start`, or zero.

        It is as wide as `start`, so with a number there it is a scalar.
        """
        tape = self._tape
        first = Vector(tape, tape.segments, {}) if start is None else Vector.of(tape, start)
        signal = self._register(name, Signal(first.segments))
        tape.evaluate(first.terms, signal, first_step_only=True)
        started = first.segments if signal.name == "z" else first.present
        return Memory(tape, signal, frozenset(segment.name for segment in started))

    def keep(self, memory: Memory, vector: Vector) -> Vector:
        """Leave the vector in `memory` for the next step, and return it."""
        tape = self._tape
        self._refuse_in_a_body()
        if vector.segments != memory.segments:
            raise InputError(
                f"the memory {memory.signal.name!r} keeps what is as wide as its start"
            )
        signal = vector.evaluated()
        if signal is memory.signal and not signal.is_kept:  # unchanged, or changed in place
            signal.is_kept = True
            return vector
        remembered = [name for name, other in self.memories.items() if other is signal]
        # Only the iterate's ring is extended in place, and only if no agent can sleep on it.
        can_share = remembered == ["z"] and memory.signal.name != "z"
        is_taken = remembered and (not can_share or tape.setting.may_sleep)
        # A part that the start fills and the vector lacks would stay in the ring.
        is_stale = bool(memory.started - {segment.name for segment in vector.present})
        if signal.is_kept or is_taken or is_stale:
            signal = tape.evaluate(vector.terms, Signal(vector.segments), whole=is_stale)
        memory.signal.delays, signal.is_kept = signal, True
        return Vector.of(tape, signal).only(vector.players)

    def previous(self, name: str, vector: Vector, start: Vector | float | None = None) -> Vector:
        """The vector as it was in the last step. In the first step: `start`, or as it is now."""
        if start is None and len(vector.terms) == 1:
            ((term, weights),) = vector.terms.items()
            if set(weights) != {1} and not term.times_step_size:  # saves writing a scaled copy
                return self.previous(name, Vector.of(self._tape, term.signal)).weighted(weights)
        memory = self.memory(name, vector if start is None else start)
        self.keep(memory, vector)
        return memory.only(vector.players)

    def parameter(self, name: str, default: float) -> Vector:
        """A common scalar in the run's state, which only its driver changes, between two steps."""
        signal = Signal(SCALAR, is_common=True, constant=float(default))
        return Vector.of(self._tape, self._register(name, signal))

    def report(self, memory: Memory) -> None:
        """The monitor and the result see this memory in place of the iterate's point.

        It holds points, such as a running average of `s.point(z)`, and starts as the first one.
        """
        if not isinstance(memory, Memory) or memory.segments != self._tape.segments:
            raise InputError("s.report needs what s.memory gave, for a vector like the iterate")
        self.reported = memory.signal.name

    def _register(self, name: str, signal: Signal) -> Signal:
        self._refuse_in_a_body()
        taken = sum(known.split("#")[0] == name for known in self.memories)
        signal.name = f"{name}#{taken + 1}" if taken else name
        self.memories[signal.name] = signal
        return signal

    def _refuse_in_a_body(self) -> None:
        if self._tape.enclosing:
            raise InputError(
                "a memory is read and kept in every step, so do that outside s.when and s.repeat"
            )
