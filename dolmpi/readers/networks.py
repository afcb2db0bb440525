"""Networks from files: GraphML, GML, edge lists and weight matrices."""

import io
import re
from collections import Counter
from pathlib import Path
from xml.etree.ElementTree import ParseError

import networkx as nx
import numpy as np

from dolmpi.errors import InputError
from dolmpi.readers.cells import tidy
from dolmpi.readers.network_text import read_rows, simple_graph
from dolmpi.readers.text import open_bytes

MAX_BYTES = 1 << 28
_GML_START = re.compile(r"(?m)^[ \t]*graph\s*\[")


def read_network(path: Path | str, directed: bool = False) -> nx.Graph | np.ndarray:
    """A graph without parallel links or attributes, or a square matrix that is not yet checked.

    `directed` makes an edge list's row `l k` mean that k listens to l. The other formats say for
    themselves whether they are directed.
    """
    path = Path(path)
    with open_bytes(path) as stream:
        content = stream.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{path} is too large for a network: the limit is 256 MiB")
        if content.startswith(b"\x93NUMPY"):
            return _read_npy(path, content)
        if b"<graphml" in content[:4096]:
            return _read_markup(path, "GraphML", content)
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
        if _GML_START.search(text):
            return _read_markup(path, "GML", text)
        if text.lstrip().startswith(("<", "{", "[", "digraph", "*Vertices", "%%MatrixMarket")):
            raise InputError(f"{path} is not GraphML, GML, an edge list or a weight matrix")
        return read_rows(path, text, directed)


def _read_npy(path: Path, content: bytes) -> np.ndarray:
    try:
        return np.load(io.BytesIO(content)).astype(np.float64, casting="same_kind")
    except (ValueError, TypeError) as error:
        raise InputError(f"cannot read {path} as a matrix of weights: {error}") from None


def _read_markup(path: Path, kind: str, content: str | bytes) -> nx.Graph:
    try:
        if isinstance(content, bytes):
            graph = nx.read_graphml(io.BytesIO(content))
        else:  # networkx refuses parallel links unless the file announces them
            graph = nx.parse_gml(_GML_START.sub(r"\g<0> multigraph 1 ", content, 1), label=None)
    except (
        nx.NetworkXError,
        ParseError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
    ) as error:
        raise InputError(f"cannot read {path} as {kind}: {error}") from None
    if not graph:
        raise InputError(f"{path} has no nodes")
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
