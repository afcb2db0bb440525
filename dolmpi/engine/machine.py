"""What a step runs on. Problems, constraint sets and the communicator implement these parts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from dolmpi.engine.draws import subkey
from dolmpi.engine.jit import inlined
from dolmpi.engine.jit.calls import Op

LONGEST_STRETCH = 4096  # steps that run without a return to Python

FRESH, REPEATED, EXACT = range(3)


class Query(NamedTuple):
    """A request to write (grad x, grad y) at each row of `points` into that row of `out`."""

    points: np.ndarray
    out: np.ndarray
    wants_x: bool  # a part that is not wanted may be left as it is
    wants_y: bool
    constant: float  # an affine gradient's constant term is to be multiplied by this
    sampling: int  # a FRESH sample, the last one REPEATED, or the EXACT expectation
    key: np.uint64
    first_agent: int
    clock: np.ndarray


@inlined
def sample_key(query: Query, row: int, player: int) -> np.uint64:
    """The key of this step's sample for one hosted agent and one player (0 for x, 1 for y)."""
    return subkey(subkey(query.key, query.first_agent + row), 2 * query.clock[0] + player)


class Gradients(Protocol):
    start: np.ndarray  # one row a hosted agent, x and y side by side
    size_x: int
    noisy: bool
    affine: bool

    def gradients(self, queries: Sequence[Query]) -> list[Op]:
        """Ops that answer all the queries from one sample."""


class Constraint(Protocol):
    @property
    def in_log_space(self) -> bool:
        """Whether iterates are the logarithms of points."""

    def projection(self, source: np.ndarray, out: np.ndarray, columns: range) -> Op: ...


class Combiner(Protocol):
    slab_width: int  # the most columns in a message
    period: int  # combinations repeat in the order of their making, a multiple of this at a time
    rounds: int
    may_sleep: bool

    def plans(self) -> Iterator[None]:
        """Yields before each way of making combinations. They differ only in their speed."""

    def combination(
        self, fill: Callable[[np.ndarray], Op], out: np.ndarray, round_: int, is_new: bool
    ) -> list[Op]:
        """Ops for out = A.T @ message, on a slab of columns, with `fill(message)` first among them.

        A round `is_new` in its first slab.
        """

    def hold_sleepers(self, new: np.ndarray, old: np.ndarray) -> Op: ...

    def count_gradients(self, calls: float) -> Op: ...


@dataclass(frozen=True)
class Machine:
    problem: Gradients
    constraints: tuple[Constraint | None, Constraint | None]
    combiner: Combiner
    gains: np.ndarray  # each hosted agent's gradient is scaled by its gain
    seed: int
    first_agent: int
    clock: np.ndarray  # clock[0] is the number of finished steps
    step_sizes: np.ndarray  # (mu_x, mu_y) of step i, in row i % LONGEST_STRETCH

    def columns(self, players: str) -> range:
        split, width = self.problem.size_x, self.problem.start.shape[1]
        return range(0 if "x" in players else split, width if "y" in players else split)
