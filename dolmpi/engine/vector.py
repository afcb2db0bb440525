"""The values that algorithms compute with: sums of signals, evaluated only when that is needed."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from numbers import Real
from typing import Literal, NoReturn

from dolmpi.engine import operations as ops
from dolmpi.engine.segments import Segments
from dolmpi.engine.signal import Signal, Term, Terms
from dolmpi.engine.tape import SCALAR, Tape, present, whole
from dolmpi.errors import InputError, unknown

Players = Literal["x", "y", "xy"]


class Vector:
    """One row of numbers for each agent, inside an algorithm's `step`.

    It is as wide as the iterate, or has a width of its own; one of width 1 is a scalar. Vectors of
    one width add and subtract. `*`, `/` and the comparisons `<`, `<=`, `>` and `>=` work entry by
    entry, also with a scalar or a number, and a comparison gives 1 or 0.

    Examples:
        >>> class Normalised(dm.Algorithm):
        ...     def step(self, s, z):
        ...         field = s.field(z)
        ...         return self.descend(s, z, field / s.sqrt(s.dot(field, field) + 1e-12))
        >>> "sqrt" in Normalised().describe()
        True
    """

    __array_ufunc__ = None  # so that a numpy scalar defers to __rmul__

    def __init__(self, tape: Tape, segments: Segments, terms: Terms) -> None:
        self.tape, self.segments = tape, segments
        self.terms = {term: weights for term, weights in terms.items() if any(weights)}

    @classmethod
    def of(cls, tape: Tape, value: Signal | Vector | float) -> Vector:
        """A signal's value, or a number as a scalar."""
        if isinstance(value, Signal):
            return Vector(tape, value.segments, whole(value))
        return value if isinstance(value, Vector) else cls.of(tape, tape.one) * float(value)

    @property
    def x(self) -> Vector:
        """The minimising player's part, with zero for the rest."""
        return self.scaled(1, 0)

    @property
    def y(self) -> Vector:
        """The maximising player's part, with zero for the rest."""
        return self.scaled(0, 1)

    def __getitem__(self, name: str) -> Vector:
        """The part of the variable of that name, with zero for the rest."""
        if not isinstance(name, str):
            raise TypeError("a vector's parts go by their variables' names")
        if name not in (names := [segment.name for segment in self.segments]):
            raise unknown("variable", name, names)
        return self.only({name})

    @property
    def width(self) -> int:
        return self.segments[-1].columns.stop

    @property
    def present(self) -> Segments:
        """The segments that can be other than zero."""
        return present(self.terms, self.segments)

    @property
    def players(self) -> frozenset[str]:
        """The names of those segments, for `only`; of all, if there is none."""
        return frozenset(segment.name for segment in self.present or self.segments)

    def evaluated(self) -> Signal:
        return self.tape.signal(self.terms, self.segments)

    def only(self, parts: Players | Collection[str]) -> Vector:
        """With zero but for these players, or for the variables of these names."""
        if isinstance(parts, str):
            return self.scaled("x" in parts, "y" in parts)
        return self.weighted(segment.name in parts for segment in self.segments)

    def scaled(self, for_x: float, for_y: float) -> Vector:
        """Each player's part times its own number."""
        return self.weighted(for_x if segment.sign > 0 else for_y for segment in self.segments)

    def weighted(self, by_segment: Iterable[float]) -> Vector:
        factors = list(by_segment)
        terms = {
            term: tuple(weight * factor for weight, factor in zip(weights, factors, strict=True))
            for term, weights in self.terms.items()
        }
        return Vector(self.tape, self.segments, terms)

    def __add__(self, other: Vector | float) -> Vector:
        if isinstance(other, Real) and self.segments == SCALAR:
            other = Vector.of(self.tape, other)
        if not isinstance(other, Vector):
            return NotImplemented
        if other.segments != self.segments:
            raise InputError("a sum's vectors must both be like the iterate, or of one own width")
        terms, zeros = dict(self.terms), (0.0,) * len(self.segments)
        for term, weights in other.terms.items():
            terms[term] = tuple(map(sum, zip(terms.get(term, zeros), weights, strict=True)))
        return Vector(self.tape, self.segments, terms)

    __radd__ = __add__

    def __neg__(self) -> Vector:
        return self * -1

    def __sub__(self, other: Vector | float) -> Vector:
        return self + -other

    def __rsub__(self, number: float) -> Vector:
        return -self + number

    def __mul__(self, other: Vector | float) -> Vector:
        if isinstance(other, StepSize):
            return NotImplemented
        if not isinstance(other, Vector):
            return self.scaled(float(other), float(other))
        product = entrywise(self.tape, "multiply", self, other)
        for factor in (self, other):
            if factor.segments == product.segments:
                product = product.only(factor.players)
        return product

    __rmul__ = __mul__

    def __truediv__(self, other: Vector | float) -> Vector:
        if not isinstance(other, Vector):
            return self * (1 / other)
        quotient = entrywise(self.tape, "divide", self, other)
        return quotient.only(self.players) if quotient.segments == self.segments else quotient

    def __rtruediv__(self, number: float) -> Vector:
        return entrywise(self.tape, "divide", number, self)

    def __lt__(self, other: Vector | float) -> Vector:
        return entrywise(self.tape, "less", self, other)

    def __le__(self, other: Vector | float) -> Vector:
        return entrywise(self.tape, "less_equal", self, other)

    def __gt__(self, other: Vector | float) -> Vector:
        return entrywise(self.tape, "less", other, self)

    def __ge__(self, other: Vector | float) -> Vector:
        return entrywise(self.tape, "less_equal", other, self)

    def __bool__(self) -> NoReturn:
        raise InputError(
            "step runs once, before any vector has a value, so it cannot test one with if, "
            "while, and, or, min or max; use s.when, s.where, s.minimum or s.maximum"
        )

    def __eq__(self, other: object) -> NoReturn:
        raise InputError("in step, compare vectors with <, <=, > or >=, and branch with s.when")

    __hash__ = object.__hash__


def entrywise(tape: Tape, function: str, *operands: Vector | float) -> Vector:
    vectors = [Vector.of(tape, operand) for operand in operands]
    wide = [vector.segments for vector in vectors if vector.segments != SCALAR] or [SCALAR]
    if any(segments != wide[0] for segments in wide):
        raise InputError(f"{function} needs vectors of one width, or scalars")
    signals = tuple(vector.evaluated() for vector in vectors)
    return Vector.of(tape, tape.computed(ops.Entrywise, wide[0], signals, function))


class StepSize:
    """This step's size for each of the iterate's segments, after the schedule."""

    def __init__(self, factor: float = 1.0) -> None:
        self.factor = factor

    def __mul__(self, other: Vector | float) -> Vector:
        if not isinstance(other, Vector):
            return StepSize(self.factor * other)  # type: ignore[return-value]
        if other.segments != other.tape.segments:
            raise InputError(
                "s.mu scales a vector like the iterate: write s.mu * (scalar * vector)"
            )
        if any(term.times_step_size for term in other.terms):
            other = Vector.of(other.tape, other.evaluated()).only(other.players)
        terms = {Term(term.signal, True): weights for term, weights in other.terms.items()}
        return Vector(other.tape, other.segments, terms) * self.factor

    __rmul__ = __mul__

    def __truediv__(self, number: float) -> StepSize:
        return StepSize(self.factor / number)

    def __neg__(self) -> StepSize:
        return self / -1
