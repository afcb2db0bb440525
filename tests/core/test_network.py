import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import balanced_matrix, directed_matrix, perron
from scipy.sparse import csr_array

import dolmpi as dm
from dolmpi.network.families import FAMILIES


def pattern(graph):
    return nx.to_numpy_array(graph, nodelist=sorted(graph)) + np.eye(len(graph)) > 0


@given(st.sampled_from(sorted(FAMILIES)), st.integers(1, 30), st.sampled_from([None, "averaging"]))
def test_every_family_is_left_stochastic_and_mixes(family, agents, rule):
    network = dm.Network(family, rule, agents=agents)
    turns = network.A.reshape(-1, agents, agents)
    assert (turns >= 0).all()
    np.testing.assert_allclose(turns.sum(axis=1), 1)
    cycle = np.linalg.multi_dot([np.eye(agents), *turns])
    limit = np.linalg.matrix_power(cycle, 2**14)
    np.testing.assert_allclose(limit, np.outer(network.perron, np.ones(agents)), atol=1e-9)


@pytest.mark.parametrize(
    ("family", "graph"),
    [
        ("ring", nx.cycle_graph(12)),
        ("Directed Ring", nx.cycle_graph(12, nx.DiGraph)),
        ("path", nx.path_graph(12)),
        ("star", nx.star_graph(11)),
        ("grid", nx.grid_2d_graph(3, 4)),
        ("complete", nx.complete_graph(12)),
        ("exponential", nx.DiGraph((k, (k + h) % 12) for k in range(12) for h in (1, 2, 4, 8))),
    ],
)
def test_families_are_the_graphs_that_they_name(family, graph):
    np.testing.assert_array_equal(dm.Network(family, agents=12).A > 0, pattern(graph))


def test_an_edge_from_l_to_k_means_that_k_listens():
    network = dm.Network(nx.DiGraph([(0, 1), (1, 2), (2, 0), (0, 2)]))
    expected = [[1 / 2, 1 / 2, 1 / 3], [0, 1 / 2, 1 / 3], [1 / 2, 0, 1 / 3]]
    np.testing.assert_allclose(network.A, expected)
    assert not network.is_balanced


def test_metropolis_is_the_default_on_undirected_graphs():
    network = dm.Network(nx.MultiGraph([(0, 1), (0, 1), (1, 2), (2, 2)]))
    np.testing.assert_allclose(network.A, np.array([[2, 1, 0], [1, 1, 1], [0, 1, 2]]) / 3)


@given(st.integers(4, 40), st.integers(0, 100), st.booleans())
def test_perron_vector_and_gap_match_dense_eigenvalues(agents, seed, sparse):
    matrix = directed_matrix(agents, seed)
    network = dm.Network(csr_array(matrix) if sparse else matrix)
    np.testing.assert_allclose(network.perron, perron(matrix), rtol=1e-8)
    assert network.spectral_gap == pytest.approx(1 - np.sort(abs(np.linalg.eigvals(matrix)))[-2])


def test_a_large_directed_graph_needs_no_dense_matrix():
    agents = 20_000
    graph = nx.cycle_graph(agents, nx.DiGraph)
    graph.add_edges_from(np.random.default_rng(0).integers(agents, size=(3 * agents, 2)).tolist())
    network = dm.Network(graph)
    np.testing.assert_allclose(network.turns[0].sparse() @ network.perron, network.perron, 1e-10)
    assert 0.1 < network.spectral_gap < 0.6


@pytest.mark.parametrize(
    ("graph", "options", "cause"),
    [
        (nx.DiGraph([("a", "b"), ("b", "a"), ("b", "c")]), {}, "not strongly connected.* c and"),
        (np.roll(np.eye(3), 1, axis=0), {}, "not primitive.*period 3"),
        (directed_matrix().T, {}, "columns of A must sum to 1.*transpose"),
        (np.full((2, 2), 0.6), {}, "column 0 sums to 1.2$"),
        (np.ones((2, 2)), {}, "column 0 sums to 2; give an adjacency matrix as an edge list"),
        ([[1.5, 0.5], [-0.5, 0.5]], {}, r"A\[1, 0\] is -0.5"),
        (np.ones((2, 3)), {}, "square"),
        ("directed-ring", {"agents": 4, "rule": "metropolis"}, "needs an undirected graph"),
        ("rnig", {"agents": 4}, "did you mean 'ring'"),
        ("ring", {"agents": 4, "rule": "metropolys"}, "did you mean 'metropolis'"),
        ("ring", {}, "needs a number of agents"),
        ("ring", {"agents": 0}, "at least 1"),
        ("complete", {"agents": 100_000}, "too large"),
        ("random", {"agents": 50, "probability": 0.001}, "raise its probability"),
        ("absent.gml", {}, "does not exist"),
        (nx.path_graph(3), {"agents": 4}, "the graph has 3"),
        (directed_matrix(), {"rule": "averaging"}, "its own weights"),
        ([directed_matrix(), balanced_matrix()], {}, "different Perron vectors"),
        ([nx.path_graph(3), np.eye(4)], {}, "differ in their numbers of agents"),
    ],
)
def test_refusals_name_their_cause(graph, options, cause):
    with pytest.raises(dm.InputError, match=cause):
        dm.Network(graph, **options)


def test_a_schedule_need_only_be_connected_over_time():
    halves = [nx.Graph([(0, 1), (2, 3)]), nx.Graph([(1, 2), (3, 0)])]
    assert dm.Network(halves).spectral_gap == pytest.approx(1, abs=1e-3)


def test_a_saved_network_is_read_back_exactly(tmp_path):
    network = dm.Network("one-peer-exponential", agents=6)
    network.save(tmp_path / "network.npz")
    np.testing.assert_array_equal(dm.Network(tmp_path / "network.npz").A, network.A)


def test_public_graphs(public_data):
    assert dm.Network(public_data / "graphs" / "Basnet.gml").spectral_gap > 0
    with pytest.raises(dm.InputError, match="not strongly connected"):
        dm.Network(public_data / "graphs" / "Bandcon.graphml")
