"""The iterate's named parts. x and y are the usual two."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from dolmpi.engine.jit import compiled
from dolmpi.engine.jit.calls import Op

LONGEST_STRETCH = 4096  # steps that run without a return to Python


class StepSizeOf(NamedTuple):
    """Where a kernel finds one segment's step size, times a factor."""

    table: np.ndarray  # step i's sizes are in row i % LONGEST_STRETCH
    clock: np.ndarray
    segment: int
    factor: float


@compiled
def present_step_size(step: StepSizeOf) -> float:
    return step.factor * step.table[step.clock[0] % LONGEST_STRETCH, step.segment]


class Proximal(Protocol):
    """A constraint set or a proximal term."""

    @property
    def in_log_space(self) -> bool:
        """Whether iterates are the logarithms of points."""

    def prox(
        self, source: np.ndarray, out: np.ndarray, columns: range, step: StepSizeOf
    ) -> list[Op]: ...

    def on_tensors(self, like: Any, step: StepSizeOf) -> Callable[[Any], Any] | None:
        """The same map for such rows on their device, if it has that form."""


class Segment(NamedTuple):
    """Shared segments come before private ones, so that a message is the start of a row."""

    name: str
    columns: range
    shape: tuple[int, ...]
    sign: int = 1  # the field is this times the gradient: 1 minimises, and -1 maximises
    prox: Proximal | None = None
    private: bool = False  # each agent has its own, and never sends it
    step: float = 1.0  # a factor on the player's step size
    tensors: tuple[tuple[int, ...], ...] = ()  # the shapes of those that lie in it, if it has many

    @property
    def in_log_space(self) -> bool:
        return bool(self.prox and self.prox.in_log_space)

    @property
    def player(self) -> str:
        return "x" if self.sign > 0 else "y"

    @property
    def part(self) -> slice:
        return slice(self.columns.start, self.columns.stop)


Segments = tuple[Segment, ...]


def unnamed(width: int) -> Segments:
    """The one segment of a value that has a width of its own, such as a scalar."""
    return (Segment("value", range(width), (width,)),)


def span(segments: Iterable[Segment]) -> range:
    """The columns from the first of the segments to the last."""
    edges = [edge for each in segments for edge in (each.columns.start, each.columns.stop)]
    return range(min(edges, default=0), max(edges, default=0))


def by_segment(step_sizes: np.ndarray, segments: Sequence[Segment]) -> np.ndarray:
    """A column of step sizes for each segment, from rows (mu_x, mu_y)."""
    sides = [int(each.sign < 0) for each in segments]
    return step_sizes[:, sides] * np.array([each.step for each in segments])


def parts_within(segments: Segments, tile: range) -> Iterator[tuple[int, slice]]:
    """The number of each segment that meets the tile, and its columns there."""
    for at, segment in enumerate(segments):
        first, stop = max(segment.columns.start, tile.start), min(segment.columns.stop, tile.stop)
        if first < stop:
            yield at, slice(first - tile.start, stop - tile.start)
