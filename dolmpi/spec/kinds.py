"""From a section's `kind` to a problem or an algorithm: built in, or in the user's own file."""

import importlib.util
import inspect
import pkgutil
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from dolmpi.algorithms import BUILT_IN, Algorithm
from dolmpi.errors import InputError, unknown
from dolmpi.network.compression import Codec
from dolmpi.options import Options
from dolmpi.problems import PROBLEMS
from dolmpi.problems.base import Problem
from dolmpi.spec.file import Table
from dolmpi.wording import listed


def kind_of(algorithm: Algorithm) -> str:
    """Its name in a spec. A user's subclass does not inherit that."""
    cls = type(algorithm)
    return cls.kind if BUILT_IN.get(getattr(cls, "kind", "")) is cls else cls.__name__


def built_in(section: str, kind: str) -> tuple[str, Any]:
    """The usual spelling of the kind, and its class."""
    kinds: Mapping[str, Any] = PROBLEMS if section == "problem" else BUILT_IN
    name = kind.lower().replace("_", "-")
    if name not in kinds:
        raise unknown(f"{section} kind", kind, kinds)
    return name, pkgutil.resolve_name(kinds[name]) if section == "problem" else kinds[name]


def instance(section: str, table: Table, folder: Path, from_files: dict[str, Table]) -> Any:
    """The problem or algorithm that a section describes. Its kind may be `FILE.py:NAME`."""
    base = Problem if section == "problem" else Algorithm
    keys = dict(table)
    kind = str(keys.pop("kind"))
    file, _, name = kind.rpartition(":")
    if kind.endswith(".py"):
        raise InputError(f'[{section}] must name something in the file: kind = "{kind}:NAME"')
    if not file:
        found = built_in(section, kind)[1]
        found.check_keys(keys, section, also=["kind"])
        return found.from_table(keys, section, folder)
    found = _named(section, path := (folder / file).absolute(), file, name)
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


def codec_in_file(given: str) -> Codec:
    """`FILE.py:NAME` names a codec, or its class."""
    file, _, name = given.rpartition(":")
    found = _named("network", Path(file), Path(file).name, name)
    found = found() if isinstance(found, type) and issubclass(found, Codec) else found
    if not isinstance(found, Codec):
        raise InputError(f"{given} gives {type(found).__name__}, not a dolmpi.Codec")
    return found


def _named(section: str, path: Path, file: str, name: str) -> Any:
    if not path.is_file():
        raise InputError(f"[{section}] names {path}, which does not exist")
    names = _run_file(path, path.stat().st_mtime_ns)
    if name not in names:
        raise unknown(f"name in {file}:", name, (key for key in names if key[0] != "_"))
    return names[name]


@cache
def _run_file(path: Path, modified: int) -> dict[str, Any]:
    """Import the user's file as a module, with its own folder on the path as a script has.

    `modified` is there for the cache, so that an edited file is imported again.
    """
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
