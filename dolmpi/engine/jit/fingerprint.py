"""All that numba freezes into a function's machine code, as the key of its place in the cache.

It is read from the loaded objects and not from their files, so an edit during a run cannot
mislabel code.
"""

import hashlib
import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any

import numpy as np

_VERSIONED = ("builtins", "llvmlite", "math", "numba", "numpy")  # the key has their versions


def fingerprint(function: Any) -> str:
    """Changes with the function's code and options, and with all that it names, however deep."""
    return hashlib.sha256(repr(_describe(function, (), set())).encode()).hexdigest()


def _describe(value: Any, names: tuple[str, ...], seen: set[Any]) -> Any:
    """`names` are those in the code that uses the value, which may be a module's attributes."""
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, tuple | list):
        return getattr(value, "_fields", ()), [_describe(item, names, seen) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _describe(value.co_consts, names, seen)
    if isinstance(value, type):
        return value.__qualname__, getattr(value, "_fields", ())
    if inspect.ismodule(value) or callable(value):
        return _describe_definition(value, names, seen)
    return repr(value)


def _describe_definition(value: Any, names: tuple[str, ...], seen: set[Any]) -> Any:
    name, is_module = getattr(value, "__name__", type(value).__name__), inspect.ismodule(value)
    plain = value if is_module else inspect.unwrap(value)
    home = name if is_module else getattr(plain, "__module__", None) or ""
    if home.partition(".")[0] in _VERSIONED or (plain, names if is_module else ()) in seen:
        return name
    seen.add((plain, names if is_module else ()))
    if is_module:
        return [_describe(vars(value)[each], names, seen) for each in names if each in vars(value)]
    if not inspect.isfunction(plain):
        return name
    names, known = tuple(_names(plain.__code__)), plain.__globals__
    parts = (
        plain.__code__,
        plain.__defaults__,
        sorted(getattr(value, "targetoptions", {}).items()),
        [cell.cell_contents for cell in plain.__closure__ or ()],
        [known[each] for each in names if each in known],
    )
    return _describe(parts, names, seen)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
