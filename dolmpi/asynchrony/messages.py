"""The links between two ranks, and the message that carries their rows."""

from typing import Any, NamedTuple

import numpy as np

from dolmpi.network import Network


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
    message holds the change; but the first holds the rows themselves, and so sets the copies.

    A message has the count of exchanges, each link's weight and coded length, the rows that go
    whole, and the coded ones.
    """

    def __init__(self, links: int, width: int, dtype: np.dtype, coder: Any) -> None:
        self._width, self._dtype, self._coder = width, dtype, coder
        self._header_bytes = 8 * (1 + 2 * links)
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
        links, lengths = np.flatnonzero(weights), np.zeros(len(weights))
        rows = whole = own[places[links]]
        parts = []
        if self._coder:
            changes = rows - self._copies[links]
            is_coded = self.has_copy[links] & np.isfinite(changes).all(axis=1)
            self._copies[links[~is_coded]] = whole = rows[~is_coded]
            if len(coded := links[is_coded]):
                memory = self._memory[coded]
                written, lengths[coded] = self._coder.encode(changes[is_coded], memory)
                self._coder.add(written, self._copies, coded)
                self._memory[coded], ends = memory, written.cursors + lengths[coded].astype(int)
                parts = [
                    written.buffer[slice(*span)] for span in zip(written.cursors, ends, strict=True)
                ]
            rows, self.has_copy[links] = self._copies[links], True
        header = np.concatenate([[count], weights, lengths]).view(np.uint8)
        message = np.concatenate([header, whole.reshape(-1).view(np.uint8), *parts])
        return message, rows, len(message) - len(header)

    def read(self, message: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
        """Its count of exchanges, each link's weight, and the rows of those that have one."""
        header, body = message[: self._header_bytes].view(float), message[self._header_bytes :]
        weights, lengths = header[1:].reshape(2, -1)
        whole, coded = np.flatnonzero(weights * (lengths == 0)), np.flatnonzero(lengths)
        size = len(whole) * self._width * self._dtype.itemsize
        rows = body[:size].view(self._dtype).reshape(len(whole), self._width)
        if self._coder:
            from dolmpi.comm.codecs.form import Bytes

            starts = (size + lengths.cumsum() - lengths).astype(np.int64)
            self._coder.add(Bytes(body, starts[coded]), self._copies, coded)
            self._copies[whole] = rows
            rows = self._copies[weights != 0]
        return int(header[0]), weights, rows
