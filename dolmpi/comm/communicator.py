"""The graph-aware communicator: each hosted agent's weighted sum of its neighbours' messages."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from dolmpi.comm.faults import Faults, drop_links, hold_sleepers, is_asleep
from dolmpi.comm.links import Links, links_into, routes
from dolmpi.comm.world import World
from dolmpi.engine.draws import root_key
from dolmpi.engine.jit import compiled
from dolmpi.engine.jit.calls import Call, Op
from dolmpi.engine.layout import aligned_zeros
from dolmpi.engine.sums import weighted_sum
from dolmpi.network import Network

if TYPE_CHECKING:  # these import MPI, which one process does without
    from dolmpi.comm.collective import Collective
    from dolmpi.comm.window import Window

COSTS = ("gradient_calls", "rounds", "bytes")
_GRADIENTS, _ROUNDS, _BYTES = range(3)
_FAULT_STREAM = 0
_SLAB_BYTES, _LEAST_SLAB_ROW_BYTES = 1 << 19, 1 << 16  # of a rank's message


class Communicator:
    """Ranks of one node read each other's messages in place. Others send the rows that are due."""

    def __init__(
        self,
        world: World,
        network: Network,
        like: np.ndarray,
        clock: np.ndarray,
        seed: int,
        cleanup: ExitStack,
    ) -> None:
        """Collective. Vectors have the shape and type of `like`: one row a hosted agent."""
        self._world = world
        self._options = options = network.options
        self.rounds, self.may_sleep = options.gossip_rounds, options.sleep > 0
        self.costs = np.zeros(len(COSTS))  # this rank's part of the network's totals
        self.waited = np.zeros(2)  # for other ranks: the seconds so far, and whether it is now
        self._turn = np.zeros(1, np.int64)  # of the schedule
        self._links = links_into(network.turns, world.hosted(network.agents))
        key = root_key(seed, _FAULT_STREAM)
        self._faults = Faults(options.link_failure, options.sleep, key, clock)
        self._firsts = world.bounds(network.agents)
        self._hosts = np.repeat(np.arange(world.size), np.diff(self._firsts))
        self._sources: dict[tuple[int, int], np.ndarray] = {}

        row_bytes = max(_SLAB_BYTES // int(np.diff(self._firsts).max()), _LEAST_SLAB_ROW_BYTES)
        slabs, like = like[0].nbytes // row_bytes, like[:, : row_bytes // like.itemsize]
        self._window: Window | None = None
        self._collective: Collective | None = None
        if world.size > 1:
            self._connect(world, network, like, slabs, cleanup)
        if self._window:
            self._messages: list[np.ndarray] = self._window.messages
            self._in_reach: np.ndarray = self._window.addresses  # by slot and rank, or 0
        else:
            self._messages = [aligned_zeros(like.shape, like.dtype)]
            self._in_reach = np.zeros((1, world.size), np.int64)
            self._in_reach[0, world.rank] = self._messages[0].ctypes.data
        self.slab_width, self.period = like.shape[1], min(len(self._messages), 2)

    def state(self) -> dict[str, Any]:
        """Collective: the network's costs so far, and each rank's time in exchanges."""
        costs, waited = zip(*self._world.allgather((self.costs, self.waited[0])), strict=True)
        return {"costs": np.sum(costs, axis=0).tolist(), "seconds_waiting": [*map(float, waited)]}

    def restore(self, state: dict[str, Any]) -> None:
        """Take back what `state` gave, on any number of ranks."""
        world, waited = self._world, state["seconds_waiting"]
        self.costs[:] = 0 if world.rank else state["costs"]
        self.waited[0] = waited[world.rank] if len(waited) == world.size else np.mean(waited)

    def plans(self) -> Iterator[None]:
        """Two slots stay in a cache that ranks share. All of them suit ranks on different dies."""
        for slots in sorted({self.period, len(self._messages)}):
            self._slots = cycle(range(slots))
            yield

    def combination(
        self, fill: Callable[[np.ndarray], Op], out: np.ndarray, round_: int, is_new: bool
    ) -> list[Op]:
        links, turn, slot, width = self._links, self._turn, next(self._slots), out.shape[1]
        message, timing = self._messages[slot], (self._options.local_steps, self.rounds, round_)
        charges = is_new and links.first_agent == 0, width * out.itemsize, self.costs
        exchange: list[Op] = []
        if self._collective:
            exchange = [self._collective.exchange(message, width, turn)]
        if self._window:
            exchange = self._window.bells.around(exchange, turn, len(links.starts) - 1)
        if (slot, width) not in self._sources:
            self._sources[slot, width] = self._addresses(slot, width)
        return [
            fill(message[:, :width]),
            Call(_begin_round, links, turn, self._faults, *timing, *charges),
            *exchange,
            Call(_mix, links, turn, self._sources[slot, width], out),
        ]

    def hold_sleepers(self, new: np.ndarray, old: np.ndarray) -> Op:
        return Call(hold_sleepers, new, old, self._faults, self._links.first_agent)

    def count_gradients(self, calls: float) -> Op:
        hosted = self._links.first_agent, len(self._messages[0])
        return Call(_count_gradients, self.costs, calls, self._faults, *hosted)

    def _connect(
        self, world: World, network: Network, like: np.ndarray, slabs: int, cleanup: ExitStack
    ) -> None:
        from dolmpi.comm.collective import Collective
        from dolmpi.comm.mpi import MpiWorld
        from dolmpi.comm.window import open_window

        assert isinstance(world, MpiWorld)
        far = routes(network.turns, self._hosts, world.rank, np.arange(world.size) != world.rank)
        neighbours = np.union1d(far[0].peers, far[1].peers)
        self._window = open_window(world, neighbours, like, slabs, self.waited)
        if self._window:
            far = routes(network.turns, self._hosts, world.rank, self._window.addresses[0] == 0)
        if any(world.allgather(far[0].most_rows > 0)):
            first = self._links.first_agent
            self._collective = Collective(world, far, first, like, self.waited, cleanup)

    def _addresses(self, slot: int, width: int) -> np.ndarray:
        """For each link, where its speaker's message of that width lies."""
        speakers, starts = self._links.speakers, self._links.starts
        hosts, row_bytes = self._hosts[speakers], self._messages[slot][0].nbytes
        addresses = self._in_reach[slot, hosts] + (speakers - self._firsts[hosts]) * row_bytes
        if self._collective:
            for turn in range(len(starts) - 1):
                links = np.arange(starts[turn, 0], starts[turn, -1])
                links = links[self._in_reach[slot, hosts[links]] == 0]
                addresses[links] = self._collective.arrivals(speakers[links], turn, width)
        return addresses


@compiled
def _begin_round(
    links: Links,
    turn: np.ndarray,
    faults: Faults,
    local_steps: int,
    rounds: int,
    round_: int,
    counts_round: bool,
    message_bytes: int,
    costs: np.ndarray,
) -> None:
    """Settle who hears whom, and count what that costs."""
    turns, rows, step = links.starts.shape[0] - 1, links.starts.shape[1] - 1, faults.clock[0]
    if (step + 1) % local_steps:
        turn[0] = turns
        return
    now = turn[0] = (step // local_steps * rounds + round_) % turns
    messages = links.starts[now, rows] - links.starts[now, 0] - rows
    if faults.link_failure > 0 or faults.sleep > 0:
        messages -= drop_links(links, now, faults, round_)
    costs[_ROUNDS] += counts_round
    costs[_BYTES] += messages * message_bytes


@compiled
def _mix(links: Links, turn: np.ndarray, sources: np.ndarray, out: np.ndarray) -> None:
    starts = links.starts[turn[0]]
    for row in range(len(out)):
        heard = slice(starts[row], starts[row + 1])
        weighted_sum(out, row, 0, out.shape[1], sources[heard], links.live_weights[heard])


@compiled
def _count_gradients(
    costs: np.ndarray, calls: float, faults: Faults, first_agent: int, rows: int
) -> None:
    awake = rows
    for row in range(rows if faults.sleep > 0 else 0):
        awake -= is_asleep(faults, first_agent + row)
    costs[_GRADIENTS] += calls * awake
