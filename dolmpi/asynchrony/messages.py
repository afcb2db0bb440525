"""The links between two ranks, and the message that carries their rows."""

from typing import Any, NamedTuple

import numpy as np

from dolmpi.network import Network

_COUNT, _IS_CODED, _HEADER = range(3)  # then each link's weight, and where its row begins


class Bundle(NamedTuple):
    """The links from this rank's agents to another's, or from those to these, by speaker."""

    rank: int
    speakers: np.ndarray
    listeners: np.ndarray
    weights: np.ndarray  # by turn and link; zero where the turn lacks it


def bundles(network: Network, hosts: np.ndarray, rank: int) -> tuple[list[Bundle], list[Bundle]]:
    """Those that leave the rank and those that reach it, its own included, by the other rank."""
    agents, codes, values = network.agents, [], []
    for turn in network.turns:
        is_near = (hosts[turn.speakers] == rank) | (hosts[turn.listeners] == rank)
        is_near &= turn.speakers != turn.listeners
        codes.append(turn.speakers[is_near].astype(np.int64) * agents + turn.listeners[is_near])
        values.append(turn.values[is_near])
    links = np.unique(np.concatenate(codes))
    weights = np.zeros((len(codes), len(links)))
    for row, own, value in zip(weights, codes, values, strict=True):
        row[links.searchsorted(own)] = value
    speakers, listeners = np.divmod(links, agents)

    def grouped(here: np.ndarray, there: np.ndarray) -> list[Bundle]:
        others = np.unique(there[here == rank]).tolist()
        chosen = ((other, (here == rank) & (there == other)) for other in others)
        return [Bundle(other, speakers[at], listeners[at], weights[:, at]) for other, at in chosen]

    return grouped(hosts[speakers], hosts[listeners]), grouped(hosts[listeners], hosts[speakers])


class Wire:
    """One end of a bundle. With a coder, both ends keep a copy of each link's last row, and a
    message holds the change; but the first holds the rows themselves, and so sets the copies."""

    def __init__(self, links: int, width: int, dtype: np.dtype, coder: Any) -> None:
        self._links, self._width, self._dtype, self._coder = links, width, dtype, coder
        self._header_bytes = 8 * (_HEADER + 2 * links)
        row_bytes = max(width * dtype.itemsize, coder.capacity if coder else 0)
        self.most_bytes = self._header_bytes + links * row_bytes
        self._copies = np.zeros((links * bool(coder), width), dtype)
        self._memory = np.zeros((links, coder.remembers if coder else 0), dtype)
        self.has_copy = np.zeros(links, bool)

    def write(
        self, count: int, weights: np.ndarray, own: np.ndarray, places: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, int]:
        """The message with `own[places]` for the links that have a weight; those rows as they will
        be read; and the bytes that they take."""
        links, header = np.flatnonzero(weights), np.zeros(self._header_bytes // 8)
        header[_COUNT], header[_HEADER : _HEADER + self._links] = count, weights
        rows = own[places[links]]
        parts = [rows.reshape(-1).view(np.uint8)]
        if self._coder and len(links):
            changes = rows - self._copies[links]
            if self.has_copy[links].all() and np.isfinite(changes).all():
                memory = self._memory[links]
                coded, lengths = self._coder.encode(changes, memory)
                self._coder.add(coded, self._copies, links)
                self._memory[links], rows = memory, self._copies[links]
                header[_IS_CODED] = 1
                header[_HEADER + self._links + links] = lengths.cumsum() - lengths
                spans = zip(coded.cursors, coded.cursors + lengths, strict=True)
                parts = [coded.buffer[first:stop] for first, stop in spans]
            else:
                self._copies[links], self.has_copy[links] = rows, True
        return np.concatenate([header.view(np.uint8), *parts]), rows, sum(map(len, parts))

    def read(self, message: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
        """Its count of exchanges, each link's weight, and the rows of those that have one."""
        header, body = message[: self._header_bytes].view(float), message[self._header_bytes :]
        weights, starts = header[_HEADER:].reshape(2, -1)
        links = np.flatnonzero(weights)
        if header[_IS_CODED]:
            from dolmpi.comm.codecs.form import Bytes

            self._coder.add(Bytes(body, starts[links].astype(np.int64)), self._copies, links)
            rows = self._copies[links]
        else:
            rows = body.view(self._dtype).reshape(len(links), self._width)
            if self._coder:
                self._copies[links] = rows
        return int(header[_COUNT]), weights, rows
