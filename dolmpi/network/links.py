"""Graphs and combination matrices as arrays of links, and the rules that weigh a graph."""

from typing import Any, NamedTuple

import numpy as np

from dolmpi.errors import InputError
from dolmpi.memory import require_memory

MOST_AGENTS = 2_000_000
MOST_LINKS = 50_000_000


class Graph(NamedTuple):
    """Agent `listeners[e]` listens to `speakers[e]`. No link is repeated and none is a loop."""

    agents: int
    speakers: np.ndarray
    listeners: np.ndarray

    @classmethod
    def of(cls, agents: int, speakers: Any, listeners: Any, directed: bool) -> "Graph":
        speakers, listeners = np.asarray(speakers, np.int64), np.asarray(listeners, np.int64)
        if not directed:
            speakers, listeners = np.r_[speakers, listeners], np.r_[listeners, speakers]
        codes = np.sort((listeners * agents + speakers)[speakers != listeners])
        codes = codes[np.diff(codes, prepend=-1) > 0]
        return cls(agents, codes % agents, codes // agents)

    def is_symmetric(self) -> bool:
        reverse = np.sort(self.speakers * self.agents + self.listeners)
        return np.array_equal(reverse, self.listeners * self.agents + self.speakers)


class Weights(NamedTuple):
    """A[speakers[e], listeners[e]] = values[e], ordered by listener, then speaker.

    Every diagonal entry is there, even if it is zero.
    """

    agents: int
    speakers: np.ndarray
    listeners: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, graph: Graph, values: np.ndarray, diagonal: np.ndarray) -> "Weights":
        own = np.arange(graph.agents)
        speakers, listeners = np.r_[graph.speakers, own], np.r_[graph.listeners, own]
        order = np.argsort(listeners * graph.agents + speakers, kind="stable")
        return cls(graph.agents, speakers[order], listeners[order], np.r_[values, diagonal][order])

    def times(self, vector: np.ndarray) -> np.ndarray:
        """A @ vector."""
        return np.bincount(self.speakers, self.values * vector[self.listeners], self.agents)

    def dense(self) -> np.ndarray:
        places = self.speakers * self.agents + self.listeners
        return np.bincount(places, self.values, self.agents**2).reshape(self.agents, -1)

    def sparse(self) -> Any:
        from scipy.sparse import csr_array

        return csr_array((self.values, (self.speakers, self.listeners)), (self.agents,) * 2)


def check_size(agents: int, links: float, link_bytes: int = 80) -> None:
    """`link_bytes` is what a link takes while the network is built."""
    if agents > MOST_AGENTS or links > MOST_LINKS:
        raise InputError(
            f"a network of {agents:,} agents and about {links:,.0f} links is too large: "
            f"the limits are {MOST_AGENTS:,} agents and {MOST_LINKS:,} links"
        )
    what = f"a network of {agents:,} agents and about {links:,.0f} links"
    require_memory(int(link_bytes * (agents + links)), what, on_every_rank=True)


def weigh(graph: Graph, rule: str) -> Weights:
    """With n_k the size of k's neighbourhood, itself included, k weighs each neighbour l by
    1 / n_k (averaging) or by 1 / max(n_k, n_l) (Metropolis), and itself by what is left."""
    sizes = np.bincount(graph.listeners, minlength=graph.agents) + 1
    if rule == "averaging":
        return Weights.of(graph, 1 / sizes[graph.listeners], 1 / sizes)
    if not graph.is_symmetric():
        raise InputError('the Metropolis rule needs an undirected graph; use rule = "averaging"')
    values = 1 / np.maximum(sizes[graph.listeners], sizes[graph.speakers])
    return Weights.of(graph, values, 1 - np.bincount(graph.listeners, values, graph.agents))


def from_networkx(graph: Any) -> tuple[Graph, list[str]]:
    """The graph and its agents' names. Nodes that are whole numbers go in their own order."""
    nodes = list(graph)
    if not nodes:
        raise InputError("the graph has no nodes")
    check_size(len(nodes), graph.number_of_edges())
    if all(isinstance(node, int | np.integer) for node in nodes):
        nodes.sort()
    agent = {node: index for index, node in enumerate(nodes)}
    pairs = np.array([(agent[u], agent[v]) for u, v in graph.edges()], np.int64).reshape(-1, 2)
    names = [str(node) for node in nodes]
    return Graph.of(len(nodes), pairs[:, 0], pairs[:, 1], graph.is_directed()), names


def from_matrix(matrix: Any) -> Weights:
    """The user's own A, dense or sparse, which must be left-stochastic."""
    from scipy.sparse import coo_array, issparse

    try:
        matrix = matrix if issparse(matrix) else np.asarray(matrix, float)
    except (TypeError, ValueError, OverflowError):
        raise InputError("a network is a name, a file, a networkx graph or a matrix") from None
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
        raise InputError(f"the combination matrix A must be square, not of shape {matrix.shape}")
    entries = coo_array(matrix, dtype=float, copy=True)
    entries.sum_duplicates()
    check_size(entries.shape[0], entries.nnz)
    for at in np.flatnonzero(~(np.isfinite(entries.data) & (entries.data >= 0)))[:1]:
        place = f"A[{entries.row[at]}, {entries.col[at]}]"
        raise InputError(f"{place} is {entries.data[at]}; weights must be finite and not negative")
    sums = entries.sum(axis=0)
    worst = int(np.abs(sums - 1).argmax())
    if abs(sums[worst] - 1) > 1e-5:  # admits weights that were saved with six digits
        rows_do = np.allclose(entries.sum(axis=1), 1)
        hint = "; its rows do, so pass its transpose A.T" if rows_do else ""
        if np.isin(entries.data, (0, 1)).all():
            hint = hint or "; give an adjacency matrix as an edge list or a networkx graph"
        raise InputError(
            f"the columns of A must sum to 1, but column {worst} sums to {sums[worst]:.6g}{hint}"
        )
    links = (entries.row != entries.col) & (entries.data > 0)
    graph = Graph(len(sums), entries.row[links].astype(int), entries.col[links].astype(int))
    return Weights.of(graph, entries.data[links] / sums[graph.listeners], entries.diagonal() / sums)
