"""Splitting a graph into turns in which each agent hears one other at most."""

from collections.abc import Iterator

import numpy as np

from dolmpi.errors import InputError
from dolmpi.network.links import Graph

MOST_TURNS, _MOST_LINKS = 256, 1_000_000


def one_peer_turns(graph: Graph) -> list[Graph]:
    """Together they have all of its links. An agent is heard in a turn just when it hears, so
    equal weights make each turn doubly stochastic."""
    if len(graph.speakers) > _MOST_LINKS:
        raise InputError(f"one_peer takes graphs of up to {_MOST_LINKS:,} links")
    turns = []
    for turn in _pairs(graph) if graph.is_symmetric() else _cycles(graph):
        turns.append(turn)
        if len(turns) > MOST_TURNS:
            raise InputError(
                f"with one_peer this graph needs over {MOST_TURNS} turns; use a sparser one, "
                "such as exponential"
            )
    return turns or [graph]


def _pairs(graph: Graph) -> Iterator[Graph]:
    """Greedy matchings, of the links that no earlier one has."""
    is_upward = graph.speakers > graph.listeners
    left = np.c_[graph.listeners, graph.speakers][is_upward].tolist()
    while left:
        busy: set[int] = set()
        matched, later = [], []
        for pair in left:
            if busy.isdisjoint(pair):
                busy.update(pair)
                matched.append(pair)
            else:
                later.append(pair)
        left, ends = later, np.array(matched)
        yield Graph.of(graph.agents, ends[:, 0], ends[:, 1], directed=False)


def _cycles(graph: Graph) -> Iterator[Graph]:
    """Disjoint cycles with as many new links as can be, and of old ones as few."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    agents, own = graph.agents, np.arange(graph.agents)
    ends = np.r_[graph.listeners, own].astype(np.intc), np.r_[graph.speakers, own].astype(np.intc)
    is_new = np.ones(len(graph.speakers), bool)
    while is_new.any():
        costs = np.r_[np.where(is_new, 1.0, agents + 2), np.full(agents, agents + 1)]
        _, heard = min_weight_full_bipartite_matching(csr_array((costs, ends), (agents, agents)))
        is_used = heard[graph.listeners] == graph.speakers
        if not (is_new & is_used).any():  # a link on no cycle: the graph is refused later
            return
        is_new &= ~is_used
        yield Graph.of(agents, heard, own, directed=True)
