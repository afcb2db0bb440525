"""The graph-aware communicator: each hosted agent's weighted sum of its neighbours' messages."""

from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from dolmpi.comm.routes import routes
from dolmpi.comm.world import World
from dolmpi.compiled import compiled, inlined
from dolmpi.engine.calls import Call, Op
from dolmpi.engine.draws import root_key, subkey, uniform
from dolmpi.engine.sums import weighted_sum
from dolmpi.network import Network

COSTS = ("gradient_calls", "rounds", "bytes")
_GRADIENTS, _ROUNDS, _BYTES = range(3)
_FAULT_STREAM = 0
_SLAB_BYTES, _LEAST_SLAB_ROW_BYTES = 1 << 19, 1 << 16  # of a rank's message


class _Links(NamedTuple):
    """The links into hosted agents. A last turn, in which agents hear only themselves, serves
    local steps. In turn t, row r's links are those from starts[t, r] up to starts[t, r + 1]."""

    starts: np.ndarray
    speakers: np.ndarray
    weights: np.ndarray
    live_weights: np.ndarray  # after this round's failures
    first_agent: int


class _Faults(NamedTuple):
    link_failure: float
    sleep: float
    key: np.uint64
    clock: np.ndarray


class Communicator:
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
        options, hosted = network.options, world.hosted(network.agents)
        self.rounds, self.may_sleep = options.gossip_rounds, options.sleep > 0
        self.costs = np.zeros(len(COSTS))  # this rank's part of the network's totals
        self._network, self._now = network, np.zeros(1, np.int64)  # the schedule's turn
        self._links = _links_into(network, hosted)
        self._faults = _Faults(
            options.link_failure, options.sleep, root_key(seed, _FAULT_STREAM), clock
        )
        self._sources: dict[int, np.ndarray] = {}
        self._firsts = np.arange(world.size + 1) * network.agents // world.size
        self._hosts = np.repeat(np.arange(world.size), np.diff(self._firsts))
        self._in_reach = np.zeros(world.size, np.int64)  # the address of each rank's message, or 0
        self._transport = None
        row_bytes = max(_SLAB_BYTES // int(np.diff(self._firsts).max()), _LEAST_SLAB_ROW_BYTES)
        like = like[:, : row_bytes // like.itemsize]
        if world.size == 1:
            self.message, self.waited = np.zeros(like.shape, like.dtype), np.zeros(1)
            self._in_reach[0] = self.message.ctypes.data
            return
        from dolmpi.comm.transport import Transport

        self._transport = transport = Transport(world, like, cleanup)  # type: ignore[arg-type]
        self.message, self.waited = transport.message, transport.waited
        self._in_reach[list(transport.addresses)] = list(transport.addresses.values())
        self._incoming, outgoing = routes(
            network.turns, self._hosts, world.rank, self._in_reach > 0
        )
        transport.connect(self._incoming, outgoing, hosted.start)

    def begin_round(self, round_: int, width: int) -> list[Op]:
        links, now, clock = self._links, self._now, self._faults.clock
        timing = self._network.options.local_steps, self.rounds, round_
        size = width * self.message.itemsize
        ops: list[Op] = [Call(_begin_round, links, now, clock, *timing, size, self.costs)]
        if self._network.is_random:
            ops.append(Call(_drop_links, links, now, self._faults, round_, size, self.costs))
        return ops

    def combination(self, out: np.ndarray, columns: range) -> list[Op]:
        now, width = self._now, len(columns)
        if width not in self._sources:
            self._sources[width] = self._addresses(width)
        mix = Call(_mix, self._links, now, self._sources[width], out, columns.start, columns.stop)
        return self._transport.around(mix, width, now) if self._transport else [mix]

    def hold_sleepers(self, new: np.ndarray, old: np.ndarray) -> Op:
        return Call(_hold_sleepers, new, old, self._faults, self._links.first_agent)

    def count_gradients(self, calls: float) -> Op:
        hosted = self._links.first_agent, len(self.message)
        return Call(_count_gradients, self.costs, calls, self._faults, *hosted)

    def _addresses(self, width: int) -> np.ndarray:
        """For each link, where its speaker's message of that width lies."""
        speakers, starts = self._links.speakers, self._links.starts
        hosts = self._hosts[speakers]
        addresses = (
            self._in_reach[hosts] + (speakers - self._firsts[hosts]) * self.message[0].nbytes
        )
        if self._transport:
            received = self._transport.received(width)
            for turn, arriving in enumerate(self._incoming.agents):
                links = np.arange(starts[turn, 0], starts[turn, -1])
                links = links[self._in_reach[hosts[links]] == 0]
                places = arriving.searchsorted(speakers[links])
                addresses[links] = received.ctypes.data + places * received[0].nbytes
        return addresses


def _links_into(network: Network, hosted: range) -> _Links:
    edges = np.arange(hosted.start, hosted.stop + 1)
    starts, speakers, weights, count = [], [], [], 0
    for turn in network.turns:
        bounds = turn.listeners.searchsorted(edges)
        starts.append(count + bounds - bounds[0])
        speakers.append(turn.speakers[bounds[0] : bounds[-1]])
        weights.append(turn.values[bounds[0] : bounds[-1]])
        count += len(speakers[-1])
    starts.append(count + edges - hosted.start)
    values = np.concatenate([*weights, np.ones(len(hosted))])
    everyone = np.concatenate([*speakers, edges[:-1]])
    return _Links(np.array(starts), everyone, values, values.copy(), hosted.start)


@compiled
def _begin_round(
    links: _Links,
    now: np.ndarray,
    clock: np.ndarray,
    local_steps: int,
    rounds: int,
    round_: int,
    message_bytes: int,
    costs: np.ndarray,
) -> None:
    turns, rows = links.starts.shape[0] - 1, links.starts.shape[1] - 1
    if (clock[0] + 1) % local_steps:
        now[0] = turns
        return
    turn = now[0] = (clock[0] // local_steps * rounds + round_) % turns
    costs[_ROUNDS] += links.first_agent == 0
    costs[_BYTES] += (links.starts[turn, rows] - links.starts[turn, 0] - rows) * message_bytes


@compiled
def _mix(
    links: _Links, now: np.ndarray, sources: np.ndarray, out: np.ndarray, first: int, stop: int
) -> None:
    starts, offset = links.starts[now[0]], -first * out.itemsize
    for row in range(len(out)):
        heard = slice(starts[row], starts[row + 1])
        weighted_sum(out[row], first, stop, sources[heard], offset, links.live_weights[heard])


@inlined
def _is_asleep(faults: _Faults, agent: int) -> bool:
    return (
        faults.sleep > 0 and uniform(subkey(faults.key, 2 * faults.clock[0]), agent) < faults.sleep
    )


@compiled
def _drop_links(
    links: _Links,
    now: np.ndarray,
    faults: _Faults,
    round_: int,
    message_bytes: int,
    costs: np.ndarray,
) -> None:
    """A link fails in both directions at once, and its weight goes to the listener itself."""
    starts = links.starts[now[0]]
    key = subkey(subkey(faults.key, 2 * faults.clock[0] + 1), round_)
    for row in range(len(starts) - 1):
        listener, own, lost = links.first_agent + row, 0, 0.0
        for link in range(starts[row], starts[row + 1]):
            speaker = links.speakers[link]
            links.live_weights[link] = links.weights[link]
            chance = uniform(subkey(key, min(speaker, listener)), max(speaker, listener))
            if speaker == listener:
                own = link
            elif (
                chance < faults.link_failure
                or _is_asleep(faults, speaker)
                or _is_asleep(faults, listener)
            ):
                lost += links.weights[link]
                links.live_weights[link] = 0.0
                costs[_BYTES] -= message_bytes
        links.live_weights[own] += lost


@compiled
def _hold_sleepers(new: np.ndarray, old: np.ndarray, faults: _Faults, first_agent: int) -> None:
    for row in range(len(new)):
        if _is_asleep(faults, first_agent + row):
            for at in range(new.shape[1]):
                new[row, at] = old[row, at]


@compiled
def _count_gradients(
    costs: np.ndarray, calls: float, faults: _Faults, first_agent: int, rows: int
) -> None:
    awake = rows
    for row in range(rows if faults.sleep > 0 else 0):
        awake -= _is_asleep(faults, first_agent + row)
    costs[_GRADIENTS] += calls * awake
