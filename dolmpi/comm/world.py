"""The ranks of a job. `World` is one process and needs no MPI; `MpiWorld` extends it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


class World:
    rank = 0
    size = 1

    def allgather(self, value: T) -> list[T]:
        """Every rank's value, in rank order. For set-up and monitoring: it pickles."""
        return [value]

    def scatter(self, values: list[T] | None) -> T:
        """Rank 0 passes a value for each rank, the others None; each gets its own."""
        assert values is not None
        return values[0]

    @contextmanager
    def together(self) -> Iterator[None]:
        """Inside, an InputError on any rank is raised on all, and another error ends the job."""
        yield

    def hosted(self, agents: int, rank: int | None = None) -> range:
        """The block of agents on a rank, by default this one."""
        rank = self.rank if rank is None else rank
        return range(rank * agents // self.size, (rank + 1) * agents // self.size)
