"""Exchanges that mix whatever messages have arrived."""

import math
import statistics
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from dolmpi.asynchrony.delays import Delays
from dolmpi.asynchrony.exchange import Exchange
from dolmpi.asynchrony.messages import Bundle, bundles
from dolmpi.comm.communicator import Communicator
from dolmpi.comm.faults import cut_links
from dolmpi.engine.jit.calls import Op
from dolmpi.engine.machine import STEP, Transfer
from dolmpi.engine.operations import Route
from dolmpi.network import Network
from dolmpi.problems.base import Block

_JITTER_SECONDS = 2e-3


class LateCommunicator(Communicator):
    """A rank waits about one step's time for a message, and not at all for a neighbour that is
    known to be late, unless that is `staleness` exchanges behind. It sends nothing more to one
    that has not taken its last messages, so no queue grows on a slow link or at a stalled rank."""

    def __init__(
        self, block: Block, network: Network, clock: np.ndarray, cleanup: ExitStack, device: Any
    ) -> None:
        """Collective."""
        site, self._block, self._compressed = block.site, block, network.options
        plain = network.changed(compression=None, damping=None)
        self._mailbox: Any = None
        super().__init__(site.world, plain, block.start, clock, site.seed, False, cleanup, device)
        self.exchanging = self.exchanging._replace(is_lossy=bool(network.options.compression))
        self._delays = Delays(network.options, site.seed)
        self._is_simulated = network.options.simulates_delays
        self.staleness = np.full(len(self._hosted), network.options.most_staleness)  # all alike
        self.skipped = 0  # steps that count as taken, though this rank left them out
        self.is_bounded = True  # by that, and not by other means
        self._outgoing, self._incoming = bundles(network, self._hosts, site.world.rank)
        self._exchanges: dict[int, Exchange] = {}  # by the identity of their routes
        self._late_ranks: set[int] = set()
        self._tally = np.zeros((len(self._hosted), 2), np.int64)  # messages due, and late
        self._unshared = np.zeros((network.agents, 2), np.int64)  # the same, as seen from here
        self._busy_seconds: deque[float] = deque([0.0], maxlen=5)  # of the last steps
        self._idle_at, self._lag = time.perf_counter(), 0

    def transfer(self, route: Route, width: int, is_first: bool, is_nested: bool) -> Transfer:
        if id(route) not in self._exchanges:
            late = self._compressed.late_messages
            slots = min(self._delays.slowdown, self._compressed.most_staleness + 1) if late else 1
            links = self._outgoing, self._incoming
            details = self._block, self._compressed, links, width, slots
            self._exchanges[id(route)] = Exchange(len(self._exchanges), route, *details)
        exchange, message = self._exchanges[id(route)], self._own_message[:, :width]

        def finish(out: Any, mixes: bool) -> list[Op]:
            return [partial(self._exchange, exchange, message, out)]

        return Transfer(message, [], finish)

    def is_behind(self) -> bool:
        """Whether a neighbour has taken at least two steps more."""
        self._lag -= 1
        return self._lag >= 1

    def rows(self) -> dict[str, np.ndarray]:
        """Collective: all that is on its way to the hosted agents, and their messages' tally."""
        self._drain()
        seen = np.sum(self._world.allgather(self._unshared), axis=0)
        self._tally += seen[self._hosted.start : self._hosted.stop]
        self._unshared[:] = 0
        return {"tally": self._tally} | {
            f"{name}{exchange.number}": getattr(exchange, name)
            for exchange in self._exchanges.values()
            for name in ("inbox", "weights", "reserve", "excess")
        }

    def restore_rows(self, saved: dict[str, np.ndarray]) -> None:
        """Collective."""
        for name, rows in self.rows().items():
            rows[:] = saved[name]
        for exchange in self._exchanges.values():
            exchange.start_over()

    @property
    def _lead(self) -> float:
        """The most exchanges by which this rank may be ahead of one that it listens to."""
        return 0 if self._is_simulated else self.staleness[0] if self.is_bounded else math.inf

    def _connect(self, like: np.ndarray, tiles: int, cleanup: ExitStack) -> None:
        from dolmpi.comm.mailbox import Mailbox

        self._mailbox = Mailbox(self._world, self.waited, cleanup)  # type: ignore[arg-type]
        cleanup.push(self._close)

    def _close(self, error: object, *_: object) -> None:
        """After an error, other ranks may never take or send what is due."""
        if not error:
            self._drain()

    def _drain(self) -> None:
        if self._mailbox:
            self._mailbox.drain(self._poll_all)

    def _poll_all(self) -> None:
        for exchange in self._exchanges.values():
            for bundle in self._incoming:
                self._poll(exchange, bundle)

    def _exchange(self, exchange: Exchange, message: Any, out: Any) -> None:
        step, options = int(self._faults.clock[STEP]), self._options
        if (step + 1) % options.local_steps:
            out[...] = message
            return
        if not exchange.number:
            self._busy_seconds.append(time.perf_counter() - self.waited[0] - self._idle_at)
            self._idle_at += self._busy_seconds[-1]
        exchange.count = count = (step + self.skipped) // options.local_steps + 1
        turn = ((count - 1) * self.rounds + exchange.route.round) % len(self._network.turns)
        own = message.cpu().numpy() if self._device else message
        local = self._send(exchange, own, turn)
        for bundle in self._incoming:
            if bundle.rank == self._world.rank:
                exchange.take(bundle, local, self._lateness(bundle, exchange))
            else:
                self._listen(exchange, bundle, turn)
        mixed = exchange.mixed(own, turn)
        out[...] = out.new_tensor(mixed) if self._device else mixed
        self._lag = (max(exchange.heard.values(), default=0) - count) * options.local_steps

    def _send(self, exchange: Exchange, own: np.ndarray, turn: int) -> Any:
        """Gives the message for this rank's own agents."""
        local, sent = None, 0
        exchange.begin(own)
        for bundle in self._outgoing:
            weights, is_local = bundle.weights[turn], bundle.rank == self._world.rank
            if self._options.link_failure:
                ends = bundle.speakers, bundle.listeners
                cut_links(weights := weights.copy(), *ends, self._faults, exchange.route.round)
            if self._is_simulated:
                lateness = self._lateness(bundle, exchange)
                np.add.at(self._unshared, bundle.speakers, np.c_[weights, weights * lateness] != 0)
                weights = weights * (lateness >= 0)
            elif not is_local and self._lead:
                weights = weights * self._mailbox.has_room(bundle.rank, exchange.number)
            message, size = exchange.message(bundle, own, weights)
            sent += size
            if is_local:
                local = message
            else:
                self._mailbox.send(bundle.rank, exchange.number, message, is_notice=not size)
        self._bill(rounds=1, bytes_=sent)
        return local

    def _listen(self, exchange: Exchange, bundle: Bundle, turn: int) -> None:
        def has_heard(count: float) -> Callable[[], bool]:
            return lambda: self._poll(exchange, bundle) >= count

        count, is_due = exchange.count, bundle.weights[turn] > 0
        is_awaited = is_due.any() and bundle.rank not in self._late_ranks
        patience = statistics.median(self._busy_seconds) + _JITTER_SECONDS
        self._mailbox.wait(has_heard(count), patience * is_awaited)
        self._mailbox.wait(has_heard(count - self._lead), math.inf)
        if exchange.heard.get(bundle.rank, 0) >= count:
            self._late_ranks.discard(bundle.rank)
        elif is_due.any():
            self._late_ranks.add(bundle.rank)
        if not self._is_simulated:
            seen = 1, bundle.rank in self._late_ranks
            np.add.at(self._unshared, bundle.speakers[is_due], seen)

    def _poll(self, exchange: Exchange, bundle: Bundle) -> int:
        """Take what has come, and give the latest exchange that the other rank has been heard in.
        A simulation takes nothing early."""
        rank, heard = bundle.rank, exchange.heard
        while rank != self._world.rank and (self._lead or heard.get(rank, 0) < exchange.count):
            message = self._mailbox.take(rank, exchange.number, exchange.most_bytes(bundle))
            if message is None:
                break
            exchange.take(bundle, message, self._lateness(bundle, exchange))
        return heard.get(rank, 0)

    def _lateness(self, bundle: Bundle, exchange: Exchange) -> np.ndarray:
        """Simulated, for each link."""
        if not self._is_simulated:
            return np.zeros(len(bundle.speakers), np.int64)
        links = bundle.speakers * self._network.agents + bundle.listeners
        return self._delays.of_messages(links, exchange.count, self.staleness[0])
