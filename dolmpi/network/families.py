"""The graphs that have a name. Each family gives the graphs that take turns: mostly just one."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from dolmpi.errors import InputError
from dolmpi.network.links import Graph, check_size, from_networkx
from dolmpi.network.spectrum import cut_off

_DRAWS = 100
_NETWORKX_LINK_BYTES = 170


class Shape(NamedTuple):
    agents: int
    seed: int
    probability: float | None
    radius: float | None


def _circulant(agents: int, hops: Iterable[int], directed: bool) -> Graph:
    hops = np.fromiter(hops, np.int64)
    check_size(agents, agents * len(hops))
    speakers = np.repeat(np.arange(agents), len(hops))
    return Graph.of(agents, speakers, (speakers + np.tile(hops, agents)) % agents, directed)


def _powers_of_two(agents: int) -> list[int]:
    return [2**power for power in range(max(agents - 1, 1).bit_length())]


def _tree(agents: int, parents: np.ndarray) -> Graph:
    return Graph.of(agents, parents, np.arange(1, agents), directed=False)


def _grid(shape: Shape) -> list[Graph]:
    """As near square as it can be; where no rectangle fits, the last row is short."""
    agents, side = shape.agents, math.isqrt(shape.agents)
    rows = max((n for n in range(max(side // 2, 2), side + 1) if agents % n == 0), default=0)
    width = agents // rows if rows else math.isqrt(agents - 1) + 1
    cells = np.arange(agents)
    right, below = cells[cells % width > 0], cells[width:]
    return [Graph.of(agents, np.r_[right - 1, below - width], np.r_[right, below], directed=False)]


def _connected_draw(draw: Callable[[int], Any], seed: int, key: str) -> list[Graph]:
    for attempt in range(_DRAWS):
        graph, _ = from_networkx(draw(seed * _DRAWS + attempt))
        if not len(cut_off([graph])):
            return [graph]
        if attempt * graph.agents > 200_000:
            break
    raise InputError(f"no random graph that was drawn is connected; raise its {key}")


def _random(shape: Shape) -> list[Graph]:
    import networkx as nx

    agents = shape.agents
    chance = shape.probability or min(2 * math.log(agents + 1) / agents, 1)
    check_size(agents, chance * agents**2, _NETWORKX_LINK_BYTES)
    return _connected_draw(
        lambda seed: nx.fast_gnp_random_graph(agents, chance, seed), shape.seed, "probability"
    )


def _geometric(shape: Shape) -> list[Graph]:
    import networkx as nx

    agents = shape.agents
    radius = shape.radius or math.sqrt(2 * math.log(agents + 1) / (math.pi * agents))
    check_size(agents, min(math.pi * radius**2, 1) * agents**2, _NETWORKX_LINK_BYTES)
    return _connected_draw(
        lambda seed: nx.random_geometric_graph(agents, radius, seed=seed), shape.seed, "radius"
    )


FAMILIES: dict[str, Callable[[Shape], list[Graph]]] = {
    "ring": lambda shape: [_circulant(shape.agents, [1], directed=False)],
    "directed-ring": lambda shape: [_circulant(shape.agents, [1], directed=True)],
    "path": lambda shape: [_tree(shape.agents, np.arange(shape.agents - 1))],
    "star": lambda shape: [_tree(shape.agents, np.zeros(shape.agents - 1))],
    "grid": _grid,
    "complete": lambda shape: [_circulant(shape.agents, range(1, shape.agents), directed=True)],
    "exponential": lambda shape: [
        _circulant(shape.agents, _powers_of_two(shape.agents), directed=True)
    ],
    "one-peer-exponential": lambda shape: [
        _circulant(shape.agents, [hop], directed=True) for hop in _powers_of_two(shape.agents)
    ],
    "random": _random,
    "geometric": _geometric,
    "random-geometric": _geometric,
}
