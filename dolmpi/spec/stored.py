"""A spec on its way into a run folder's TOML, and back."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dolmpi.algorithms import ALGORITHMS
from dolmpi.comm.world import World
from dolmpi.errors import InputError
from dolmpi.problems import PROBLEMS
from dolmpi.spec.file import Table, changed, read_spec
from dolmpi.spec.kinds import kind_of
from dolmpi.spec.spec import Spec
from dolmpi.store.files import replacing

_INLINE_ENTRIES = 1000  # a larger array gets a file of its own


class _Placeholder(str):
    """Stands for what exists only in Python."""


def load_spec(
    path: Path, changes: Mapping[str, Any], world: World | None = None, ranks: int | None = None
) -> Spec:
    """The spec in a file, with its dotted keys changed. See `Spec.from_table`."""
    table = with_arrays(changed(read_spec(path), changes), path.parent)
    return Spec.from_table(table, path.parent, world, ranks=ranks)


def storable(value: Any, folder: Path, key: str = "") -> Any:
    """The value as TOML can hold it. What exists only in Python is named by its type."""
    if isinstance(value, dict):
        return {str(name): storable(item, folder, f"{key}{name}.") for name, item in value.items()}
    is_array = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU"
    if is_array and value.ndim and (value.size > _INLINE_ENTRIES or value.dtype == np.float32):
        with replacing(folder / f"{key}npy") as file:
            np.save(file, value)
        return f"{key}npy"
    if is_array:
        return value.tolist()
    if isinstance(value, list):
        return [storable(item, folder, f"{key}{at}.") for at, item in enumerate(value)]
    is_plain = isinstance(value, str | int | float)
    return value if is_plain else _Placeholder(f"<{type(value).__name__}>")


def with_arrays(value: Any, folder: Path, key: str = "") -> Any:
    """With the arrays that `storable` put in files."""
    if isinstance(value, dict):
        return {name: with_arrays(item, folder, f"{key}{name}.") for name, item in value.items()}
    if isinstance(value, list):
        return [with_arrays(item, folder, f"{key}{at}.") for at, item in enumerate(value)]
    if not isinstance(value, str) or value != f"{key}npy":
        return value
    try:
        return np.load(folder / value)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"cannot read {folder / value}: {error}") from None


def needed_objects(spec: Spec, stored: Table) -> list[str]:
    """Which of the problem and the algorithm cannot be made again from the stored table."""
    cls = type(spec.problem)
    has_name = {
        "problem": PROBLEMS.get(cls.kind) == f"{cls.__module__}:{cls.__qualname__}",
        "algorithm": ALGORITHMS.get(kind_of(spec.algorithm)) is type(spec.algorithm),
    }
    return [
        section
        for section, is_named in has_name.items()
        if not (is_named or section in spec.from_files) or _has_placeholder(stored[section])
    ]


def _has_placeholder(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_placeholder, value.values() if isinstance(value, dict) else value))
    return isinstance(value, _Placeholder)
