"""A rank's place in a run, as a problem sees it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dolmpi.comm.world import World

_SLAB_ENTRIES = 1 << 22


@dataclass(frozen=True)
class Site:
    world: World
    perron: np.ndarray
    objective: str
    seed: int

    @property
    def agents(self) -> int:
        return len(self.perron)

    @cached_property
    def hosted(self) -> range:
        return self.world.hosted(self.agents)

    def own(self, per_agent: np.ndarray) -> np.ndarray:
        """The hosted agents' part of an array with an entry for every agent."""
        return per_agent[self.hosted.start : self.hosted.stop]

    def weights(self, rows: np.ndarray | None = None) -> np.ndarray:
        """Every agent's weight in the objective, given how many rows each holds."""
        if self.objective == "perron":
            return self.perron
        return np.full(self.agents, 1 / self.agents) if rows is None else rows / rows.sum()

    def slabs(self, hosted_rows: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Collective: all agents' rows on rank 0, so many last-axis columns at a time."""
        width = hosted_rows.shape[-1]
        step = max(_SLAB_ENTRIES * width // (self.agents * hosted_rows[0].size), 1)
        for first in range(0, width, step):
            columns = slice(first, first + step)
            yield columns, self.world.gather_rows(hosted_rows[..., columns], self.agents)

    def pool(self, hosted_rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Collective: the weighted sum of all agents' rows on rank 0, and zeros on the others."""
        total = np.zeros(hosted_rows.shape[1:])
        for columns, rows in self.slabs(hosted_rows):
            if len(rows):
                total[..., columns] = np.einsum("k,k...->...", weights, np.ascontiguousarray(rows))
        return total
