"""A rank's place in a run, as a problem sees it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import TypeVar

import numpy as np

from dolmpi.comm.world import World

T = TypeVar("T")

CHUNK_ENTRIES = 1 << 20  # over all agents
_MOST_SHARES, _LEAST_SHARE = 64, 1024  # of a sum, and the columns in one


@dataclass(frozen=True)
class Site:
    world: World
    perron: np.ndarray
    objective: str
    seed: int
    adaptive: bool = False  # whether the default solver takes charge, if gradients are exact
    is_open: bool = False  # whether the user has left the number of steps open
    spreads_sums: bool = False  # whether links are so slow that every rank should take a share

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

    def reduce(
        self, hosted_rows: np.ndarray, reducer: Callable[[np.ndarray], T]
    ) -> Iterator[tuple[slice, T]]:
        """Collective: on rank 0, `reducer(all agents' rows)` for each chunk of last-axis columns.

        Ranks share out the chunks, so none has to receive everything, and agents stay in order.
        """
        world, width = self.world, hosted_rows.shape[-1]
        step = max(CHUNK_ENTRIES * width // (self.agents * hosted_rows[0].size), 1)
        if self.spreads_sums:
            step = min(step, max(-(-width // min(self.agents, _MOST_SHARES)), _LEAST_SHARE))
        chunks = [slice(first, first + step) for first in range(0, width, step)]
        for dealt in (chunks[at : at + world.size] for at in range(0, len(chunks), world.size)):
            rows = world.gather_rows(self.agents, *(hosted_rows[..., chunk] for chunk in dealt))
            own = [] if rows is None else [reducer(np.ascontiguousarray(rows))]
            found = chain(*world.gather(own)) if len(dealt) > 1 else own
            yield from zip(dealt, found, strict=False)

    def pool(self, hosted_rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Collective: the weighted sum of all agents' rows on rank 0, and zeros on the others."""
        total = np.zeros(hosted_rows.shape[1:])
        for columns, part in self.reduce(hosted_rows, partial(np.einsum, "k,k...->...", weights)):
            total[..., columns] = part
        return total
