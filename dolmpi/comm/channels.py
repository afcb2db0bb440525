"""The exchanges that go by channel: coded, perhaps several in one message, and perhaps late."""

from collections import deque
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dolmpi.comm.codecs.coder import Coder, shapes_of
from dolmpi.comm.codecs.form import Bytes
from dolmpi.comm.copies import Copies, mix
from dolmpi.comm.faults import Faults, drop_links, find_sleepers
from dolmpi.comm.links import Links, traffic
from dolmpi.comm.transport import TURN
from dolmpi.comm.world import World
from dolmpi.engine import operations as ops
from dolmpi.engine.jit.calls import Op
from dolmpi.engine.machine import INDEX, STEP
from dolmpi.network import Network
from dolmpi.network.compression import checked

if TYPE_CHECKING:
    from dolmpi.comm.point_to_point import PointToPoint

_LENGTH = np.dtype("<i8")  # of each agent's message but the last, where several go together
Peers = dict[int, np.ndarray]  # agents, by rank


class _Outgoing(NamedTuple):
    """A message from each hosted agent, on one channel."""

    copies: Copies
    turn: int
    messages: Bytes
    lengths: np.ndarray


class Channels:
    """A link that fails is left out of that round's mix, and delivers later, so copies never part.
    Its message is therefore billed all the same."""

    def __init__(
        self,
        world: World,
        network: Network,
        transport: "PointToPoint | None",
        weighed: Callable[[str], tuple[Links, Links]],
        faults: Faults,
        now: np.ndarray,
        bill: Callable[..., None],
    ) -> None:
        self._world, self._network, self._transport = world, network, transport
        self._weighed = weighed
        self._faults, self._now, self._bill = faults, now, bill
        self._hosted = world.hosted(network.agents)
        self._copies: dict[ops.ChannelPlan, Copies] = {}
        self._outbox: list[_Outgoing] = []
        self._in_flight: deque[list[tuple[Copies, int]]] = deque()  # channels and turns
        self._sending: list[Any] = []
        self._asleep = np.zeros(len(self._hosted), bool)
        counts = (np.bincount(turn.speakers) - 1 for turn in network.turns)
        self._listeners = [own[self._hosted.start : self._hosted.stop] for own in counts]

    def bind(self, operation: ops.Post | ops.Collect, array: np.ndarray) -> Op:
        if (plan := operation.channel) not in self._copies:
            compression = checked(plan.compression or self._network.options.compression)
            details = self._weighed("combine")[0], self._network.agents, array.dtype
            self._copies[plan] = Copies(plan, compression, *details)
        action: Any = self._send if isinstance(operation, ops.Post) else self._collect
        return partial(action, operation, self._copies[plan], array)

    def state(self) -> dict[str, np.ndarray]:
        """One row a hosted agent, once all that is under way has arrived."""
        self._receive()
        return {name: rows for own in self._copies.values() for name, rows in own.state().items()}

    def restored(self) -> None:
        """On every rank: the state has been replaced, so neighbours must hear of it."""
        for copies in self._copies.values():
            copies.is_current = False

    def finish(self) -> None:
        """Leave no message under way."""
        self._receive()
        if self._transport:
            self._transport.wait(self._sending)
        self._sending = []

    def _turn(self, round_: int, lag: int) -> int | None:
        """Of the exchange so many steps ago, if there was one."""
        options, clock = self._network.options, self._faults.clock
        exchanges, rest = divmod(int(clock[STEP]) - lag + 1, options.local_steps)
        if rest or exchanges < 1:
            return None
        rounds = (exchanges - 1 + int(clock[INDEX])) * options.gossip_rounds + round_
        return rounds % len(self._network.turns)

    def _send(self, operation: ops.Post, copies: Copies, array: np.ndarray) -> None:
        plan = operation.channel
        rows = array[:, plan.columns.start : plan.columns.stop]
        if plan.feedback:
            copies.gather(rows)
        if (turn := self._turn(operation.route.round, 0)) is None:
            return
        self._prepare(copies)
        if not copies.has_begun[0, 0]:
            self._begin(copies, rows)
        if self._faults.sleep:
            find_sleepers(self._faults, self._hosted.start, self._asleep)
        is_first = self._faults.clock[INDEX] < len(self._network.turns)
        outgoing = _Outgoing(copies, turn, *copies.encode(rows, turn, self._asleep, is_first))
        self._outbox.append(outgoing)
        self._bill(bytes_=outgoing.lengths @ self._listeners[turn])
        if not plan.awaits_next:
            self._dispatch()

    def _collect(self, operation: ops.Collect, copies: Copies, out: np.ndarray) -> None:
        plan, route = operation.channel, operation.route
        turn = self._turn(route.round, plan.delay)
        self._now[TURN] = len(self._network.turns) if turn is None else turn
        if turn is None:
            out[:, plan.columns.start : plan.columns.stop] = 0
            return
        self._prepare(copies)
        self.finish()
        links, refunds = self._weighed(route.weighting)
        if self._network.is_random:
            drop_links(links, refunds, self._now, self._faults, route.round, 0, np.zeros(1))
        starts = links.starts[turn]
        if operation.result == "by link":
            heard = copies.rows[copies.by_link[starts[0] : starts[-1]]]
            out[: len(heard), plan.columns.start : plan.columns.stop] = heard
            return
        sources = starts, links.live_weights, copies.by_link, copies.rows, copies.own[turn]
        mix(*sources, operation.result == "pull", out, plan.columns.start)

    @cached_property
    def _peers(self) -> list[list[Peers]]:
        """Incoming, and outgoing: whose messages pass between this rank and others in each turn."""
        world, turns = self._world, self._network.turns
        hosts = np.repeat(np.arange(world.size), np.diff(world.bounds(self._network.agents)))
        return [
            [
                {rank: agents[hosts_ == rank] for rank in np.unique(hosts_).tolist()}
                for agents, counts in zip(side.agents, side.counts, strict=True)
                for hosts_ in [np.repeat(side.peers, counts)]
            ]
            for side in traffic(turns, hosts, world.rank, np.arange(world.size) != world.rank)
        ]

    def _dispatch(self) -> None:
        """All that is in the outbox, as one message to each rank that listens."""
        outbox, self._outbox = self._outbox, []
        self._bill(rounds=1)
        if not self._transport:
            return
        by_rank: dict[int, list[np.ndarray]] = {}
        for _, turn, (buffer, starts), lengths in outbox:
            for rank, agents in self._peers[1][turn].items():
                rows = agents - self._hosted.start
                spans = zip(starts[rows].tolist(), lengths[rows].tolist(), strict=True)
                by_rank.setdefault(rank, []).extend(buffer[at : at + size] for at, size in spans)
        for rank, parts in by_rank.items():
            header = np.array([len(part) for part in parts[:-1]], _LENGTH).view(np.uint8)
            whole = np.concatenate([header, *parts]) if len(header) else parts[0]
            self._send_to(rank, whole)
        self._in_flight.append([(outgoing.copies, outgoing.turn) for outgoing in outbox])

    def _send_to(self, rank: int, message: np.ndarray) -> None:
        assert self._transport
        self._sending += self._transport.send(rank, message)
        if self._world.sent is not None:
            self._world.sent += len(message)

    def _receive(self) -> None:
        while self._transport and self._in_flight:
            by_rank: dict[int, list[tuple[Copies, np.ndarray, int]]] = {}
            for copies, turn in self._in_flight.popleft():
                for rank, agents in self._peers[0][turn].items():
                    by_rank.setdefault(rank, []).append((copies, agents, turn))
            for rank, due in by_rank.items():
                first = (sum(len(agents) for _, agents, _ in due) - 1) * _LENGTH.itemsize
                most = sum(len(agents) * copies.capacity for copies, agents, _ in due)
                whole = self._transport.receive(rank, first + most)
                edges = np.cumsum([first, *whole[:first].view(_LENGTH), 0])
                edges[-1] = len(whole)
                for copies, agents, turn in due:
                    own, edges = edges[: len(agents) + 1], edges[len(agents) :]
                    copies.hear(Bytes(whole, own[:-1]), own[1:] - own[:-1], agents, turn)

    def _begin(self, copies: Copies, rows: np.ndarray) -> None:
        """A coarse codec would take long to send what all agents start from, such as a model's
        weights. So its copies start as agent 0's first message, which all hear once."""
        copies.has_begun[:] = 1
        if copies.is_coarse and not copies.plan.is_refined:
            coder = Coder("16bit", list(shapes_of(copies.plan.segments)), rows.dtype)
            first = np.nan_to_num(rows[:1], posinf=0, neginf=0)
            (buffer, start), lengths = coder.encode(first, first[:, :0])
            message = np.array(self._world.broadcast(buffer[: lengths[0]]))
            coder.add(Bytes(message, start), base := np.zeros_like(first), start)
            copies.rows[:] = base
            self._bill(bytes_=len(message) * (self._network.agents - 1) * (not self._hosted.start))

    def _prepare(self, copies: Copies) -> None:
        """After a resume, each rank tells its listeners what its agents' copies are."""
        was_current, copies.is_current = copies.is_current, True
        if was_current or not self._transport or (copies.plan.feedback and not copies.plan.delay):
            return
        if not copies.has_begun[0, 0]:
            copies.rows[:] = 0
            return
        self.finish()
        for turn, (incoming, outgoing) in enumerate(zip(*self._peers, strict=True)):
            for rank, agents in outgoing.items():
                own = copies.rows[copies.places(agents, turn)]
                self._send_to(rank, own.reshape(-1).view(np.uint8))
            for rank, agents in incoming.items():
                whole = self._transport.receive(rank, len(agents) * copies.rows[0].nbytes)
                heard = whole.view(copies.rows.dtype).reshape(len(agents), -1)
                copies.rows[copies.places(agents, turn)] = heard
