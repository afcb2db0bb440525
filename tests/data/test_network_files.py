import gzip

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import io, sparse

from dolmpi.errors import InputError
from dolmpi.network import Network
from dolmpi.readers.networks import read_network

NESTED = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns"><graph edgedefault="undirected">
<node id="a"/><node id="group"><graph><node id="inner"/></graph></node>
<edge source="a" target="group"/></graph></graphml>"""


def network_of(folder, text, **options):
    (folder / "net.txt").write_text(text)
    return read_network(folder / "net.txt", **options)


def links(graph):
    return {frozenset(map(str, edge)) for edge in graph.edges()}


@pytest.mark.parametrize(
    ("name", "nodes", "edges", "components"),
    [
        ("Abilene.graphml", 11, 14, 1),
        ("Abilene.gml", 11, 14, 1),
        ("Airtel.graphml", 16, 26, 1),
        ("Airtel.gml", 16, 26, 1),
        ("Geant2012.graphml", 40, 61, 1),
        ("Basnet.gml", 7, 6, 1),
        ("Bandcon.graphml", 22, 28, 2),
    ],
)
def test_the_topology_zoo(public_data, name, nodes, edges, components):
    graph = read_network(public_data / "graphs" / name)
    assert type(graph) is nx.Graph
    assert (len(graph), graph.number_of_edges()) == (nodes, edges)
    assert nx.number_connected_components(graph) == components


def test_both_formats_give_the_same_labelled_nodes(public_data):
    gml, graphml = (read_network(public_data / f"graphs/Airtel.{x}") for x in ("gml", "graphml"))
    assert list(gml) == list(graphml)
    assert list(gml)[:2] == ["Los Angeles", "Chennai"]
    assert links(gml) == links(graphml)


@given(st.integers(3, 12), st.booleans(), st.integers(0, 99), st.integers(0, 3))
def test_whatever_networkx_writes_comes_back(tmp_path_factory, size, directed, seed, writer):
    graph = nx.gnp_random_graph(size, 0.3, seed, directed)
    nx.add_cycle(graph, range(size))
    path = tmp_path_factory.getbasetemp() / "graph.gz"
    (nx.write_edgelist, nx.write_gml, nx.write_graphml, nx.write_pajek)[writer](graph, path)
    found = read_network(path, directed=directed and writer == 0)
    assert list(found) == [str(node) for node in range(size)]
    assert nx.utils.graphs_equal(found, nx.relabel_nodes(graph, str))


@pytest.mark.parametrize(
    "text",
    [
        "1 2\n2 10\n",
        "# my net\n2,1\n\n10,2\n1,2\n2,2\n",
        "Office network\nfirst;second\n1;2\n2;10\n",
        "Kind,Target,Source,Weight\nx,1,2,0.5\nx,2,10,3\nx,1,10,0\n",
        "1\t2\t0.5\n2\t10\t1.5\n10\t2\t1\n",
        "1.0e+00 2.0e+00\n2.0e+00 1.0e+01\n",
        "1 -- 2 -- 10\n",
    ],
)
def test_edge_lists_as_people_write_them(tmp_path, text):
    graph = network_of(tmp_path, text)
    assert list(graph) == ["1", "2", "10"]
    assert links(graph) == links(nx.path_graph([1, 2, 10]))


def test_names_and_directions(tmp_path):
    graph = network_of(tmp_path, "New York,Paris\nparis ,Oslo\n", directed=True)
    assert list(graph.edges) == [("New York", "Paris"), ("Paris", "Oslo")]
    assert list(network_of(tmp_path, "a -> b\nb <-> c").edges) == [
        tuple(e) for e in ("ab", "bc", "cb")
    ]


@pytest.mark.parametrize(
    "text",
    [
        "0.5,1\n0.5,0\n",
        "1/2 1\n1/2 0",
        ";a;b\na;0,5;1\nb;0,5;0",
        ",a,b\nb,0.5,0\na,0.5,1",
        ",u,v\nu,0.5,1\nv,0.5,0",
    ],
)
def test_weight_matrices(tmp_path, text):
    assert network_of(tmp_path, text).tolist() == [[0.5, 1], [0.5, 0]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "%%MatrixMarket matrix coordinate pattern symmetric\n4 4 4\n2 1\n3 2\n4 3\n4 1\n",
        "%%MatrixMarket matrix array integer symmetric\n4 4\n" + "\n".join("0101010010"),
        "*Vertices 4\n*Arcs\n*Edges\n1 2\n2 3\n3 4\n4 1\n",
        '% a ring\n*Network r\n*vertices 4\n2 "a b"\n*edges\n1 2 5\n2 3 1\n3 4 1\n4 1 1\n1 3 0\n',
        "*Vertices 4\n*Matrix\n0 1 0 1\n1 0 1 0\n0 1 0 1\n1 0 1 0\n",
    ],
)
def test_a_ring_in_matrix_market_and_pajek(tmp_path, text, encoding):
    (tmp_path / "ring.txt").write_text(text, encoding)
    network = Network(tmp_path / "ring.txt")
    assert (network.agents, network.spectral_gap) == (4, pytest.approx(2 / 3))


def test_pajek_arcs_beside_edges_keep_their_direction(tmp_path):
    graph = network_of(tmp_path, '*Vertices 3\n1 "a"\n2 "b"\n3 "c"\n*Arcs\n1 2\n*Edges\n2 3\n')
    assert sorted(graph.edges) == [("a", "b"), ("b", "c"), ("c", "b")]


def test_matrix_market_holds_directed_links_or_weights(tmp_path):
    weights = np.array([[0.5, 0.25, 0], [0, 0.75, 0.5], [0.5, 0, 0.5]])
    io.mmwrite(tmp_path / "weights.mtx", sparse.coo_array(weights))
    io.mmwrite(tmp_path / "links.mtx", sparse.coo_array(np.ceil(weights)))
    assert np.array_equal(read_network(tmp_path / "weights.mtx").toarray(), weights)
    assert list(read_network(tmp_path / "links.mtx").edges) == [("1", "2"), ("2", "3"), ("3", "1")]


def test_an_edge_list_in_a_workbook(tmp_path):
    nx.to_pandas_edgelist(nx.path_graph(4)).to_excel(tmp_path / "links.xlsx", index=False)
    assert links(read_network(tmp_path / "links.xlsx")) == links(nx.path_graph(4))


def test_a_gzipped_npy_matrix(tmp_path):
    np.save(tmp_path / "a.npy", np.eye(3)[::-1])
    (tmp_path / "a.gz").write_bytes(gzip.compress((tmp_path / "a.npy").read_bytes()))
    assert np.array_equal(read_network(tmp_path / "a.gz"), np.eye(3)[::-1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 1\n1 0\n", "could be an edge list or a weight matrix"),
        ("0.5,0.5,0\n0.5,0.5,1\n", "must be square"),
        ("1,0,0,0\n0,1,0\n0,0,1,0\n0,0,0,1", "line 2"),
        ("0.5,0.5,0\n0.5,0.5\n0,0,1", "line 2"),
        ("0.5,0.5,0\n0.5,x,0\n0,0,1", "line 2"),
        ("0 1\n1 2 3\n2 3\n", "line 2: 3 cells"),
        ("a,b\nb\nb,c\n", "line 2: a link needs two nodes"),
        ("<graphml><node", "as GraphML"),
        ("graph [ edge [ source 1 target 2 ] ]", "as GML"),
        (NESTED, "node 'inner' is in a nested"),
        ("*Vertices 2\n*Edges\n1 3", "'3' is none of them"),
        ("*Vertices 3\n*Edgeslist\n1 2 3", "save its links as"),
        ("*Vertices 3\n*Edges\n1 2\n3", "a link needs two nodes"),
        ("*Vertices 400000000\n*Edges\n1 2", "the limit is"),
        ("\n", "is empty"),
    ],
)
def test_faulty_networks_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        network_of(tmp_path, text)


def test_an_unknown_header_is_suspected_when_it_cuts_the_graph(tmp_path):
    (tmp_path / "links.csv").write_text("sender,receiver\na,b\nb,c\nc,a\n")
    with pytest.raises(InputError, match=r"receiver, sender .* write it as source,target"):
        Network(tmp_path / "links.csv")
