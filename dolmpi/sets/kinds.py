"""The sets and penalties that a variable can have."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any, ClassVar

import numpy as np

from dolmpi.engine.jit.calls import Call, Op
from dolmpi.engine.machine import new_clock
from dolmpi.engine.segments import StepSizeOf, present_step_size
from dolmpi.errors import InputError, unknown
from dolmpi.options import Options, option
from dolmpi.sets import projections, tensor_maps


@dataclass(frozen=True)
class ConstraintSet(Options):
    """A set, or a convex penalty that is known by its proximal map."""

    kind: ClassVar[str]

    @property
    def in_log_space(self) -> bool:
        return False

    def prox(
        self, source: np.ndarray, out: np.ndarray, columns: range, step: StepSizeOf
    ) -> list[Op]:
        """The ops that map those columns of each row of iterates."""
        kernel, *constants = self._kernel(len(columns), step)
        return [Call(kernel, source, out, columns.start, columns.stop, *constants)]

    def on_tensors(self, like: Any, step: StepSizeOf) -> tensor_maps.Map | None:
        """The same map for such rows on their device, if it has that form."""
        if type(self).prox is not ConstraintSet.prox:
            return None
        kernel, *constants = self._kernel(like.shape[1], step)
        return getattr(tensor_maps, kernel.__name__)(like, *constants)

    def nearest(self, rows: np.ndarray, step: float = 1.0) -> np.ndarray:
        """The Euclidean proximal map of each row at that step size: for a set, the projection."""
        source = np.array(rows, order="C")
        out, size = np.empty_like(source), StepSizeOf(np.ones((1, 1)), new_clock(), 0, float(step))
        for op in self.prox(source, out, range(source.shape[1]), size):
            op()
        return out

    def start(self, rows: np.ndarray) -> np.ndarray:
        """The points in the set at which agents that were given `rows` start."""
        return self.nearest(rows, step=0)

    def shaped(self, shape: tuple[int, ...]) -> "ConstraintSet":
        """For a variable of that shape."""
        return self

    def to_table(self) -> dict[str, Any]:
        return {"kind": self.kind, **super().to_table()}

    def _kernel(self, size: int, step: StepSizeOf) -> tuple[Any, ...]:
        raise NotImplementedError


@dataclass(frozen=True)
class Box(ConstraintSet):
    """lower <= v <= upper.

    Args:
        lower, upper: a number, an array, or None for no bound.

    Examples:
        >>> dm.Box(0, 1).nearest(np.array([[-1.0, 0.5]]))
        array([[0. , 0.5]])
    """

    kind = "box"
    lower: Any = option(None, "the least value of each entry")
    upper: Any = option(None, "the greatest value of each entry")

    def _kernel(self, size: int, step: StepSizeOf) -> tuple[Any, ...]:
        lower, upper = (
            _by_entry(absent if bound is None else bound, size, "each bound of the box")
            for bound, absent in ((self.lower, -np.inf), (self.upper, np.inf))
        )
        if not (lower <= upper).all():
            raise InputError("the box is empty: a lower bound is not at or below its upper bound")
        return projections.clip, lower, upper


@dataclass(frozen=True)
class Ball(ConstraintSet):
    """|v| <= radius, in the Euclidean norm.

    Args:
        radius: above zero.

    Examples:
        >>> dm.Ball(1).nearest(np.array([[3.0, 4.0]]))
        array([[0.6, 0.8]])
    """

    kind = "ball"
    radius: float = option(1.0, "the ball's radius", above=0)

    def _kernel(self, size: int, step: StepSizeOf) -> tuple[Any, ...]:
        return projections.onto_ball, self.radius


@dataclass(frozen=True)
class Simplex(ConstraintSet):
    """Probability vectors: one, or several side by side.

    Args:
        entropic: steps adapt and combine logarithms, so they multiply weights and pool them by a
            geometric mean. Otherwise steps are Euclidean, and are projected.
        sizes: for a product of simplices, the entries of each. One number is the size of all.

    Examples:
        >>> dm.Simplex(sizes=(2, 3)).start(np.ones((1, 5))).round(2)
        array([[0.5 , 0.5 , 0.33, 0.33, 0.33]])
    """

    kind = "simplex"
    entropic: bool = option(True, "multiplicative steps in place of projected ones")
    sizes: tuple[int, ...] | None = option(None, "of the simplices, if there are several")

    @property
    def in_log_space(self) -> bool:
        return self.entropic

    def prox(
        self, source: np.ndarray, out: np.ndarray, columns: range, step: StepSizeOf
    ) -> list[Op]:
        kernel = projections.normalise_logarithms if self.entropic else projections.onto_simplices
        return [Call(kernel, source, out, columns.start + self._edges(len(columns)))]

    def on_tensors(self, like: Any, step: StepSizeOf) -> tensor_maps.Map:
        make = tensor_maps.normalise_logarithms if self.entropic else tensor_maps.onto_simplices
        return make(like, self._edges(like.shape[1]))

    def nearest(self, rows: np.ndarray, step: float = 1.0) -> np.ndarray:
        return ConstraintSet.nearest(replace(self, entropic=False), rows)

    def start(self, rows: np.ndarray) -> np.ndarray:
        if not self.entropic:
            return self.nearest(rows)
        if not (rows > 0).all():
            raise InputError(
                "a start on an entropic simplex must be positive in every entry, "
                "because a weight of zero never grows"
            )
        parts = (rows[:, first:stop] for first, stop in pairwise(self._edges(rows.shape[1])))
        return np.hstack([part / part.sum(axis=1, keepdims=True) for part in parts])

    def _edges(self, size: int) -> np.ndarray:
        sizes = self.sizes or (size,)
        sizes *= size // sizes[0] if len(sizes) == 1 and sizes[0] > 0 else 1
        if sum(sizes) != size or min(sizes) < 1:
            raise InputError(f"the simplices' sizes must be positive, and add up to {size:,}")
        return np.array([0, *accumulate(sizes)])


@dataclass(frozen=True)
class L1(ConstraintSet):
    """The penalty weight |v|_1, which gives exact zeros. A maximiser has it taken off its gain.

    Args:
        weight: a number, or one for each entry.

    Examples:
        >>> dm.L1(0.5).nearest(np.array([[2.0, 0.3]]))
        array([[1.5, 0. ]])
    """

    kind = "l1"
    weight: Any = option(1.0, "of the penalty")

    def _kernel(self, size: int, step: StepSizeOf) -> tuple[Any, ...]:
        weights = _by_entry(self.weight, size, "the L1 weight")
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise InputError("the L1 weight must be finite, and not negative")
        return projections.soft_threshold, weights, step


@dataclass(frozen=True)
class Prox(ConstraintSet):
    """Your own closed convex set, or convex penalty g.

    Args:
        function: `function(v, step)` gives the u that minimises step g(u) + |u - v|^2 / 2, in v's
            shape. For a set that is the projection of v, whatever the step.
        shape: of v; dolmpi fills it in from the variable.

    Examples:
        >>> dm.Prox(lambda v, step: v - v.mean()).nearest(np.array([[1.0, 3.0]]))
        array([[-1.,  1.]])
    """

    kind = "prox"
    function: Callable[[np.ndarray, float], Any]
    shape: Any = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError("Prox needs a function of a point and a step size")

    def shaped(self, shape: tuple[int, ...]) -> ConstraintSet:
        return replace(self, shape=shape)

    def prox(
        self, source: np.ndarray, out: np.ndarray, columns: range, step: StepSizeOf
    ) -> list[Op]:
        part = slice(columns.start, columns.stop)
        shape = (len(columns),) if self.shape is None else self.shape

        def op() -> None:
            size = float(present_step_size(step))
            for given, mapped in zip(source[:, part], out[:, part], strict=True):
                value = self.function(given.reshape(shape).copy(), size)
                if value is None or np.shape(value) != shape:
                    found = "None" if value is None else f"shape {np.shape(value)}"
                    raise InputError(f"Prox's function returned {found}, for one of shape {shape}")
                mapped[:] = np.ravel(value)

        return [op]

    def to_table(self) -> dict[str, Any]:
        return {"kind": self.kind}


@dataclass(frozen=True)
class PerAgent(ConstraintSet):
    """A private variable's sets, one for each hosted agent. Rows are those agents'."""

    kind = "per-agent"
    sets: Any

    def shaped(self, shape: tuple[int, ...]) -> ConstraintSet:
        return PerAgent([(own or Box()).shaped(shape) for own in self.sets])

    def prox(
        self, source: np.ndarray, out: np.ndarray, columns: range, step: StepSizeOf
    ) -> list[Op]:
        rows = zip(self.sets, source[:, None], out[:, None], strict=True)
        return [op for own, given, mapped in rows for op in own.prox(given, mapped, columns, step)]

    def to_table(self) -> dict[str, Any]:
        return {"kind": self.kind}


def _by_entry(value: Any, size: int, what: str) -> np.ndarray:
    try:
        return np.full(size, np.ravel(value), float)
    except (TypeError, ValueError):
        raise InputError(f"{what} must be one number or {size}") from None


def as_set(value: Any, key: str) -> ConstraintSet | None:
    """The set that a spec gives by name, or as a table with a `kind`."""
    if value is None or isinstance(value, ConstraintSet):
        return value
    if callable(value):
        raise InputError(f"{key} cannot be a bare function; pass dolmpi.Prox(lambda v, step: ...)")
    table = dict(value) if isinstance(value, Mapping) else {"kind": value}
    kinds = {cls.kind: cls for cls in (Box, Ball, Simplex, L1)}
    kind = str(table.pop("kind", "")).lower()
    if kind == "free" and not table:
        return None
    if kind not in kinds:
        raise unknown(f"kind of {key}", kind, ["free", *kinds])
    return kinds[kind].from_table(table, key)
