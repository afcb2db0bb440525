"""The vectors that algorithms compute with: sums of buffers that are evaluated only when needed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

Players = Literal["x", "y", "xy"]
PLAYERS: tuple[Players, Players] = "x", "y"


class Signal:
    """A buffer, one row an agent, that is written once a step. One that `delays` another is the
    other's value a step earlier; the two then share a ring of buffers, and nothing is copied."""

    def __init__(self) -> None:
        self.ring: list[np.ndarray] = []
        self.delays: Signal | None = None
        self.is_kept = False

    def origin(self) -> tuple[Signal, int]:
        """The signal that is really written, and how many steps this one lags behind it."""
        if self.delays is None:
            return self, 0
        signal, lag = self.delays.origin()
        return signal, lag + 1

    def at(self, step: int) -> np.ndarray:
        signal, lag = self.origin()
        return signal.ring[(step - lag) % len(signal.ring)]


class Term(NamedTuple):
    signal: Signal
    times_step_size: bool


class Vector:
    """One point or direction (x, y) for each agent. Supports +, -, and * and / by a number."""

    __array_ufunc__ = None  # so that a numpy scalar defers to __rmul__

    def __init__(self, terms: dict[Term, tuple[float, float]]) -> None:
        self.terms = {term: weights for term, weights in terms.items() if any(weights)}

    @classmethod
    def of(cls, signal: Signal) -> Vector:
        return cls({Term(signal, False): (1.0, 1.0)})

    @property
    def x(self) -> Vector:
        """The minimising player's part, with zero for y."""
        return self.only("x")

    @property
    def y(self) -> Vector:
        """The maximising player's part, with zero for x."""
        return self.only("y")

    @property
    def players(self) -> Players:
        """Whose parts can be other than zero."""
        has_x, has_y = (any(pair[side] for pair in self.terms.values()) for side in (0, 1))
        return "xy" if has_x == has_y else "x" if has_x else "y"

    @property
    def signals(self) -> list[Signal]:
        return [term.signal for term in self.terms]

    def only(self, players: Players) -> Vector:
        return self.scaled("x" in players, "y" in players)

    def scaled(self, for_x: float, for_y: float) -> Vector:
        """Each player's part times its own number."""
        return Vector({term: (x * for_x, y * for_y) for term, (x, y) in self.terms.items()})

    def __add__(self, other: Vector) -> Vector:
        if not isinstance(other, Vector):
            return NotImplemented
        terms = dict(self.terms)
        for term, (x, y) in other.terms.items():
            own_x, own_y = terms.get(term, (0.0, 0.0))
            terms[term] = own_x + x, own_y + y
        return Vector(terms)

    def __mul__(self, number: float) -> Vector:
        if isinstance(number, StepSize):
            return NotImplemented
        return self.scaled(float(number), float(number))

    __rmul__ = __mul__

    def __truediv__(self, number: float) -> Vector:
        return self * (1 / number)

    def __neg__(self) -> Vector:
        return self * -1

    def __sub__(self, other: Vector) -> Vector:
        return self + -other


class StepSize:
    """This step's mu_x for x and mu_y for y, after the schedule."""

    def __init__(self, evaluate: Callable[[Vector], Signal], factor: float = 1.0) -> None:
        self._evaluate, self.factor = evaluate, factor

    def __mul__(self, other: Vector | float) -> Vector:
        if not isinstance(other, Vector):
            return StepSize(self._evaluate, self.factor * other)  # type: ignore[return-value]
        if any(term.times_step_size for term in other.terms):
            other = Vector.of(self._evaluate(other)).only(other.players)
        terms = {Term(term.signal, True): weights for term, weights in other.terms.items()}
        return Vector(terms) * self.factor

    __rmul__ = __mul__

    def __truediv__(self, number: float) -> StepSize:
        return StepSize(self._evaluate, self.factor / number)

    def __neg__(self) -> StepSize:
        return self / -1
