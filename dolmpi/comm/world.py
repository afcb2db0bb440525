"""The ranks of a job. `World` is one process and needs no MPI; `MpiWorld` extends it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    import numpy as np

T = TypeVar("T")


class RanksLost(BaseException):
    """Ranks of this world have died. No handler in the user's code is to take it for its own."""


class World:
    rank = 0
    size = 1
    can_recover = False  # whether the MPI library outlives a dead rank
    members: Sequence[int] = (0,)  # each rank's number when the world was made, before any died
    placement: Sequence[int] = ()  # `bounds`, where the agents are not shared out evenly
    sent: int | None = None  # bytes, by this rank, since it was set to 0

    def at_exit(self, callback: Callable[[], None]) -> None:
        """Call it as this rank's script ends, if other ranks may still need it."""

    def allgather(self, value: T) -> list[T]:
        """Every rank's value, in rank order. For set-up and monitoring: it pickles."""
        return [value]

    def maximum(self, values: np.ndarray) -> np.ndarray:
        """Over all ranks, of each of a few integers. It is quick enough for every step."""
        return self.start_maximum(values)()

    def start_maximum(self, values: np.ndarray) -> Callable[[], np.ndarray]:
        """`maximum`, which the function that this gives waits for."""
        return lambda: values

    def gather(self, value: T) -> list[T]:
        """Every rank's value on rank 0, and an empty list on the others."""
        return [value]

    def broadcast(self, value: T | None) -> T:
        """Rank 0's value."""
        return value  # type: ignore[return-value]

    def scatter(self, values: list[T] | None) -> T:
        """Rank 0 passes a value for each rank, the others None; each gets its own."""
        assert values is not None
        return values[0]

    def gather_rows(self, agents: int, *parts: np.ndarray) -> np.ndarray | None:
        """Each part has a row for each hosted agent. Rank r gets all agents' rows of parts[r]."""
        return parts[0]

    def swap(self, value: T, target: int | None, source: int | None) -> T | None:
        """Send the value to one rank and receive another's. Only those ranks take part."""
        return value

    @contextmanager
    def surviving(self) -> Iterator[None]:
        """Collective. Where the world `can_recover`, a death inside raises RanksLost on every
        survivor, and does not end the job."""
        yield

    def renumber(self, rank: int) -> None:
        """Collective: this rank takes that number."""

    def shrink(self) -> None:
        """Collective, after RanksLost: the survivors become this world, in their old order."""

    @contextmanager
    def together(self) -> Iterator[None]:
        """Inside, an InputError on any rank is raised on all, and another error ends the job."""
        yield

    @contextmanager
    def or_abort(self) -> Iterator[None]:
        """For the loop, where neighbours are waiting: inside, any error ends the job."""
        yield

    @contextmanager
    def root_first(self) -> Iterator[None]:
        """Rank 0 runs the block, which may compile, before the others do. Needs `together`."""
        if self.rank:
            self.allgather(None)
        yield
        if not self.rank:
            self.allgather(None)

    def sent_by_all(self) -> int | None:
        """Collective, if bytes are counted."""
        return None if self.sent is None else sum(self.allgather(self.sent))

    def hosted(self, agents: int, rank: int | None = None) -> range:
        """The block of agents on a rank, by default this one."""
        rank = self.rank if rank is None else rank
        if self.placement and self.placement[-1] == agents:
            return range(*self.placement[rank : rank + 2])
        return range(rank * agents // self.size, (rank + 1) * agents // self.size)

    def bounds(self, agents: int) -> np.ndarray:
        """Each rank's first agent, and then the number of agents."""
        import numpy as np

        return np.array([*(self.hosted(agents, rank).start for rank in range(self.size)), agents])
