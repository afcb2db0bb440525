"""A network of agents: who listens to whom, with what weight, and when."""

import copy
import dataclasses
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from dolmpi.errors import InputError, unknown
from dolmpi.network import gap, links, spectrum
from dolmpi.network.families import FAMILIES, Shape
from dolmpi.network.links import Graph, Weights
from dolmpi.network.one_peer import one_peer_turns
from dolmpi.network.options import NetworkOptions
from dolmpi.wording import counted


class Network:
    """Who listens to whom, with what weight, and when.

    `A[l, k]` weighs what flows from l to k, and an edge (l, k) means that k listens to l.

    Args:
        graph: a family's name, a file, a networkx graph, a left-stochastic matrix A, or a list of
            these that take turns.
        **options: the keys of a spec's [network], which follow. With them a family needs no
            `agents`: it gets as many as the problem fixes, or else one for each rank of its run.

    Examples:
        >>> ring = dm.Network("ring", agents=4)
        >>> ring.A[:, 0].round(2)
        array([0.33, 0.33, 0.  , 0.33])
    """

    has_late_messages = False  # whether exchanges may go on without one; a run settles this
    # A run measures these too: its codec's error and its bytes, as shares of what it is given.
    codec_error, codec_bytes = 0.0, 1.0
    step_factor = 1.0  # by which a run shortens steps that it could not bear

    def __init__(self, graph: Any = "ring", rule: str | None = None, **options: Any) -> None:
        self.options = NetworkOptions.from_table({"rule": rule, **options}, "network")
        self.names: Sequence[object] = ()
        parts = list(graph) if _is_schedule(graph) else [graph]
        self.sources = [_source(part) for part in parts]  # None for what no spec can name
        if (
            options
            and not self.options.agents
            and all(isinstance(own, str) for own in self.sources)
        ):
            return  # until a run gives it a size
        read = [
            turn
            for part, source in zip(parts, self.sources, strict=True)
            for turn in self._read(part if source is None else source)
        ]
        sizes = sorted({turn.agents for turn in read})
        if len(sizes) > 1:
            raise InputError(f"the schedule's graphs differ in their numbers of agents: {sizes}")
        (self.agents,) = sizes
        if self.options.agents not in (None, self.agents):
            raise InputError(
                f"agents = {self.options.agents}, but the graph has {self.agents}; "
                "leave agents out, or make them agree"
            )
        self.names = self.names or range(self.agents)
        self.turns = self._weigh(self._one_peer(read) if self.options.one_peer else read)
        if not all(isinstance(source, str) for source in self.sources):
            is_file = any(isinstance(source, Path) for source in self.sources)
            spectrum.check_mixing(self.turns, self.names, is_file)
        self.perron = spectrum.perron_vector(self.turns)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            if name in ("agents", "turns", "perron") and "options" in vars(self):
                raise InputError("this network needs a number of agents, or a run to give it one")
            raise AttributeError(name)

    @property
    def A(self) -> np.ndarray:
        """The combination matrix, dense; of a schedule, one for each turn."""
        links.check_size(self.agents, self.agents**2, 16 * len(self.turns))
        matrices = np.array([turn.dense() for turn in self.turns])
        return matrices[0] if len(matrices) == 1 else matrices

    @cached_property
    def spectral_gap(self) -> float:
        return gap.spectral_gap(self.turns, self.perron)

    @property
    def radius(self) -> float:
        """The most of the agents' disagreement that an exchange leaves, if no link fails."""
        gap = self.spectral_gap * (self.options.damping or 1)
        return max(1 - gap, 1e-30) ** self.options.gossip_rounds

    @cached_property
    def is_balanced(self) -> bool:
        return all(spectrum.is_balanced(turn, self.perron) for turn in self.turns)

    @property
    def is_random(self) -> bool:
        return bool(self.options.link_failure or self.options.sleep)

    @property
    def is_changing(self) -> bool:
        is_planned = len(self.turns) > 1 or self.options.local_steps > 1
        return self.is_random or is_planned or self.has_late_messages

    @property
    def uses_channels(self) -> bool:
        """Whether listeners mix copies of the messages, as these are compressed or late."""
        options = self.options
        return bool(options.compression or options.delay or options.merge or options.damping)

    @property
    def is_weakened(self) -> bool:
        """Whether a step's exchanges do less than plain ones, by being damped or late."""
        return bool((self.options.damping or 1) < 1 or self.options.delay or self.options.merge)

    @property
    def is_complete(self) -> bool:
        """Whether every exchange gives all agents the centroid."""
        return not (self.is_changing or self.uses_channels) and self.is_all_to_all

    @property
    def is_all_to_all(self) -> bool:
        """Whether each agent listens to every other, and all weigh what they hear alike."""
        if len(self.turns) > 1 or len(values := self.turns[0].values) < self.agents**2:
            return False
        return bool(np.ptp(values.reshape(self.agents, -1), axis=0).max() < 1e-15)

    @property
    def reaches_all(self) -> bool:
        """Whether all agents decode the same messages in the same step, and weigh them alike."""
        is_reliable = not (self.is_random or self.options.asynchronous)
        return self.uses_channels and is_reliable and self.is_all_to_all

    def changed(self, **options: Any) -> "Network":
        """The same graph and weights, with other values of the keys that say how it is used."""
        network = copy.copy(self)
        network.options = dataclasses.replace(self.options, **options)
        return network

    def centralized(self) -> "Network":
        """The same agents and Perron weights, with every agent hearing every other."""
        links.check_size(self.agents, self.agents**2)
        listeners, speakers = np.divmod(np.arange(self.agents**2), self.agents)
        everyone = copy.copy(self)
        everyone.options = NetworkOptions(compression=self.options.compression)
        everyone.turns = [Weights(self.agents, speakers, listeners, self.perron[speakers])]
        everyone.spectral_gap, everyone.is_balanced = 1.0, True
        return everyone

    def save(self, path: Path) -> None:
        """Write the weights and names as an .npz file that `Network(path)` reads."""
        speakers, listeners, values = (
            np.concatenate([turn[field] for turn in self.turns]) for field in (1, 2, 3)
        )
        ends = np.cumsum([len(turn.values) for turn in self.turns])
        names = np.array(self.names).astype(str)
        np.savez(
            path, speakers=speakers, listeners=listeners, values=values, ends=ends, names=names
        )

    def __str__(self) -> str:
        names = [Path(source or "own graph").name for source in self.sources]
        rule = f", {self.options.rule} rule" if self.options.rule else ""
        size = f"{counted(self.agents, 'agent')}, " if self.options.agents else ""
        return f"{size}{' / '.join(names)}{rule}"

    def _read(self, part: Any) -> Sequence[Graph | Weights]:
        options = self.options
        if isinstance(part, str):
            if options.agents is None:
                raise InputError(f"the {part} graph needs a number of agents")
            links.check_size(options.agents, 0)
            shape = Shape(options.agents, options.seed, options.probability, options.radius)
            return FAMILIES[part](shape)
        if isinstance(part, Path):
            if part.suffix == ".npz":
                return self._load(part)
            from dolmpi.readers.networks import read_network

            part = read_network(part, directed=bool(options.directed))
        if not hasattr(part, "is_directed"):
            return [links.from_matrix(part)]
        graph, names = links.from_networkx(part)
        if self.names and list(self.names) != names:
            raise InputError("the schedule's graphs must have the same nodes, in the same order")
        self.names = names
        return [graph]

    def _load(self, path: Path) -> list[Weights]:
        with np.load(path) as saved:
            if set(saved) != {"speakers", "listeners", "values", "ends", "names"}:
                raise InputError(f"{path} is not a run folder's network; save a matrix as .npy")
            self.names, ends = saved["names"].tolist(), saved["ends"][:-1]
            fields = [np.split(saved[name], ends) for name in Weights._fields[1:]]
        return [Weights(len(self.names), *turn) for turn in zip(*fields, strict=True)]

    def _one_peer(self, read: list[Graph | Weights]) -> list[Graph | Weights]:
        """The weights of a matrix do not survive, unless it has one peer a round already."""
        turns: list[Graph | Weights] = []
        for turn in read:
            if isinstance(turn, Weights) and np.bincount(turn.listeners).max() <= 2:
                turns.append(turn)
            else:
                turns += one_peer_turns(Graph.of(*turn[:3], directed=True))
        return turns

    def _weigh(self, read: list[Graph | Weights]) -> list[Weights]:
        graphs = [turn for turn in read if isinstance(turn, Graph)]
        rule: Any = self.options.rule
        if rule and not graphs:
            raise InputError(f"a matrix has its own weights, so rule = {rule!r} does not apply")
        if graphs and not rule:
            rule = "metropolis" if all(graph.is_symmetric() for graph in graphs) else "averaging"
        self.options = dataclasses.replace(self.options, agents=self.agents, rule=rule)
        return [links.weigh(turn, rule) if isinstance(turn, Graph) else turn for turn in read]


def as_network(given: Any, agents: int) -> Network:
    """From a network, a graph or nothing, which is a ring. A family gets that many agents."""
    if given is None or isinstance(given, str):
        return Network(given or "ring", agents=agents)
    if not isinstance(given, Network):
        return Network(given)
    if given.options.agents:
        return given
    return Network(given.sources, **vars(dataclasses.replace(given.options, agents=agents)))


def family(name: str) -> str | None:
    """The family that `name` spells, if any."""
    spelling = name.strip().lower().replace("_", "-").replace(" ", "-")
    return spelling if spelling in FAMILIES else None


def _source(part: Any) -> str | Path | None:
    if isinstance(part, str) and family(part):
        return family(part)
    if not isinstance(part, str | os.PathLike):
        return None
    path = Path(part)
    if path.is_file():
        return path.absolute()
    if path.suffix:
        raise InputError(f"the network file {path} does not exist")
    raise unknown("graph", path.name, FAMILIES)


def _is_schedule(graph: Any) -> bool:
    if isinstance(graph, np.ndarray):
        return graph.ndim == 3
    if not isinstance(graph, list | tuple) or not graph:
        return False
    first = graph[0]
    return (
        isinstance(first, str | os.PathLike) or hasattr(first, "is_directed") or np.ndim(first) == 2
    )
