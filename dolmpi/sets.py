"""Constraint sets. A player with none is free; an algorithm projects after it combines."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from dolmpi.engine.jit import compiled
from dolmpi.engine.jit.calls import Call, Op
from dolmpi.engine.norms import squared_norm
from dolmpi.errors import InputError, unknown
from dolmpi.options import Options, option


@dataclass(frozen=True)
class ConstraintSet(Options):
    kind: ClassVar[str]

    @property
    def in_log_space(self) -> bool:
        return False

    def projection(self, source: np.ndarray, out: np.ndarray, columns: range) -> Op:
        """The op that brings those columns of each row of iterates back into the set."""
        kernel, *constants = self._kernel(len(columns))
        return Call(kernel, source, out, columns.start, columns.stop, *constants)

    def nearest(self, rows: np.ndarray) -> np.ndarray:
        """The Euclidean projection of each row."""
        source = np.array(rows, order="C")
        out = np.empty_like(source)
        self.projection(source, out, range(source.shape[1]))()
        return out

    def start(self, rows: np.ndarray) -> np.ndarray:
        """The points in the set at which agents that were given `rows` start."""
        return self.nearest(rows)

    def to_table(self) -> dict[str, Any]:
        return {"kind": self.kind, **super().to_table()}

    def _kernel(self, size: int) -> tuple[Any, ...]:
        raise NotImplementedError


@dataclass(frozen=True)
class Box(ConstraintSet):
    """lower <= v <= upper. Each bound is a number, an array, or None for no bound."""

    kind = "box"
    lower: Any = option(None, "the least value of each entry")
    upper: Any = option(None, "the greatest value of each entry")

    def _kernel(self, size: int) -> tuple[Any, ...]:
        try:
            lower, upper = (
                np.full(size, np.ravel(absent if bound is None else bound), float)
                for bound, absent in ((self.lower, -np.inf), (self.upper, np.inf))
            )
        except (TypeError, ValueError):
            raise InputError(f"each bound of the box must be one number or {size}") from None
        if not (lower <= upper).all():
            raise InputError("the box is empty: a lower bound is not at or below its upper bound")
        return _clip, lower, upper


@dataclass(frozen=True)
class Ball(ConstraintSet):
    """|v| <= radius, in the Euclidean norm."""

    kind = "ball"
    radius: float = option(1.0, "the ball's radius", above=0)

    def _kernel(self, size: int) -> tuple[Any, ...]:
        return _shrink, self.radius


@dataclass(frozen=True)
class Simplex(ConstraintSet):
    """Probability vectors. Entropic steps adapt and combine logarithms, so they multiply weights
    and pool them by a geometric mean; otherwise steps are Euclidean and are projected."""

    kind = "simplex"
    entropic: bool = option(True, "multiplicative steps in place of projected ones")

    @property
    def in_log_space(self) -> bool:
        return self.entropic

    def nearest(self, rows: np.ndarray) -> np.ndarray:
        return Simplex(entropic=False).nearest(rows) if self.entropic else super().nearest(rows)

    def start(self, rows: np.ndarray) -> np.ndarray:
        if not self.entropic:
            return self.nearest(rows)
        if not (rows > 0).all():
            raise InputError(
                "a start on an entropic simplex must be positive in every entry, "
                "because a weight of zero never grows"
            )
        return rows / rows.sum(axis=1, keepdims=True)

    def _kernel(self, size: int) -> tuple[Any, ...]:
        return (_normalise_logarithms if self.entropic else _onto_simplex,)


def as_set(value: Any, key: str) -> ConstraintSet | None:
    """The set that a spec gives by name, or as a table with a `kind`."""
    if value is None or isinstance(value, ConstraintSet):
        return value
    table = dict(value) if isinstance(value, Mapping) else {"kind": value}
    kinds = {cls.kind: cls for cls in (Box, Ball, Simplex)}
    kind = str(table.pop("kind", "")).lower()
    if kind == "free" and not table:
        return None
    if kind not in kinds:
        raise unknown(f"kind of {key}", kind, ["free", *kinds])
    return kinds[kind].from_table(table, key)


@compiled
def _clip(
    source: np.ndarray, out: np.ndarray, first: int, stop: int, lower: np.ndarray, upper: np.ndarray
) -> None:
    for row in range(len(out)):
        given, nearest = source[row, first:stop], out[row, first:stop]
        for at in range(len(given)):
            nearest[at] = np.minimum(np.maximum(given[at], lower[at]), upper[at])


@compiled
def _shrink(source: np.ndarray, out: np.ndarray, first: int, stop: int, radius: float) -> None:
    for row in range(len(out)):
        given, nearest = source[row, first:stop], out[row, first:stop]
        factor = radius / max(math.sqrt(squared_norm(given)), radius)
        for at in range(len(given)):
            nearest[at] = factor * given[at]


@compiled(fastmath={"reassoc"})
def _onto_simplex(source: np.ndarray, out: np.ndarray, first: int, stop: int) -> None:
    """Michelot's method: raise the level until the entries above it exceed it by 1 in all."""
    for row in range(len(out)):
        given, nearest = source[row, first:stop], out[row, first:stop]
        level, above = -np.inf, len(given) + 1
        while True:
            total, count = 0.0, 0
            for at in range(len(given)):
                total += given[at] if given[at] > level else 0.0
                count += given[at] > level
            if count >= above or count == 0:
                break
            level, above = (total - 1) / count, count
        for at in range(len(given)):
            nearest[at] = np.maximum(given[at] - level, 0.0)


@compiled
def _normalise_logarithms(source: np.ndarray, out: np.ndarray, first: int, stop: int) -> None:
    for row in range(len(out)):
        given, normalised = source[row, first:stop], out[row, first:stop]
        top, total = -np.inf, 0.0
        for value in given:
            top = max(top, value)
        for value in given:
            total += math.exp(value - top)
        shift = math.log(total)
        for at in range(len(given)):
            normalised[at] = given[at] - top - shift
