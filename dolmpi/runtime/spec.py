"""Everything that determines a run, and its form as the tables of a spec file."""

import dataclasses
import difflib
import importlib.util
import inspect
import pkgutil
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal

from dolmpi.algorithms import ALGORITHMS, Algorithm
from dolmpi.comm.world import World
from dolmpi.errors import InputError, listed, unknown
from dolmpi.network.network import Network, NetworkOptions, family
from dolmpi.options import Options, option
from dolmpi.problems import PROBLEMS
from dolmpi.problems.base import Problem
from dolmpi.runtime.identity import flattened, refuse_disagreement

Table = dict[str, Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(Options):
    steps: int = option(3000, "how many steps to take, at most", at_least=0, at_most=10**12)
    seed: int = option(0, "determines every sample and split", at_least=0)
    objective: Literal["pooled", "perron"] = option(
        "pooled", "weigh agents by their share of the data, or by the network's Perron vector"
    )
    tol: float | None = option(
        None, "stop once stationarity, or a game's gap, is this small", above=0
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class MonitorOptions(Options):
    every: int | None = option(None, "steps between records; 10, or more if large", at_least=1)
    evaluate_every: int | None = option(
        None, "steps between metrics that need a pass over the data; else by their cost", at_least=1
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class CheckpointOptions(Options):
    every_seconds: float | None = option(
        None, "time between checkpoints; 60, or more if they are slow to write", at_least=0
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

    @classmethod
    def from_table(
        cls,
        table: Table,
        folder: Path,
        world: World,
        problem: Problem | None = None,
        algorithm: Algorithm | None = None,
    ) -> "Spec":
        """Collective. Paths are relative to `folder`. An object stands in for its section."""
        sections = _sections(table)
        top = {key: value for key, value in table.items() if key not in SECTIONS}
        from_files: dict[str, Table] = {}
        settings = Settings(**top)
        monitor = MonitorOptions.from_table(sections["monitor"], "monitor")
        checkpoint = CheckpointOptions.from_table(sections["checkpoint"], "checkpoint")
        if "kind" not in sections["problem"]:
            for key in difflib.get_close_matches("kind", sections["problem"], n=1):
                raise unknown("[problem] key", key, ["kind"])
            raise InputError(f"the spec needs [problem] with a kind: {listed(PROBLEMS, 20)}")
        problem = problem or _instance(Problem, "problem", sections["problem"], folder, from_files)
        named = {"kind": "dol", **sections["algorithm"]}
        algorithm = algorithm or _instance(Algorithm, "algorithm", named, folder, from_files)
        agents = problem.agents() or world.size
        refuse_disagreement(world, flattened(sections["network"], prefix="network."))
        network = _network(sections["network"], folder, agents) if world.rank == 0 else None
        shared: Network = world.broadcast(network)
        return cls(problem, algorithm, shared, settings, monitor, from_files, checkpoint)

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


def kind_of(algorithm: Algorithm) -> str:
    """Its name in a spec. A user's subclass does not inherit that."""
    cls = type(algorithm)
    return cls.kind if ALGORITHMS.get(getattr(cls, "kind", "")) is cls else cls.__name__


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
        for key in {"steps", "tol", "objective"} & set(section):
            if ":" not in str(section.get("kind")):
                raise InputError(f"{key} belongs at the top of the spec, not in [{name}]")
    return sections


def _instance(
    base: type, section: str, table: Table, folder: Path, from_files: dict[str, Table]
) -> Any:
    """The problem or algorithm that a section describes. Its kind may be `FILE.py:NAME`."""
    keys = dict(table)
    kind = str(keys.pop("kind"))
    file, _, name = kind.rpartition(":")
    if kind.endswith(".py"):
        raise InputError(f'[{section}] must name something in the file: kind = "{kind}:NAME"')
    if not file:
        kinds: Mapping[str, Any] = PROBLEMS if base is Problem else ALGORITHMS
        found = kinds.get(kind.lower().replace("_", "-"))
        if found is None:
            raise unknown(f"{section} kind", kind, kinds)
        found = pkgutil.resolve_name(found) if isinstance(found, str) else found
        found.check_keys(keys, section, also=["kind"])
        return found.from_table(keys, section, folder)
    path = (folder / file).absolute()
    if not path.is_file():
        raise InputError(f"[{section}] names {path}, which does not exist")
    names = _run_file(path, path.stat().st_mtime_ns)
    if name not in names:
        raise unknown(f"name in {file}:", name, (key for key in names if key[0] != "_"))
    found = names[name]
    if isinstance(found, type) and issubclass(found, Options):
        found = found.from_table(keys, section, folder)
        keys = found.to_table()
    elif callable(found):
        try:
            inspect.signature(found).bind(**keys)
        except TypeError as error:
            call = f"{name}{inspect.signature(found)}"
            raise InputError(f"[{section}] does not suit {call}: {error}") from None
        found = found(**keys)
    elif keys:
        raise InputError(f"[{section}] {name} is ready-made and takes no keys: {listed(keys)}")
    if not isinstance(found, base):
        raise InputError(f"{kind} gives {type(found).__name__}, not a dolmpi.{base.__name__}")
    from_files[section] = {"kind": f"{path}:{name}", **keys}
    return found


@cache
def _run_file(path: Path, modified: int) -> dict[str, Any]:
    """Import the user's file as a module, with its own folder on the path as a script has."""
    sys.path.insert(0, str(path.parent))
    # numba's cache knows a module by name, so keep the file's own unless another module has it.
    known = sys.modules.get(path.stem)
    is_free = known is None or getattr(known, "__file__", None) == str(path)
    found = importlib.util.spec_from_file_location(path.stem + "_in_spec" * (not is_free), path)
    if found is None or found.loader is None:
        raise InputError(f"{path} is not a Python file")
    module = sys.modules[found.name] = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    return vars(module)


def _network(table: Table, folder: Path, default_agents: int) -> Network:
    keys = dict(table)
    graph = keys.pop("graph", "ring")
    NetworkOptions.check_keys(keys, "network", also=["graph"])
    names = [graph] if isinstance(graph, str) else graph
    if isinstance(names, list) and names and all(isinstance(name, str) for name in names):
        if not all(name.strip() for name in names):
            raise InputError("[network] graph is empty; name a family, such as ring, or a file")
        graph = [family(name) or folder / Path(name).expanduser() for name in names]
        if all(isinstance(part, str) for part in graph):
            keys.setdefault("agents", default_agents)
    return Network(graph, **keys)
