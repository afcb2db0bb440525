"""Which agents' rows cross between which ranks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dolmpi.network.links import Weights


class Route(NamedTuple):
    """Rows that travel one way between this rank and its peers, in each turn of the schedule."""

    peers: np.ndarray
    agents: list[np.ndarray]  # whose rows, by peer and then by agent
    counts: np.ndarray  # how many, by turn and peer

    @property
    def most_rows(self) -> int:
        return int(self.counts.sum(axis=1).max())


def routes(
    turns: Sequence[Weights], hosts: np.ndarray, rank: int, in_reach: np.ndarray
) -> tuple[Route, Route]:
    """The incoming and outgoing routes. Nothing travels to a rank whose memory is `in_reach`."""
    incoming, outgoing = [], []
    for turn in turns:
        speaking, listening = hosts[turn.speakers], hosts[turn.listeners]
        heard = (listening == rank) & ~in_reach[speaking]
        told = (speaking == rank) & ~in_reach[listening]
        incoming.append(np.unique(speaking[heard] * len(hosts) + turn.speakers[heard]))
        outgoing.append(np.unique(listening[told] * len(hosts) + turn.speakers[told]))
    return _route(incoming, len(hosts)), _route(outgoing, len(hosts))


def _route(codes: list[np.ndarray], agents: int) -> Route:
    peers = np.unique(np.concatenate(codes) // agents)
    counts = [np.bincount(peers.searchsorted(turn // agents), None, len(peers)) for turn in codes]
    return Route(peers, [turn % agents for turn in codes], np.array(counts))
