"""Networks from files: GraphML, GML, Pajek, Matrix Market, edge lists and weight matrices."""

import io
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import networkx as nx
import numpy as np

from dolmpi.errors import InputError
from dolmpi.memory import require_memory
from dolmpi.readers.arrays import NPY, ZIP, read_one_array
from dolmpi.readers.matrix_market import is_matrix_market, read_matrix_market
from dolmpi.readers.network_text import read_rows, simple_graph
from dolmpi.readers.opening import read
from dolmpi.readers.source import Source
from dolmpi.readers.spellings import tidy

MAX_BYTES = 1 << 28
MAX_NODES = 2_000_000  # that a header may declare
_BYTES_A_BYTE = 30  # networkx keeps dictionaries for every node and link
_GML_START = re.compile(r"(?m)^[ \t]*graph\s*\[")
_PAJEK_START = re.compile(r"(?im)^[ \t]*\*vertices\s+(\d+).*\n")
_NOT_FLAT = "a nested or a second graph; save one flat graph"
_PARSER_ERRORS = nx.NetworkXError, SyntaxError, ValueError, LookupError, TypeError, AttributeError


def read_network(path: Path | str, directed: bool = False) -> Any:
    """A graph without parallel links or attributes, or a square matrix that is not yet checked.

    `directed` makes an edge list's row `l k` mean that k listens to l. The other formats say for
    themselves whether they are directed. Under a header that names `source` and `target`, an edge
    list may have other columns, and links can be written `a -> b`, `a <-> b` or `a -- b`. A matrix
    may have row and column names, and fractions such as 1/3. Nested graphs in GraphML, and Pajek's
    *Edgeslist and *Arcslist, are refused.
    """
    return read(Path(path), lambda source: _parse(source, directed))


def _parse(source: Source, directed: bool) -> Any:
    if source.size > MAX_BYTES:
        raise InputError(f"{source} is too large for a network: the limit is 256 MiB")
    if source.start.startswith((NPY, ZIP)):
        weights = read_one_array(source)
        with _reading(source, "a matrix of weights"):
            return weights.astype(np.float64, casting="same_kind")
    require_memory(_BYTES_A_BYTE * source.size, f"the network in {source}")
    if is_matrix_market(source):
        return _read_matrix_market(source)
    text = source.text()
    if "<graphml" in text[:4096]:
        with _reading(source, "GraphML"):
            return _labelled(source, _read_graphml(text))
    if _GML_START.search(text):
        with _reading(source, "GML"):  # networkx refuses parallel links unless they are announced
            text = _GML_START.sub(r"\g<0> multigraph 1 ", text, 1)
            return _labelled(source, nx.parse_gml(text, label=None))
    if start := _PAJEK_START.search(text):
        _check_nodes(source, int(start[1]))
        with _reading(source, "Pajek"):
            return _labelled(source, _read_pajek(int(start[1]), text[start.end() :]))
    if text.lstrip().startswith(("<", "{", "[", "digraph")):
        raise InputError(
            f"{source} is not GraphML, GML, Pajek, Matrix Market, an edge list or a weight matrix"
        )
    return read_rows(source, text, directed)


@contextmanager
def _reading(source: Source, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _PARSER_ERRORS as error:
        raise InputError(f"cannot read {source} as {kind}: {error}") from None


def _check_nodes(source: Source, nodes: int) -> None:
    if nodes > MAX_NODES:
        raise InputError(f"{source} declares {nodes:,} nodes; the limit is {MAX_NODES:,}")
    require_memory(2000 * nodes, f"the {nodes:,} nodes of {source}")


def _read_matrix_market(source: Source) -> Any:
    """Whole numbers mark links, as in an edge list. Fractions are the weights."""
    matrix, is_symmetric = read_matrix_market(source)
    values = matrix if isinstance(matrix, np.ndarray) else matrix.data
    _check_nodes(source, max(matrix.shape))
    if matrix.shape[0] != matrix.shape[1] or (np.round(values) != abs(values)).any():
        return matrix
    speakers, listeners = (map(str, ends + 1) for ends in matrix.nonzero())
    nodes = map(str, range(1, matrix.shape[0] + 1))
    return simple_graph(nodes, zip(speakers, listeners, strict=True), not is_symmetric)


def _read_graphml(text: str) -> nx.Graph:
    root = ElementTree.fromstring(text)
    graph = nx.read_graphml(io.BytesIO(ElementTree.tostring(root)))
    # networkx passes over further graphs, and over those inside nodes.
    for element in root.iterfind(".//{*}node"):
        if (node := element.get("id")) not in graph:
            raise ValueError(f"node {node!r} is in {_NOT_FLAT}")
    for element in root.iterfind(".//{*}edge"):
        if not graph.has_edge(*(link := (element.get("source"), element.get("target")))):
            raise ValueError(f"the link {link} is in {_NOT_FLAT}")
    return graph


def _read_pajek(count: int, text: str) -> nx.Graph:
    """networkx needs a line for each vertex, and reads on past the end of a section. So it gets
    one section at a time, with all the vertices."""
    first, *sections = (
        [line.strip() for line in part.splitlines() if line.strip()[:1] not in "%"]
        for part in re.split(r"(?m)^[ \t]*(?=\*)", text)
    )
    numbers = [str(number) for number in range(1, count + 1)]
    vertices = [f"*vertices {count}", *(f"{number} {number}" for number in numbers)]
    graph = nx.DiGraph()
    graph.add_nodes_from(numbers)
    for line in first:
        number, *label = shlex.split(line)[:2]
        graph.add_node(number, label="".join(label))
    is_directed = False
    for heading, *lines in sections:
        if (kind := heading.split()[0].lower()) not in ("*edges", "*arcs", "*matrix"):
            raise ValueError(f"it has {heading!r}; save its links as *Edges, *Arcs or *Matrix")
        if short := [line for line in lines if len(line.split()) < 2]:
            raise ValueError(f"a link needs two nodes, unlike {short[0]!r}")
        part = nx.parse_pajek([*vertices, kind, *lines]).to_directed()
        graph.add_edges_from((a, b) for a, b, weight in part.edges(data="weight") if weight != 0)
        is_directed |= kind != "*edges" and bool(lines)
    if len(graph) > count:
        raise ValueError(f"it has {count:,} vertices, and {list(graph)[count]!r} is none of them")
    return graph if is_directed else graph.to_undirected()


def _labelled(source: Source, graph: nx.Graph) -> nx.Graph:
    if not graph:
        raise InputError(f"{source} has no nodes")
    labels = {
        node: tidy(str(data.get("label", data.get("name", "")))) or str(node)
        for node, data in graph.nodes(data=True)
    }
    uses = Counter(labels.values())
    names = {node: n if uses[n] == 1 else f"{n} ({node})" for node, n in labels.items()}
    nodes = list(names.values())
    if all(map(str.isdecimal, nodes)):
        nodes.sort(key=int)
    return simple_graph(
        nodes, ((names[a], names[b]) for a, b in graph.edges()), graph.is_directed()
    )
