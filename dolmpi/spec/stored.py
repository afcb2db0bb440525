"""A spec on its way into a folder, and back."""

import zlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from dolmpi.algorithms import BUILT_IN
from dolmpi.comm.world import World
from dolmpi.errors import InputError
from dolmpi.problems import PROBLEMS
from dolmpi.spec.file import Table, changed, read_spec
from dolmpi.spec.kinds import kind_of
from dolmpi.spec.spec import Spec
from dolmpi.store.folder import Contents
from dolmpi.store.names import SPEC

_INLINE_ENTRIES = 1000  # a larger array gets a file of its own


class Stored:
    """A spec's table as TOML and JSON can hold it. What exists only in Python is named in <>."""

    def __init__(self, table: Table, keeps_arrays: bool = True) -> None:
        """Unless it `keeps_arrays` in files, large ones count as existing only in Python."""
        self._keeps_arrays = keeps_arrays
        self._arrays: dict[str, np.ndarray] = {}  # by file name
        self._incomplete: set[str] = set()  # sections
        self.table: Table = self._plain(table, "")

    def files(self) -> Contents:
        arrays = {name: partial(np.save, arr=array) for name, array in self._arrays.items()}
        return {**arrays, SPEC: tomli_w.dumps(self.table)}

    def needed_objects(self, spec: Spec) -> list[str]:
        """Which of the problem and the algorithm cannot be made again from the table."""
        cls = type(spec.problem)
        has_name = {
            "problem": PROBLEMS.get(cls.kind) == f"{cls.__module__}:{cls.__qualname__}",
            "algorithm": BUILT_IN.get(kind_of(spec.algorithm)) is type(spec.algorithm),
        }
        return [
            section
            for section, is_named in has_name.items()
            if not (is_named or section in spec.from_files) or section in self._incomplete
        ]

    def _plain(self, value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {str(name): self._plain(item, f"{key}{name}.") for name, item in value.items()}
        if isinstance(value, list):
            return [self._plain(item, f"{key}{at}.") for at, item in enumerate(value)]
        name = type(value).__name__
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
            if not value.ndim or (value.size <= _INLINE_ENTRIES and value.dtype != np.float32):
                return value.tolist()
            if self._keeps_arrays:
                self._arrays[f"{key}npy"] = np.asarray(value)
                return f"{key}npy"
            name = f"array of shape {value.shape}, checksum {zlib.crc32(value.tobytes()):08x}"
        elif isinstance(value, str | int | float):
            return value
        self._incomplete.add(key.partition(".")[0])
        return f"<{name}>"


def load_spec(
    path: Path, changes: Mapping[str, Any], world: World | None = None, ranks: int | None = None
) -> Spec:
    """The spec in a file, with its dotted keys changed. See `Spec.from_table`."""
    table = with_arrays(changed(read_spec(path), changes), path.parent)
    return Spec.from_table(table, path.parent, world, ranks=ranks)


def with_arrays(value: Any, folder: Path, key: str = "") -> Any:
    """With the arrays that `Stored` put in files."""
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
