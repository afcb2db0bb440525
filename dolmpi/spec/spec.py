"""Everything that determines a run, and its form as the tables of a spec file."""

import dataclasses
import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from dolmpi.algorithms import Algorithm
from dolmpi.comm.world import World
from dolmpi.errors import InputError, unknown
from dolmpi.network.network import Network, as_network, family
from dolmpi.network.options import NetworkOptions
from dolmpi.options import Options, option
from dolmpi.problems import PROBLEMS
from dolmpi.problems.base import Problem
from dolmpi.spec.file import Table, names_users_code
from dolmpi.spec.identity import flattened, refuse_disagreement
from dolmpi.spec.kinds import instance, kind_of
from dolmpi.wording import listed

FIXED_STEPS, BUDGET = 3000, 1_000_000  # without `steps`: where nothing else ends a run; and at most


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(Options):
    steps: int | None = option(
        None, "how many to take; else until the answer is right", at_least=0, at_most=10**12
    )
    budget: int | None = option(
        None, f"without steps, the most to take; else {BUDGET:,}", at_least=0, at_most=10**12
    )
    seed: int = option(0, "determines every sample and split", at_least=0)
    objective: Literal["pooled", "perron"] = option(
        "pooled", "weigh agents by their share of the data, or by the network's Perron vector"
    )
    tol: float | None = option(
        None, "stop once stationarity, or a game's gap, is this small", above=0
    )
    without: tuple[int, ...] | None = option(
        None, "agents whose data is gone; the others solve their own problem, on a mended graph"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "without", tuple(sorted({*(self.without or ())})) or None)
        if self.steps is not None and self.budget is not None:
            raise InputError("steps and budget both limit the run; give one of them")

    @property
    def most_steps(self) -> int:
        return next(most for most in (self.steps, self.budget, BUDGET) if most is not None)

    @property
    def is_fixed(self) -> bool:
        """Whether the work is asked for, and no accuracy."""
        return self.steps is not None and self.tol is None

    @property
    def may_give_up(self) -> bool:
        """Whether slow progress may end the run. Steps that the user has granted are all used."""
        return self.steps is None and self.budget is None

    def fixed(self) -> "Settings":
        """For a run that has no test to end it."""
        if self.steps is not None:
            return self
        return dataclasses.replace(self, steps=min(FIXED_STEPS, self.most_steps), budget=None)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MonitorOptions(Options):
    every: int | None = option(None, "steps between records; else by the run's size", at_least=1)
    evaluate_every: int | None = option(
        None, "steps between metrics that need a pass over the data; else by their cost", at_least=1
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class CheckpointOptions(Options):
    every_seconds: float | None = option(
        None, "time between checkpoints; 60, or more if they are slow to write", at_least=0
    )
    lost_data: Literal["stop", "continue"] | None = option(
        None, 'if an agent\'s data is gone: "stop", by default, or "continue" without that agent'
    )


@dataclasses.dataclass(frozen=True)
class Spec:
    problem: Problem
    algorithm: Algorithm
    network: Network
    settings: Settings = Settings()
    monitor: MonitorOptions = MonitorOptions()
    # The sections whose kind is in the user's own file.
    from_files: Mapping[str, Table] = dataclasses.field(default_factory=dict)
    checkpoint: CheckpointOptions = CheckpointOptions()

    @property
    def present(self) -> list[int]:
        """The agents that take part. A run numbers them from 0 again."""
        absent = self.settings.without or ()
        return [agent for agent in range(self.network.agents) if agent not in absent]

    @classmethod
    def from_table(
        cls,
        table: Table,
        folder: Path,
        world: World | None = None,
        problem: Problem | None = None,
        algorithm: Algorithm | None = None,
        network: Network | None = None,
        ranks: int | None = None,
    ) -> "Spec":
        """Paths are relative to `folder`, and an object takes the place of its section.

        In a `world` it is collective, and only rank 0 reads the network. A spec that leaves the
        number of agents open gets one for each of `ranks`, by default the world's.
        """
        world = world or World()
        sections = _sections(table)
        top = {key: value for key, value in table.items() if key not in SECTIONS}
        from_files: dict[str, Table] = {}
        settings = Settings(**top)
        monitor = MonitorOptions.from_table(sections["monitor"], "monitor")
        checkpoint = CheckpointOptions.from_table(sections["checkpoint"], "checkpoint")
        if problem is None and "kind" not in sections["problem"]:
            for key in difflib.get_close_matches("kind", sections["problem"], n=1):
                raise unknown("[problem] key", key, ["kind"])
            raise InputError(f"the spec needs [problem] with a kind: {listed(PROBLEMS, 20)}")
        problem = problem or instance("problem", sections["problem"], folder, from_files)
        named = {"kind": "dol", **sections["algorithm"]}
        algorithm = algorithm or instance("algorithm", named, folder, from_files)
        agents = problem.agents() or ranks or world.size
        if network is not None:
            network = as_network(network, agents)
        else:
            refuse_disagreement(world, flattened(sections["network"], prefix="network."))
            read = None if world.rank else _network(sections["network"], folder, agents)
            network = world.broadcast(read)
        return cls(problem, algorithm, network, settings, monitor, from_files, checkpoint)

    def to_table(self, saved_network: str) -> Table:
        """`saved_network` names the file that stands in for a graph that was built in Python."""
        network, sources = self.network.options.to_table(), self.network.sources
        graphs = [str(source) for source in sources]
        if None in sources:
            graphs = [saved_network]
            network.pop("rule", None)
        table = self.settings.to_table() | {
            "problem": {"kind": self.problem.kind} | self.problem.to_table(),
            "network": {"graph": graphs[0] if len(graphs) == 1 else graphs} | network,
            "algorithm": {"kind": kind_of(self.algorithm)} | self.algorithm.to_table(),
            "monitor": self.monitor.to_table(),
            "checkpoint": self.checkpoint.to_table(),
        }
        for section, own in self.from_files.items():
            table[section] = own if section == "problem" else table[section] | {"kind": own["kind"]}
        return table


SECTIONS: dict[str, type[Options]] = {
    "problem": Problem,
    "network": NetworkOptions,
    "algorithm": Algorithm,
    "monitor": MonitorOptions,
    "checkpoint": CheckpointOptions,
}


def _sections(table: Table) -> dict[str, Table]:
    top = [field.name for field in dataclasses.fields(Settings)]
    for key, value in table.items():
        if key in SECTIONS and not isinstance(value, dict):
            raise InputError(f"{key} must be a section, [{key}], with its keys on the lines below")
        if key == "sweep":
            raise InputError(
                "this spec has a [sweep] section; run it with dolmpi sweep, or remove the section "
                "for a single run"
            )
        if key not in SECTIONS and key not in top:
            nested = [
                f"{name}.{field.name}"
                for name, cls in SECTIONS.items()
                for field in dataclasses.fields(cls)
            ]
            raise unknown("spec key", key, [*top, *SECTIONS, *nested])
    sections = {name: table.get(name, {}) for name in SECTIONS}
    for name, section in sections.items():
        for key in {"steps", "budget", "tol", "objective"} & set(section):
            if not names_users_code(section):
                raise InputError(f"{key} belongs at the top of the spec, not in [{name}]")
    return sections


def _network(table: Table, folder: Path, default_agents: int) -> Network:
    keys = dict(table)
    graph = keys.pop("graph", "ring")
    NetworkOptions.check_keys(keys, "network", also=["graph"])
    if isinstance(codec := keys.get("compression"), str) and ".py:" in codec:
        keys["compression"] = str(folder / codec)
    names = [graph] if isinstance(graph, str) else graph
    if isinstance(names, list) and names and all(isinstance(name, str) for name in names):
        if not all(name.strip() for name in names):
            raise InputError("[network] graph is empty; name a family, such as ring, or a file")
        graph = [family(name) or folder / Path(name).expanduser() for name in names]
        if all(isinstance(part, str) for part in graph):
            keys.setdefault("agents", default_agents)
    return Network(graph, **keys)
