"""The list of operations while it is being recorded."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from dolmpi.engine import operations as ops
from dolmpi.engine.segments import Segments, span, unnamed
from dolmpi.engine.signal import Signal, Term, Terms

SCALAR = unnamed(1)


class Exchanging(NamedTuple):
    """When the network exchanges, and how."""

    local_steps: int = 1
    uses_channels: bool = False
    reaches_all: bool = False
    delay: int = 0
    damping: float = 1.0
    merged: int = 0  # how many of a step's exchanges make one message; at first 1 stands for all
    is_lossy: bool = False  # whether the combiner compresses plain exchanges by itself


class Setting(NamedTuple):
    """All that a step may know, as it is recorded, of the problem and the network."""

    segments: Segments
    noisy: bool = True
    affine: bool = False
    joint: bool = False  # whether a call gives every player's gradient, wanted or not
    gossip_rounds: int = 1
    may_sleep: bool = False
    is_complete: bool = False  # whether every combination gives all agents the centroid
    exchanging: Exchanging = Exchanging()
    momentum: tuple[float, float] = (0.0, 0.0)  # that each player's optimizers leave to the step


class Tape:
    def __init__(self, setting: Setting) -> None:
        self.setting, self.segments = setting, setting.segments
        self.operations: list[ops.Operation] = []
        self.enclosing: list[ops.Branch] = []  # the branches and loops that are open
        self.one = Signal(SCALAR, "1", is_common=True, constant=1.0)
        self._known: dict[Any, Signal] = {}  # what is computed already

    def add(self, operation: ops.Operation) -> None:
        (self.enclosing[-1].body if self.enclosing else self.operations).append(operation)

    def computed(
        self,
        kind: type[ops.Operation],
        segments: Segments,
        inputs: tuple[Signal, ...],
        *details: Any,
    ) -> Signal:
        """The output of a new operation that gives alike agents alike results."""
        out = Signal(segments, is_common=all(signal.is_common for signal in inputs))
        self.add(kind((out,), inputs, *details))
        return out

    @contextmanager
    def inside(self, branch: ops.Branch) -> Iterator[None]:
        """Record into its body. What that computes may be skipped, so nothing later reuses it."""
        self.add(branch)
        self.enclosing.append(branch)
        known = dict(self._known)
        yield
        self.enclosing.pop()
        self._known = known

    def signal(self, terms: Terms, segments: Segments) -> Signal:
        """A signal that holds the sum, evaluating it if none does yet."""
        if len(terms) == 1:
            ((term, weights),) = terms.items()
            if set(weights) == {1} and not term.times_step_size:
                return term.signal
        key = len(segments), segments[-1].columns, *terms.items()
        if key not in self._known:
            is_common = all(term.signal.is_common for term in terms)
            self._known[key] = self.evaluate(terms, Signal(segments, is_common=is_common))
        return self._known[key]

    def evaluate(
        self, terms: Terms, out: Signal, *, whole: bool = False, first_step_only: bool = False
    ) -> Signal:
        """Write the sum into `out`. Buffers start as zeros, so unless it is `whole` that leaves
        out the columns before and after those of its terms."""
        columns = range(out.width) if whole else span(present(terms, out.segments))
        if columns:
            self.add(ops.Sum((out,), inputs(terms), terms, first_step_only, columns=columns))
        return out

    def points(self, iterates: Signal) -> Signal:
        """The iterates as the problem sees them."""
        if not any(segment.in_log_space for segment in self.segments):
            return iterates
        if iterates not in self._known:
            self._known[iterates] = self.computed(ops.Exponentiate, self.segments, (iterates,))
        return self._known[iterates]


def whole(signal: Signal) -> Terms:
    return {Term(signal, False): (1.0,) * len(signal.segments)}


def inputs(terms: Terms) -> tuple[Signal, ...]:
    return tuple(term.signal for term in terms)


def present(terms: Terms, segments: Segments) -> Segments:
    """The segments in which the sum can be other than zero."""
    return tuple(each for at, each in enumerate(segments) if any(w[at] for w in terms.values()))
