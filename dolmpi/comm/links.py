"""One rank's share of the network: the links into its agents, and the rows that cross to others."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dolmpi.network import Network
from dolmpi.network.links import Weights


class Links(NamedTuple):
    """The links into hosted agents. A last turn, in which agents hear only themselves, serves
    local steps. In turn t, row r's links are those from starts[t, r] up to starts[t, r + 1]."""

    starts: np.ndarray
    speakers: np.ndarray
    weights: np.ndarray
    live_weights: np.ndarray  # after this round's failures
    first_agent: int


class Traffic(NamedTuple):
    """Rows that travel one way between this rank and its peers, in each turn of the schedule."""

    peers: np.ndarray
    agents: list[np.ndarray]  # whose rows, by peer and then by agent
    counts: np.ndarray  # how many, by turn and peer

    @property
    def most_rows(self) -> int:
        return int(self.counts.sum(axis=1).max())


def links_into(turns: Sequence[Weights], hosted: range) -> Links:
    edges = np.arange(hosted.start, hosted.stop + 1)
    starts, speakers, weights, count = [], [], [], 0
    for turn in turns:
        bounds = turn.listeners.searchsorted(edges)
        starts.append(count + bounds - bounds[0])
        speakers.append(turn.speakers[bounds[0] : bounds[-1]])
        weights.append(turn.values[bounds[0] : bounds[-1]])
        count += len(speakers[-1])
    starts.append(count + edges - hosted.start)
    values = np.concatenate([*weights, np.ones(len(hosted))])
    everyone = np.concatenate([*speakers, edges[:-1]])
    return Links(np.array(starts), everyone, values, values.copy(), hosted.start)


def weighed(network: Network, weighting: str, hosted: range) -> tuple[Links, Links]:
    """The links into the hosted agents under one of `Route`'s weightings; and, as links too, what
    each agent adds to its own weight when it cannot reach that other agent."""
    turns, perron = network.turns, network.perron
    if weighting == "push":
        counts = [np.bincount(turn.speakers)[turn.speakers] for turn in turns]
        turns = [turn._replace(values=1 / own) for turn, own in zip(turns, counts, strict=True)]
    links = links_into(turns, hosted)
    # On a balanced network, a link's two ends would get back the same.
    if (
        not network.is_random
        or weighting == "combine"
        or (weighting == "conserve" and network.is_balanced)
    ):
        return links, links
    reversed_turns = []
    for agents, speakers, listeners, values in turns:
        if weighting == "conserve":
            values = values * perron[listeners] / perron[speakers]
        order = np.argsort(speakers, kind="stable")
        reversed_turns.append(Weights(agents, listeners[order], speakers[order], values[order]))
    return links, links_into(reversed_turns, hosted)


def traffic(
    turns: Sequence[Weights], hosts: np.ndarray, rank: int, is_peer: np.ndarray
) -> tuple[Traffic, Traffic]:
    """The traffic from and to those ranks that `is_peer` marks. `hosts` has each agent's rank."""
    incoming, outgoing = [], []
    for turn in turns:
        speaking, listening = hosts[turn.speakers], hosts[turn.listeners]
        heard = (listening == rank) & is_peer[speaking]
        told = (speaking == rank) & is_peer[listening]
        incoming.append(np.unique(speaking[heard] * len(hosts) + turn.speakers[heard]))
        outgoing.append(np.unique(listening[told] * len(hosts) + turn.speakers[told]))
    return _traffic(incoming, len(hosts)), _traffic(outgoing, len(hosts))


def _traffic(codes: list[np.ndarray], agents: int) -> Traffic:
    peers = np.unique(np.concatenate(codes) // agents)
    counts = [np.bincount(peers.searchsorted(turn // agents), None, len(peers)) for turn in codes]
    return Traffic(peers, [turn % agents for turn in codes], np.array(counts))
