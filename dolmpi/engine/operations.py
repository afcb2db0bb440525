"""A recorded step is a list of these. They are data: executors give them buffers and run them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, NamedTuple

from dolmpi.engine.segments import Segments, span
from dolmpi.engine.signal import Signal, Terms


@dataclass(frozen=True, eq=False)
class Operation:
    outs: tuple[Signal, ...]
    inputs: tuple[Signal, ...]
    _: KW_ONLY
    # Those that it writes, if it treats each by itself. It can then run on a few at a time.
    columns: range | None = None

    @property
    def signals(self) -> tuple[Signal, ...]:
        return self.outs + self.inputs


@dataclass(frozen=True, eq=False)
class Sum(Operation):
    """The inputs, each times its weights and perhaps the step sizes. Zero where none has a part."""

    terms: Terms
    first_step_only: bool = False


@dataclass(frozen=True, eq=False)
class Gradient(Operation):
    """The gradients at each input, on one fresh sample, times the agents' gains."""

    players: str
    calls: float  # billed to each agent
    constant: float  # an affine gradient's constant term is multiplied by this
    stream: int  # of random numbers
    condition: Signal | None  # agents for which it is zero are left out

    @property
    def signals(self) -> tuple[Signal, ...]:
        return self.outs + self.inputs + ((self.condition,) if self.condition else ())


@dataclass(frozen=True, eq=False)
class Adapt(Operation):
    """The problem's own optimizers move the first input, in place, against the second. A third
    is a factor on their rates."""


class Route(NamedTuple):
    """How one round of messages is weighed.

    combine:   by A. A failed link's weight goes to its listener, so agents that agree stay so.
    conserve:  by A. It goes back to its speaker, so the centroid is kept.
    push:      a speaker splits its message equally, and keeps a failed share, so the sum is kept.
    """

    weighting: Literal["combine", "conserve", "push"]
    round: int  # of an exchange's gossip rounds


@dataclass(frozen=True, eq=False)
class Send(Operation):
    """Start sending a sum of the inputs to the neighbours."""

    terms: Terms
    route: Route


@dataclass(frozen=True, eq=False)
class Receive(Operation):
    """Wait for the last `Send`, and mix the messages; or keep each, if the output is by link."""


@dataclass(eq=False)
class ChannelPlan:
    """An exchange whose listeners keep copies of its messages."""

    name: str
    segments: Segments  # that it carries
    delay: int  # in steps
    feedback: bool  # it carries sums of increments, and a copy is of the last message alone
    compression: Any  # in place of the network's
    is_refined: bool = False  # until each copy is within a tolerance, which a controller sets
    awaits_next: bool = False  # it leaves together with a later message of the step

    @property
    def columns(self) -> range:
        return span(self.segments)


@dataclass(frozen=True, eq=False)
class Post(Operation):
    """Start sending the input on a channel."""

    channel: ChannelPlan
    route: Route


@dataclass(frozen=True, eq=False)
class Collect(Operation):
    """Wait for the channel's messages that are due, and read the copies."""

    channel: ChannelPlan
    route: Route
    result: Literal["pull", "mixed", "by link"]


@dataclass(frozen=True, eq=False)
class Aggregate(Operation):
    """The user's function of each agent's own value and the messages that it heard."""

    function: Callable[..., Any]
    shared: range


@dataclass(frozen=True, eq=False)
class Reduce(Operation):
    """Over all agents. Each gets the result."""

    how: str
    shared: range


@dataclass(frozen=True, eq=False)
class Prox(Operation):
    """One segment's projection or proximal map, at its step size times a factor."""

    segment: int
    factor: float


@dataclass(frozen=True, eq=False)
class Exponentiate(Operation):
    """The points that iterates stand for: out of log space where they are in it."""


@dataclass(frozen=True, eq=False)
class Entrywise(Operation):
    """One of ENTRYWISE. An input of width 1 stands for a row of its value."""

    function: str


ENTRYWISE = ("multiply", "divide", "less", "less_equal", "maximum", "minimum", "sqrt", "where")


@dataclass(frozen=True, eq=False)
class Dot(Operation):
    """Each agent's inner product of two inputs."""


@dataclass(frozen=True, eq=False)
class Draw(Operation):
    """Random numbers that depend on the seed, the step and, unless they are common, the agent."""

    distribution: str
    stream: int


@dataclass(frozen=True, eq=False)
class Apply(Operation):
    """The user's numpy function."""

    function: Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Compute(Operation):
    """numba's `kernel(out, *inputs, clock, *constants)`."""

    kernel: Any
    constants: tuple[Any, ...] = ()
    on_tensors: Callable[..., None] | None = None  # does the same on torch's, on their device


@dataclass(frozen=True, eq=False)
class Hold(Operation):
    """Agents that sleep in this step get the input back in the output."""


@dataclass(frozen=True, eq=False)
class Branch(Operation):
    """Run the body, unless the input is zero for every hosted agent."""

    body: list[Operation] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Repeat(Branch):
    """Run the body as many times as the input says, each time with fresh random numbers."""


def flattened(operations: Iterable[Operation]) -> Iterator[Operation]:
    """With each body after the operation that holds it."""
    for operation in operations:
        yield operation
        if isinstance(operation, Branch):
            yield from flattened(operation.body)


def segments_of(operation: Operation) -> Segments:
    return operation.signals[0].segments
