"""Training data that is spread over the ranks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from dolmpi.comm.world import World
from dolmpi.readers.table import Table

T = TypeVar("T")


@dataclass
class Parts:
    """One table, or one for each agent, of which this rank holds some."""

    tables: list[Table]
    world: World

    def gather(self, aggregate: Callable[[Table], T]) -> list[T]:
        """An aggregate of every table, in agent order. Nothing else passes between ranks."""
        ranks = self.world.allgather([aggregate(table) for table in self.tables])
        return [value for rank in ranks for value in rank]

    def rows(self) -> int:
        return sum(self.gather(lambda table: table.rows))
