"""A problem's unknowns, and their places in an agent's row of numbers."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from dolmpi.engine.segments import Segment, Segments
from dolmpi.options import Options, option
from dolmpi.sets import as_set


@dataclass(frozen=True, eq=False)
class Variable(Options):
    """One named unknown of a `Custom` problem.

    Args:
        start: a number or an array, which also gives the variable its shape.
        set: a `Box`, `Ball`, `Simplex`, `L1` or `Prox`; by default it is free.
        maximise: whether its steps go up its gradient, at `mu_y`; else down, at `mu_x`.
        private: each agent has its own, which is never sent.
        step: a factor on a step size that you give.

    Examples:
        >>> price = dm.Variable(0.0, maximise=True)
        >>> output = dm.Variable([0.0, 0.0], "simplex", private=True)
    """

    start: Any
    set: Any = None
    _: KW_ONLY
    maximise: bool = False
    private: bool = False
    step: float = option(1.0, above=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "set", as_set(self.set, "set"))


def as_segments(
    variables: Mapping[str, Variable], shapes: Mapping[str, tuple[int, ...]]
) -> Segments:
    """The shared variables first, and of those the minimisers'."""
    segments, first = [], 0
    for name in sorted(
        variables, key=lambda name: (variables[name].private, variables[name].maximise)
    ):
        own, shape = variables[name], shapes[name]
        columns, sign = range(first, first + math.prod(shape)), -1 if own.maximise else 1
        prox = own.set and own.set.shaped(shape)
        segments.append(Segment(name, columns, shape, sign, prox, own.private, own.step))
        first = columns.stop
    return tuple(segments)
