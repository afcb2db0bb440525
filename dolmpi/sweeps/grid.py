"""From a spec and a grid of values to one spec table for each cell."""

import dataclasses
import itertools
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from dolmpi.algorithms import Algorithm
from dolmpi.errors import InputError
from dolmpi.network.network import Network
from dolmpi.network.options import NetworkOptions
from dolmpi.options import Options
from dolmpi.problems.base import Problem
from dolmpi.spec.file import Table, names_users_code, parse_assignments
from dolmpi.spec.kinds import kind_of

MOST_CELLS = 10_000
PARTS = {"problem": Problem, "algorithm": Algorithm, "network": Network}

_MANY = list | tuple | range | np.ndarray | Iterator
_GRAPH_KEYS = ("graph", "agents", "rule", "directed", "seed", "probability", "radius", "one_peer")


class Point(NamedTuple):
    labels: dict[str, Any]  # by axis: a number, a flag or text
    table: Table  # a section may be a Python object


def parse_grid(assignments: Iterable[str]) -> dict[str, list[Any]]:
    """From `section.key=V1,V2` texts."""
    grid = {}
    for assignment in assignments:
        key, _, text = (part.strip() for part in assignment.partition("="))
        if not (key and text):
            raise InputError(
                f"expected KEY=V1,V2, such as algorithm.mu_x=0.05,0.1, not {assignment!r}"
            )
        if key.lower() in grid:
            raise InputError(f"the grid has {key} twice; give all its values at once")
        values = _value(f"[{text}]")
        if isinstance(values, str):  # some need no quotes
            values = [_value(word) for word in text.split(",") if word.strip()]
        grid[key.lower()] = values[0] if len(values) == 1 and text[0] == "[" else values
    return grid


def dotted_axes(grid: Mapping[str, Any]) -> dict[str, Any]:
    """TOML reads `algorithm.mu_x = [...]` as a table in a table; this restores the dotted key."""
    axes: dict[str, Any] = {}
    for key, values in grid.items():
        if not isinstance(key, str):
            raise InputError(f"a grid's keys are spec keys such as 'algorithm.mu_x', not {key!r}")
        inner = values.values() if isinstance(values, Mapping) and "." not in key else ()
        if any(isinstance(item, _MANY | int | float) and not _is_matrix(item) for item in inner):
            axes |= {f"{key}.{name}": item for name, item in values.items()}
        else:
            axes[key] = values
    return axes


def points(table: Table, grid: Mapping[str, Any], changes: Mapping[str, Any]) -> list[Point]:
    """Every combination. Whole sections go in first, then `changes`, then the single keys."""
    order = sorted(grid, key=lambda axis: axis not in PARTS)
    axes = {axis: _choices(axis, grid[axis], {*grid, *changes}) for axis in order}
    count = math.prod(map(len, axes.values()))
    if count > MOST_CELLS:
        raise InputError(f"the grid has {count:,} cells, and the limit is {MOST_CELLS:,}")
    if "network" in table:  # which may be a bare graph, as in `solve`
        table = _with(table | {"network": {}}, "network", table["network"])
    found = []
    for choices in itertools.product(*axes.values()):
        labels = {axis: label for choice in choices for axis, label in choice.labels.items()}
        own = [*changes.items(), *(item for choice in choices for item in choice.table.items())]
        cell = table
        for key, value in sorted(own, key=lambda item: item[0] not in PARTS):
            cell = _with(cell, key, value)
        found.append(Point(labels, cell))
    return found


def _is_matrix(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim > 1


def _value(text: str) -> Any:
    value = parse_assignments([f"value={text}"])["value"]
    if isinstance(value, str) and value == text.strip():  # which TOML refuses, like .5 or True
        if value.lower() in ("true", "false"):
            return value.lower() == "true"
        with suppress(ValueError):
            return float(value)
    return value


def _choices(axis: str, values: Any, set_elsewhere: set[str]) -> list[Point]:
    """An axis's values, each with its label and the changes that it makes."""
    named: list[tuple[Any, Any]]
    if isinstance(values, Mapping):
        named = [(str(label), value) for label, value in values.items()]
    else:
        values = values if isinstance(values, _MANY) else [values]
        named = [(None, value) for value in itertools.islice(values, MOST_CELLS + 1)]
    if len(named) > MOST_CELLS:
        raise InputError(f"the grid has too many values for {axis}; the limit is {MOST_CELLS:,}")
    if not named:
        raise InputError(f"the grid has no values for {axis}")
    choices, seen = [], Counter[Any]()
    for label, value in named:
        value = value.item() if isinstance(value, np.generic) else value
        if axis in PARTS and isinstance(value, Mapping):
            is_users = names_users_code(value)
            value = {key if is_users else key.lower(): item for key, item in value.items()}
            # A problem's label is the column that it predicts.
            given = value.pop("name" if axis == "problem" else "label", None)
            label = label if given is None else str(given)
        elif isinstance(value, type) and issubclass(value, Options):
            value = value.from_table({}, axis)
        is_told = label is not None or isinstance(value, str | int | float)
        label = _label(axis, value) if label is None else label
        seen[label] += 1
        if seen[label] > 1 and is_told:
            raise InputError(f"the grid has {label!r} twice for {axis}")
        label = f"{label} ({seen[label]})" if seen[label] > 1 else label
        choices += _spread(Point({axis: label}, {axis: value}), set_elsewhere)
    return choices


def _spread(choice: Point, set_elsewhere: set[str]) -> list[Point]:
    """A list in a method's own table is a grid for that method alone."""
    method = choice.table.get("algorithm")
    if not isinstance(method, dict):
        return [choice]
    lists = {f"algorithm.{key}": own for key, own in method.items() if isinstance(own, _MANY)}
    grid = {axis: values for axis, values in lists.items() if axis not in set_elsewhere}
    return [
        Point(choice.labels | labels, table) for labels, table in points(choice.table, grid, {})
    ]


def _label(axis: str, value: Any) -> Any:
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Algorithm | Problem):
        kind = kind_of(value) if isinstance(value, Algorithm) else value.kind
        own = [(field, getattr(value, field.name)) for field in dataclasses.fields(value)]
        value = {"kind": kind} | {
            field.name: item
            for field, item in own
            if isinstance(item, str | int | float) and item != field.default
        }
    if isinstance(value, dict):
        words = [
            str(item).rpartition(":")[2] if key in ("kind", "graph") else f"{key}={item}"
            for key, item in value.items()
            if isinstance(item, str | int | float)
        ]
        return " ".join(words) or axis
    is_readable = isinstance(value, list | tuple | Network | Options | None)
    return str(value)[:80] if is_readable else type(value).__name__


def _with(table: Any, dotted: str, value: Any) -> Any:
    """The table, or the object that stands for one, with a key set. The rest is shared."""
    key, _, rest = dotted.partition(".")
    if isinstance(table, Network):
        return _changed_network(table, key, value)
    if isinstance(table, Options):
        table.check_keys([key], type(table).__name__)
        value = _with(getattr(table, key), rest, value) if rest else value
        return dataclasses.replace(table, **{key: value})
    if not isinstance(table, dict):
        raise InputError(f"cannot set {dotted} inside {table!r}, which is not a section")
    if key in PARTS and isinstance(value, str) and not rest:
        rest = "graph" if key == "network" else "kind"
    if rest:
        return table | {key: _with(table.get(key, {}), rest, value)}
    if key == "network" and isinstance(value, dict):
        old = table.get(key, {})
        agents = old.options.agents if isinstance(old, Network) else old.get("agents")
        value = {"agents": agents} | value if agents else value
    elif key == "network" and not isinstance(value, Network):
        value = {"graph": value}
    return table | {key: value}


def _changed_network(network: Network, key: str, value: Any) -> Network | Table:
    NetworkOptions.check_keys([key], "network", also=["graph"])
    if key not in _GRAPH_KEYS:
        return network.changed(**{key: value})
    raise InputError(
        f"a Network that is already built cannot vary {key}, which would change its graph; "
        "give its keys as a dict, or several Networks as the axis 'network'"
    )
