"""Recent copies of each rank's state, kept in its own memory and in another rank's."""

import copy
from collections import defaultdict

import numpy as np

from dolmpi.comm.world import World
from dolmpi.store.checkpoint import State

HELD = 4  # states, at most: two generations of its own and of another rank's


class Snapshots:
    """The newest generation may be cut short by a death, so the one before is kept too. They are
    held by different ranks, so that two deaths at once seldom take both."""

    def __init__(self, world: World, agents: int) -> None:
        self._world, self._agents = world, agents
        self._held: dict[tuple[int, range], State] = {}  # by generation and agents
        self._newest = 0  # the last generation that is known to be whole
        self.is_thin = False  # whether some part is held by one rank only

    @property
    def is_large(self) -> bool:
        return sum(own.nbytes for held in self._held.values() for own in held.rows.values()) > 1e8

    def take(self, state: State) -> None:
        """Collective. The state is the run's live one."""
        world, generation = self._world, self._newest + 1
        self._held = {key: own for key, own in self._held.items() if key[0] == self._newest}
        shift = 1 if generation % 2 else world.size // 2  # which leads off the rank's host
        self._held[generation, state.hosted] = state = copy.deepcopy(state)
        other = world.swap(
            state, (world.rank + shift) % world.size, (world.rank - shift) % world.size
        )
        assert other
        self._held[generation, other.hosted] = other
        world.allgather(None)
        self._newest, self.is_thin = generation, False

    def fetch(self) -> State | None:
        """Collective, after a death: the newest whole state, for the agents that this rank hosts
        now; or None."""
        world, self.is_thin = self._world, True
        holders: dict[int, dict[range, int]] = defaultdict(dict)
        for rank, keys in enumerate(world.allgather(list(self._held))):
            for generation, agents in keys:
                holders[generation][agents] = rank
        whole = [at for at in holders if sum(map(len, holders[at])) == self._agents]
        if not whole:
            self._held, self._newest = {}, 0
            return None
        self._newest = generation = max(whole)
        self._held = {key: own for key, own in self._held.items() if key[0] == generation}
        parts = []
        for agents, holder in sorted(holders[generation].items(), key=lambda item: item[0].start):
            for rank in range(world.size):
                wanted = world.hosted(self._agents, rank)
                overlap = range(max(agents.start, wanted.start), min(agents.stop, wanted.stop))
                if overlap and world.rank in (holder, rank):
                    sends, receives = world.rank == holder, world.rank == rank
                    part = _part(self._held[generation, agents], overlap) if sends else None
                    part = world.swap(part, rank if sends else None, holder if receives else None)
                    parts += [part] if part else []
        rows = {name: np.concatenate([part.rows[name] for part in parts]) for name in parts[0].rows}
        _, common, history, _ = copy.deepcopy(parts[0]._replace(rows={}))
        return State(rows, world.broadcast(common), history, world.hosted(self._agents))


def _part(state: State, agents: range) -> State:
    """What is not by agent goes with agent 0, as rank 0's counts."""
    own = slice(agents.start - state.hosted.start, agents.stop - state.hosted.start)
    rest = (state.common, state.history) if agents.start == 0 else ({}, {})
    return State({name: rows[own] for name, rows in state.rows.items()}, *rest, agents)
