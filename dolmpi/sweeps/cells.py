"""A sweep's cells as specs."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from dolmpi.errors import InputError
from dolmpi.network import Network
from dolmpi.spec.file import Table
from dolmpi.spec.spec import Spec
from dolmpi.spec.stored import Stored
from dolmpi.store.manifest import FORMAT_VERSION
from dolmpi.sweeps.grid import PARTS, Point


class CellSpec(NamedTuple):
    """A cell to be run. With its trials, it is a `store.reading.Cell`."""

    labels: dict[str, Any]
    spec: Spec  # of its first trial
    table: Table  # the spec as JSON holds it
    needs_python: bool  # whether the table falls short of the spec
    first_format: int = FORMAT_VERSION  # in which its sweep began

    @property
    def key(self) -> str:
        return json.dumps(self.labels, sort_keys=True)


def build_cells(points: Sequence[Point], folder: Path, ranks: int) -> list[CellSpec]:
    """Cells that agree on a problem or a network share one object."""
    built: dict[tuple[str, ...], Spec] = {}
    networks: dict[tuple[str, int], Network] = {}
    cells = []
    for labels, table in points:
        with naming(labels):
            spec = _spec(table, folder, ranks, built, networks)
        stored = Stored(spec.to_table("<graph>"), keeps_arrays=False)
        needs_python = bool(stored.needed_objects(spec)) or None in spec.network.sources
        cells.append(CellSpec(labels, spec, stored.table, needs_python))
    return cells


def in_loading_order(cells: Sequence[CellSpec]) -> list[tuple[int, CellSpec]]:
    """The cells with their places, so that loaded data serves the next one. Ranks agree on it."""
    firsts: dict[int, int] = {}
    keys = [
        [firsts.setdefault(id(part), place) for part in (cell.spec.problem, cell.spec.network)]
        for place, cell in enumerate(cells)
    ]
    return sorted(enumerate(cells), key=lambda pair: keys[pair[0]])


@contextmanager
def naming(labels: dict[str, Any]) -> Iterator[None]:
    """Name the cell in any error inside."""
    try:
        yield
    except Exception as error:
        if not labels:
            raise
        place = f"in the cell {title(labels)}"
        if isinstance(error, InputError):
            raise InputError(f"{place}: {error}") from None
        error.add_note(f"raised {place}")
        raise


def title(labels: dict[str, Any]) -> str:
    return ", ".join(f"{axis} = {label}" for axis, label in labels.items())


def _spec(
    table: Table,
    folder: Path,
    ranks: int,
    built: dict[tuple[str, ...], Spec],
    networks: dict[tuple[str, int], Network],
) -> Spec:
    given = {part: table[part] for part in PARTS if not isinstance(table.get(part, {}), dict)}
    for part, value in given.items():
        if not isinstance(value, PARTS[part]):
            raise InputError(
                f"{part} must be a section or a dolmpi.{PARTS[part].__name__}, not {value!r}"
            )
    problem_key = ("problem", json.dumps(table.get("problem"), default=id))
    from_files = {}
    if earlier := built.get(problem_key):
        given["problem"] = earlier.problem
        from_files = {key: own for key, own in earlier.from_files.items() if key == "problem"}
    network_key = (*problem_key, json.dumps(table.get("network"), default=id))
    if earlier := built.get(network_key):
        given["network"] = earlier.network
    rest = {key: value for key, value in table.items() if key not in given}
    spec = Spec.from_table(rest, folder, **given)
    keys = given["network"].options.to_table() if "network" in given else rest.get("network", {})
    is_sized = "agents" in keys or spec.problem.agents()
    if ranks > 1 and not is_sized and spec.network.agents == 1:
        raise InputError(
            "set network.agents: a sweep's ranks share out whole trials, so their number does "
            "not give the number of agents, and each of them must see all the agents' files"
        )
    # A problem affects only the network's number of agents.
    network = networks.setdefault((network_key[-1], spec.network.agents), spec.network)
    spec = dataclasses.replace(spec, network=network, from_files={**from_files, **spec.from_files})
    built[problem_key] = built[network_key] = spec
    return spec
