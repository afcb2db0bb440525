"""The graph-aware communicator: it settles who hears whom, moves the messages, and bills them."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from dolmpi.comm import mixing
from dolmpi.comm.faults import Faults, drop_links, hold_sleepers, spare_sleepers
from dolmpi.comm.links import Links, traffic, weighed
from dolmpi.comm.transport import TURN, Transport
from dolmpi.comm.world import World
from dolmpi.engine.draws import root_key
from dolmpi.engine.jit import compiled
from dolmpi.engine.jit.calls import Call, Op
from dolmpi.engine.layout import aligned_zeros
from dolmpi.engine.machine import INDEX, STEP, Transfer
from dolmpi.engine.operations import Collect, Post, Route
from dolmpi.engine.sums import rows_of
from dolmpi.engine.tape import Exchanging
from dolmpi.network import Network

if TYPE_CHECKING:  # these import MPI, which one process does without
    from dolmpi.comm.channels import Channels
    from dolmpi.comm.collective import Collective
    from dolmpi.comm.window import Window

COSTS = ("gradient_calls", "rounds", "bytes")
_GRADIENTS, _ROUNDS, _BYTES = range(3)
_FAULT_STREAM = 0
_TILE_BYTES, _LEAST_TILE_ROW_BYTES = 1 << 19, 1 << 16  # of a rank's message
_SPARES = (-2, -1)  # of a window's slots


class Communicator:
    """For compiled steps, ranks of one node read each other's messages in place. Otherwise they
    send the rows that are due."""

    def __init__(
        self,
        world: World,
        network: Network,
        like: np.ndarray,
        clock: np.ndarray,
        seed: int,
        is_compiled: bool,
        cleanup: ExitStack,
        device: Any = None,
    ) -> None:
        """Collective. The iterates have the shape and type of `like`: one row a hosted agent.
        With a `device`, they and the messages are torch's tensors there."""
        self._device = device
        self._world, self._network, self._is_compiled = world, network, is_compiled
        self._options = options = network.options
        self.rounds, self.may_sleep = options.gossip_rounds, options.sleep > 0
        self.is_complete = network.is_complete
        late = options.delay or 0, options.damping or 1.0, int(bool(options.merge))
        coded = options.local_steps, network.uses_channels, network.reaches_all
        self.exchanging = Exchanging(*(coded + late))
        self.costs = np.zeros(len(COSTS))  # this rank's part of the network's totals
        self.waited = np.zeros(2)  # for other ranks: the seconds so far, and whether it is now
        self._now = np.zeros(2, np.int64)
        self._hosted = world.hosted(network.agents)
        self._weighed = {"combine": weighed(network, "combine", self._hosted)}
        self._links = self._weighed["combine"][0]
        self.most_links = int(np.ptp(self._links.starts, axis=1).max())
        key = root_key(seed, _FAULT_STREAM)
        self._faults = Faults(options.link_failure, options.sleep, key, clock)
        self._firsts = world.bounds(network.agents)
        self._hosts = np.repeat(np.arange(world.size), np.diff(self._firsts))
        self._sources: dict[tuple[tuple[int, ...], int], np.ndarray] = {}

        row_bytes = max(_TILE_BYTES // int(np.diff(self._firsts).max()), _LEAST_TILE_ROW_BYTES)
        tiles = like[0].nbytes // row_bytes
        like = like[:, : row_bytes // like.itemsize] if is_compiled else like
        self._window: Window | None = None
        self._collective: Collective | None = None
        self._channels: Channels | None = None
        self._point_to_point: Any = None
        if world.size > 1:
            self._connect(like, tiles, cleanup)
        self._own_message = _zeros(like, device)  # which no other rank reads
        self._slot_count = len(self._window.slots) - len(_SPARES) if self._window else 1
        self.tile_width, self.period = like.shape[1], min(self._slot_count, 2)

    def state(self) -> dict[str, Any]:
        """Collective: the network's costs so far, and each rank's time in exchanges."""
        costs, waited = zip(*self._world.allgather((self.costs, self.waited[0])), strict=True)
        return {"costs": np.sum(costs, axis=0).tolist(), "seconds_waiting": [*map(float, waited)]}

    def restore(self, state: dict[str, Any]) -> None:
        """Take back what `state` gave, on any number of ranks."""
        world, waited = self._world, state["seconds_waiting"]
        self.costs[:] = 0 if world.rank else state["costs"]
        if self._channels:
            self._channels.restored()
        self.waited[0] = waited[world.rank] if len(waited) == world.size else np.mean(waited)

    def plans(self) -> Iterator[None]:
        """Two slots stay in a cache that ranks share. All of them suit ranks on different dies."""
        for slots in sorted({self.period, self._slot_count}):
            self._slots = cycle(range(slots))
            yield

    def transfer(self, route: Route, width: int, is_first: bool, is_nested: bool) -> Transfer:
        (links, refunds), now, window = self._links_by(route.weighting), self._now, self._window
        message, message_bytes = self._own_message, width * self._own_message.itemsize
        timing = self._faults.clock, self._options.local_steps, self.rounds, route.round
        charges = is_first and not self._hosted.start, message_bytes, self.costs
        start: list[Op] = [Call(_begin_round, links.starts, now, *timing, *charges)]
        if self._network.is_random:
            details = self._faults, route.round, message_bytes, self.costs[_BYTES:]
            start.append(Call(drop_links, links, refunds, now, *details))
        # Two rounds in a row must not use one slot, and it is not known if a nested one will run.
        slots: tuple[int, ...] = _SPARES if window and is_nested else (next(self._slots),)
        if window and is_nested:
            start.append(Call(mixing.publish, message, width, window.slots[_SPARES[0] :], now))
        elif window:
            message = window.slots[slots[0]]
        transports: list[Transport] = [window.semaphores] if window else []
        transports += [self._collective] if self._collective else []
        start += [transport.start(message, width) for transport in transports]

        def finish(out: np.ndarray, mixes: bool) -> list[Op]:
            waits = [transport.wait() for transport in reversed(transports)]
            return [*waits, self._reading(links, slots, out, mixes)]

        return Transfer(message[:, :width], start, finish)

    def on_channel(self, operation: Post | Collect, array: np.ndarray) -> Op:
        from dolmpi.comm.channels import Channels

        details = self._point_to_point, self._links_by, self._faults, self._now, self._bill
        self._channels = self._channels or Channels(self._world, self._network, *details)
        return self._channels.bind(operation, array)

    def channel_state(self) -> dict[str, np.ndarray]:
        return self._channels.state() if self._channels else {}

    def heard(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        links, starts = self._links, self._links.starts[self._now[TURN]]
        own = np.arange(starts[row], starts[row + 1])
        own = own[(links.speakers[own] != self._hosted[row]) & (links.live_weights[own] > 0)]
        return own - starts[0], links.live_weights[own]

    def reduce(self, rows: np.ndarray, how: str) -> np.ndarray:
        """Billed as one round, in which a row goes up and down each edge of a spanning tree."""
        everyone, total = self._world.gather_rows(self._network.agents, rows), None
        if everyone is not None:
            everyone = np.ascontiguousarray(everyone)
            is_mean = how == "mean"
            everyone = self._network.perron[:, None] * everyone if is_mean else everyone
            total = getattr(np, "sum" if is_mean else how)(everyone, axis=0)
            self.costs[_ROUNDS] += 1
            self.costs[_BYTES] += 2 * (self._network.agents - 1) * rows[0].nbytes
        return self._world.broadcast(total)

    def hold_sleepers(self, new: np.ndarray, old: np.ndarray) -> Op:
        return Call(hold_sleepers, new, old, self._faults, self._hosted.start)

    def count_gradients(self, calls: float, active: np.ndarray, spares_sleepers: bool) -> list[Op]:
        bill = self.costs[_GRADIENTS:], float(calls), active
        refund = Call(spare_sleepers, *bill, self._faults, self._hosted.start)
        return [Call(_count_gradients, *bill), *([refund] if spares_sleepers else [])]

    def _links_by(self, weighting: str) -> tuple[Links, Links]:
        if weighting not in self._weighed:
            self._weighed[weighting] = weighed(self._network, weighting, self._hosted)
        return self._weighed[weighting]

    def _bill(self, rounds: int = 0, bytes_: int = 0) -> None:
        """Every rank counts the same rounds, and its own agents' bytes."""
        self.costs[_ROUNDS] += rounds * (not self._hosted.start)
        self.costs[_BYTES] += bytes_

    def _finish_channels(self, error: object, *_: object) -> None:
        """After an error, other ranks may never send what is due."""
        if self._channels and not error:
            self._channels.finish()

    def _connect(self, like: np.ndarray, tiles: int, cleanup: ExitStack) -> None:
        from dolmpi.comm.collective import Collective, CompiledCollective
        from dolmpi.comm.mpi import MpiWorld
        from dolmpi.comm.point_to_point import PointToPoint

        world, turns, shared = self._world, self._network.turns, (self._now, self.waited)
        assert isinstance(world, MpiWorld)
        self._point_to_point = PointToPoint(world, self.waited, cleanup)
        cleanup.push(self._finish_channels)
        if self.exchanging.uses_channels:
            return
        far = traffic(turns, self._hosts, world.rank, np.arange(world.size) != world.rank)
        if self._is_compiled:
            from dolmpi.comm.window import open_window

            neighbours = np.union1d(far[0].peers, far[1].peers)
            details = self._now, len(turns), self.waited
            self._window = open_window(world, neighbours, like, tiles, *details)
        if self._window:
            far = traffic(turns, self._hosts, world.rank, self._window.addresses[0] == 0)
        if any(world.allgather(far[0].most_rows > 0)):
            kind: Any = CompiledCollective if self._is_compiled else Collective
            if self._device:
                from dolmpi.comm.device import DeviceTransport

                kind = partial(DeviceTransport, device=self._device)
            self._collective = kind(world, far, self._hosted.start, like, *shared, cleanup)

    def _reading(self, links: Links, slots: tuple[int, ...], out: np.ndarray, mixes: bool) -> Op:
        width = out.shape[1]
        if (slots, width) not in self._sources:
            self._sources[slots, width] = np.array([self._locate(slot, width) for slot in slots])
        sources = self._sources[slots, width]
        if not self._is_compiled:
            inbox = [self._collective.inbox(width)] if self._collective else []
            messages = [self._own_message[:, :width], *inbox]
            read = mixing.from_tensors if self._device else mixing.from_arrays
            return partial(read, links, self._now, sources[0], messages, out, mixes)
        if mixes:
            return Call(mixing.mix_in_place, links, self._now, sources, rows_of(out))
        return Call(mixing.copy_in_place, links, self._now, sources, out)

    def _locate(self, slot: int, width: int) -> np.ndarray:
        """For each link, where its speaker's message of that width lies: its address or, for steps
        that are not compiled, its place among this rank's rows followed by the inbox's."""
        speakers, starts, own = self._links.speakers, self._links.starts, self._own_message
        hosts = self._hosts[speakers]
        firsts = np.zeros(self._world.size, np.int64)
        firsts[self._world.rank] = own.ctypes.data if self._is_compiled else 1
        firsts = self._window.addresses[slot] if self._window else firsts
        places = speakers - self._firsts[hosts]
        found = firsts[hosts] + places * own[0].nbytes if self._is_compiled else places
        for turn in range(len(starts) - 1):
            if self._collective:
                far = np.arange(starts[turn, 0], starts[turn, -1])
                far, inbox = far[firsts[hosts[far]] == 0], self._collective.inbox(width)
                rows = self._collective.places(speakers[far], turn)
                found[far] = len(own) + rows
                if self._is_compiled:
                    found[far] = inbox.ctypes.data + rows * inbox[0].nbytes
        return found


def _zeros(like: np.ndarray, device: Any) -> Any:
    if not device:
        return aligned_zeros(like.shape, like.dtype)
    import torch

    return torch.zeros(like.shape, dtype=getattr(torch, like.dtype.name), device=device)


@compiled
def _begin_round(
    starts: np.ndarray,
    now: np.ndarray,
    clock: np.ndarray,
    local_steps: int,
    rounds: int,
    round_: int,
    counts_round: bool,
    message_bytes: int,
    costs: np.ndarray,
) -> None:
    """Settle the turn, and bill every link in it."""
    turns, rows, step = starts.shape[0] - 1, starts.shape[1] - 1, clock[STEP]
    if (step + 1) % local_steps:
        now[TURN] = turns
        return
    turn = now[TURN] = ((step // local_steps + clock[INDEX]) * rounds + round_) % turns
    costs[_ROUNDS] += counts_round
    costs[_BYTES] += (starts[turn, rows] - starts[turn, 0] - rows) * message_bytes


@compiled
def _count_gradients(billed_calls: np.ndarray, calls: float, active: np.ndarray) -> None:
    count = 0
    for row in range(len(active)):
        count += active[row]
    billed_calls[0] += calls * count
