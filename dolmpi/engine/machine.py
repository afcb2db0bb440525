"""What a step runs on. Problems and the communicator implement these parts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from dolmpi.engine.draws import subkey
from dolmpi.engine.jit import compiled, inlined
from dolmpi.engine.jit.calls import Op
from dolmpi.engine.operations import Collect, Post, Route
from dolmpi.engine.segments import LONGEST_STRETCH, Segments
from dolmpi.engine.tape import Exchanging, Setting

FRESH, REPEATED, EXACT = range(3)

# A clock holds the number of finished steps and, inside a step's loops, a number that tells each
# pass from all others, and the innermost loop's count of passes. Both are 0 outside them.
STEP, PASS, INDEX = range(3)


def new_clock() -> np.ndarray:
    return np.zeros(3, np.int64)


@inlined
def pass_key(key: np.uint64, clock: np.ndarray) -> np.uint64:
    """A key of its own for each pass of a loop."""
    return np.uint64(key) + np.uint64(clock[PASS])


@compiled
def begin_pass(clock: np.ndarray, outer_pass: int, index: int) -> None:
    clock[PASS], clock[INDEX] = ((outer_pass % 2_147_483_647) << 31) + index + 1, index


class Query(NamedTuple):
    """A request to write the gradients at each row of `points` into that row of `out`."""

    points: np.ndarray
    out: np.ndarray
    wants_x: bool  # a player's part that is not wanted may be left as it is
    wants_y: bool
    constant: float  # an affine gradient's constant term is to be multiplied by this
    sampling: int  # a FRESH sample, the last one REPEATED, or the EXACT expectation
    key: np.uint64
    first_agent: int
    clock: np.ndarray
    active: np.ndarray  # by row: the others must draw no sample, and need no answer


@inlined
def sample_key(query: Query, row: int, player: int) -> np.uint64:
    """The key of this step's sample for one hosted agent and one player (0 for x, 1 for y)."""
    own = subkey(pass_key(query.key, query.clock), query.first_agent + row)
    return subkey(own, 2 * query.clock[STEP] + player)


class Gradients(Protocol):
    start: np.ndarray  # one row a hosted agent, its segments side by side
    segments: Segments
    noisy: bool
    affine: bool
    joint: bool
    momentum: tuple[float, float]
    device: Any  # torch's, if queries may hold tensors there in place of arrays

    def gradients(self, queries: Sequence[Query]) -> list[Op]:
        """Ops that answer all the queries from one sample."""

    def adapt(self, rows: Any, directions: Any, step_sizes: Callable[[], list[float]]) -> list[Op]:
        """Ops by which its own optimizers move each row, in place, against that direction."""


class Transfer(NamedTuple):
    """One round's messages, for a tile of columns."""

    message: np.ndarray  # to be filled before it starts
    start: list[Op]
    finish: Callable[[np.ndarray, bool], list[Op]]  # into this array: mixed, or else by link


class Combiner(Protocol):
    tile_width: int  # the most columns in a message
    period: int  # transfers repeat in the order of their making, a multiple of this at a time
    most_links: int  # into the hosted agents, in one round
    rounds: int
    may_sleep: bool
    is_complete: bool
    exchanging: Exchanging

    def plans(self) -> Iterator[None]:
        """Yields before each way of making transfers. They differ only in their speed."""

    def transfer(self, route: Route, width: int, is_first: bool, is_nested: bool) -> Transfer:
        """A round `is_first` in its first tile. One that `is_nested` is in a branch or a loop."""

    def on_channel(self, operation: Post | Collect, array: np.ndarray) -> Op: ...

    def channel_state(self) -> dict[str, np.ndarray]:
        """All that the channels remember: one row a hosted agent."""

    def heard(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """The links by which a hosted agent heard others in the last round, and their weights."""

    def reduce(self, rows: np.ndarray, how: str) -> np.ndarray:
        """Collective: one row, from all agents' rows."""

    def hold_sleepers(self, new: np.ndarray, old: np.ndarray) -> Op: ...

    def count_gradients(
        self, calls: float, active: np.ndarray, spares_sleepers: bool
    ) -> list[Op]: ...


@dataclass
class Machine:
    problem: Gradients
    combiner: Combiner
    gains: np.ndarray  # each hosted agent's gradient for shared variables is scaled by its gain
    perron: np.ndarray  # of the hosted agents
    seed: int
    first_agent: int
    clock: np.ndarray
    step_sizes: np.ndarray = field(init=False)  # step i's, by segment, in row i % LONGEST_STRETCH

    def __post_init__(self) -> None:
        self.step_sizes = np.zeros((LONGEST_STRETCH, len(self.problem.segments)))

    def present_step_sizes(self, factor: Any = ((1,),)) -> list[float]:
        """By segment, times a common scalar. There are none if that is zero."""
        sizes = self.step_sizes[self.clock[STEP] % LONGEST_STRETCH].tolist()
        return [times * size for size in sizes] if (times := float(factor[0][0])) else []

    @property
    def setting(self) -> Setting:
        problem, combiner = self.problem, self.combiner
        facts = problem.noisy, problem.affine, problem.joint, combiner.rounds, combiner.may_sleep
        others = combiner.is_complete, combiner.exchanging, problem.momentum
        return Setting(problem.segments, *facts, *others)
