"""The arithmetic of one of a step's exchanges, when its messages come early, late or not at all.

A message is a row u and a weight c, which is the link's entry of A. A plain exchange gives

    u + sum of c (u_heard - u)

over the messages that have come, so agents that agree stay so. One that conserves is push-sum
(Kempe, Dobra and Gehrke, 2003): the speaker gives up what the listener will get, and sends in
proportion to the weight that it has. An agent gives out its share by unit of weight, and keeps the
rest in reserve. So the tracker's sum counts each agent's gradient once, whatever its speed.
"""

from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from dolmpi.asynchrony.messages import Bundle, Wire
from dolmpi.engine.jit import compiled
from dolmpi.engine.operations import Route
from dolmpi.network.options import NetworkOptions
from dolmpi.problems.base import Block


class Exchange:
    def __init__(
        self,
        number: int,
        route: Route,
        block: Block,
        options: NetworkOptions,
        links: tuple[list[Bundle], list[Bundle]],
        width: int,
        slots: int,
    ) -> None:
        """`links` leave this rank, and reach it. A message may be held for `slots - 1` counts."""
        self.number, self.route, self.count = number, route, 0
        self.heard: dict[int, int] = {}  # by rank: the latest count
        self._conserves, self._damping = route.weighting == "conserve", options.damping or 1.0
        hosted, dtype, site = len(block.start), block.start.dtype, block.site
        self._first, self._perron = site.hosted.start, site.perron
        self._coder = coder = _coder(options.compression, block, width)
        self._outgoing, self._incoming = (
            {bundle.rank: Wire(len(bundle.speakers), width, dtype, coder) for bundle in own}
            for own in links
        )
        self._usual = np.zeros((len(links[1][0].weights) if links[1] else 1, hosted))  # by turn
        for bundle in links[1]:
            np.add.at(self._usual.T, bundle.listeners - self._first, bundle.weights.T)
        # What has come for each of the next counts: the sum of c u, and that of c.
        self.inbox, self.weights = (
            np.zeros((hosted, slots, width), dtype),
            np.zeros((hosted, slots)),
        )
        self.reserve = np.zeros((hosted, width * self._conserves), dtype)
        self.excess = np.zeros(hosted)  # of an agent's weight over 1

    def start_over(self) -> None:
        """After a restore, when the two ends of a link may be on other ranks than before."""
        self.heard.clear()
        for wire in self._outgoing.values():
            wire.has_copy[:] = False

    def most_bytes(self, bundle: Bundle) -> int:
        return self._incoming[bundle.rank].most_bytes

    def begin(self, own: np.ndarray) -> None:
        self._shares = self._damping * (1 + self.excess)
        self._as_sent = own.copy() if self._coder and not self._conserves else own

    def message(
        self, bundle: Bundle, own: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, int]:
        """For the links that have a weight; and the bytes of its rows."""
        places = bundle.speakers - self._first
        weights = weights * self._shares[places]
        message, rows, size = self._outgoing[bundle.rank].write(self.count, weights, own, places)
        links = np.flatnonzero(weights)
        if self._conserves:
            given = -(weights * self._perron[bundle.listeners] / self._perron[bundle.speakers])
            _add(self.reserve, self.excess, places[links], given[links], rows)
        elif self._coder:  # what the codec lost must not move the centroid
            self._as_sent[places[links]] = rows
        return message, size

    def take(self, bundle: Bundle, message: np.ndarray, lateness: np.ndarray) -> None:
        """Each link's row counts so many exchanges later."""
        self.heard[bundle.rank], weights, rows = self._incoming[bundle.rank].read(message)
        links, (_, slots, width) = np.flatnonzero(weights), self.inbox.shape
        ahead = (self.count + lateness[links]) % slots
        places = (bundle.listeners[links] - self._first) * slots + ahead
        _add(self.inbox.reshape(-1, width), self.weights.reshape(-1), places, weights[links], rows)

    @np.errstate(all="ignore")
    def mixed(self, own: np.ndarray, turn: int) -> np.ndarray:
        slot, dtype = self.count % self.inbox.shape[1], own.dtype
        arrived, weight = self.inbox[:, slot], self.weights[:, slot]
        if self._conserves:
            self.reserve += arrived
            self.excess += weight
            change = self.reserve - self.excess[:, None].astype(dtype) * own
            change /= np.maximum(1 + self.excess, 1)[:, None].astype(dtype)
            self.reserve -= change
        else:
            change = arrived - weight[:, None].astype(dtype) * self._as_sent
            change /= np.maximum(1 + weight - self._usual[turn], 1)[:, None].astype(dtype)
        arrived[:], weight[:] = 0, 0
        change += own
        return change


def _coder(compression: Any, block: Block, width: int) -> Any:
    """For the segments that make up a message of that width."""
    if not compression:
        return None
    from dolmpi.comm.codecs.coder import Coder, shapes_of

    segments = block.segments
    ends = combinations_with_replacement(range(len(segments)), 2)
    runs = (segments[first : last + 1] for first, last in ends)
    run = next(run for run in runs if sum(len(each.columns) for each in run) == width)
    return Coder(compression, list(shapes_of(run)), block.start.dtype)


@compiled
def _add(
    sums: np.ndarray, totals: np.ndarray, places: np.ndarray, weights: np.ndarray, rows: np.ndarray
) -> None:
    for link in range(len(places)):
        total, row, weight = sums[places[link]], rows[link], sums.dtype.type(weights[link])
        totals[places[link]] += weight
        for at in range(len(total)):
            total[at] += weight * row[at]
