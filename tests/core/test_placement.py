"""Blocks of agents go to hosts so that few links cross."""

import networkx as nx
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import dolmpi as dm
from dolmpi.network.placement import place


def crossing(graph, hosts, agents_each=1):
    """The edges between hosts before and after."""
    bounds = np.arange(len(hosts) + 1) * agents_each
    blocks = place(dm.Network(graph).turns, bounds, hosts)
    assert blocks[0] == 0 and sorted(blocks) == list(range(len(hosts)))
    homes = (np.repeat(own, agents_each) for own in (hosts, hosts[np.argsort(blocks)]))
    counts = [sum(home[u] != home[v] for u, v in graph.edges) for home in homes]
    assert counts[1] < counts[0] or list(blocks) == sorted(blocks)
    return counts


def test_a_ring_that_is_dealt_round_the_hosts_is_cut_once_for_each():
    assert crossing(nx.cycle_graph(48), np.arange(24) % 4, agents_each=2) == [24, 4]


def test_cliques_are_found_whatever_their_numbers():
    graph = nx.ring_of_cliques(4, 6)
    graph = nx.relabel_nodes(graph, dict(enumerate(np.random.default_rng(0).permutation(24))))
    assert crossing(graph, np.arange(24) // 6)[1] == 4


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 3), min_size=4, max_size=20), st.integers(0, 100))
def test_no_more_links_ever_cross(hosts, seed):
    graph = nx.connected_watts_strogatz_graph(len(hosts), 3, 0.5, seed=seed)
    before, after = crossing(graph, np.unique(hosts, return_inverse=True)[1])
    assert after <= before
