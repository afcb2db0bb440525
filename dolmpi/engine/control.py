"""The part of `Step` that skips work, or repeats it."""

from collections.abc import Callable
from typing import Any

from dolmpi.engine import operations as ops
from dolmpi.engine.signal import Signal
from dolmpi.engine.tape import SCALAR, Tape
from dolmpi.engine.vector import Vector, entrywise
from dolmpi.errors import InputError

Value = Vector | float


class Control:
    _tape: Tape
    _condition: Signal | None = None  # 1 for the agents that take the branches that are open

    def where(self, condition: Vector, then: Value, otherwise: Value) -> Vector:
        """`then` where the condition is not zero, and else `otherwise`. Both are computed."""
        chosen = entrywise(self._tape, "where", condition, then, otherwise)
        both = Vector.of(self._tape, then), Vector.of(self._tape, otherwise)
        if all(vector.segments == chosen.segments for vector in both):
            return chosen.only({each.name for vector in both for each in vector.present})
        return chosen

    def when(
        self,
        condition: Vector,
        then: Callable[[], Value] | Value,
        otherwise: Callable[[], Value] | Value,
    ) -> Vector:
        """`then()` for the agents whose scalar condition is not zero, and `otherwise()` for the
        rest. An agent does, and pays for, only the work of its own branch."""
        outer, results = self._condition, []
        holds = self.where(self._scalar(condition, "s.when's condition"), 1, 0)
        for taken, branch in ((holds, then), (1 - holds, otherwise)):
            if not callable(branch):
                results.append(branch)
                continue
            self._condition = (taken * self._of(outer) if outer else taken).evaluated()
            with self._tape.inside(ops.Branch((), (self._condition,))):
                result = self._of(branch())
                results.append(self._of(result.evaluated()).only(result.players))
        self._condition = outer
        return self.where(holds, *results)

    def repeat(self, count: Value, body: Callable[..., Any], *carried: Value) -> Any:
        """Replace the carried vectors by `body(*carried)`, `count` times, and return them.

        The count is a number or a common scalar. Each time has its own samples, random numbers,
        link failures and turn of the network's schedule.
        """
        tape, times = self._tape, self._scalar(count, "s.repeat's count").evaluated()
        if not times.is_common:
            raise InputError(
                "s.repeat's count must be the same for all agents: a number, or made of "
                "s.parameter, s.number, s.random(common=True) and results of s.reduce"
            )
        starts = [self._of(value) for value in carried]
        held = [tape.evaluate(each.terms, Signal(each.segments), whole=True) for each in starts]
        with tape.inside(ops.Repeat((), (times,))):
            returned = body(*map(self._of, held))
            values = list(map(self._of, returned if isinstance(returned, tuple) else [returned]))
            if [value.segments for value in values] != [signal.segments for signal in held]:
                raise InputError("s.repeat's body must return a vector like each that it takes")
            # All are computed before any is replaced, as each may read the others.
            news = [tape.evaluate(value.terms, Signal(value.segments)) for value in values]
            for new, signal in zip(news, held, strict=True):
                tape.evaluate(self._of(new).terms, signal)
        results = tuple(
            self._of(signal).only({each.name for each in start.present + value.present})
            for signal, start, value in zip(held, starts, values, strict=True)
        )
        return results[0] if len(results) == 1 else results

    def _of(self, value: Signal | Value) -> Vector:
        return Vector.of(self._tape, value)

    def _scalar(self, value: Value, what: str) -> Vector:
        if (scalar := self._of(value)).segments != SCALAR:
            raise InputError(f"{what} must be a scalar, such as s.dot(v, v) or s.random()")
        return scalar
