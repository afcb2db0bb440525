"""Compiling with numba. No other package touches numba's private interfaces.

Where they cannot be used, `OBSTACLE` says why. Kernels then go through numba's public interface, or
run as Python, and steps through the plain executor.
"""

from functools import partial
from typing import Any

from dolmpi.engine.jit.support import find_obstacle

OBSTACLE = find_obstacle()

if OBSTACLE:
    from dolmpi.engine.jit import portable as _backend
    from dolmpi.engine.jit.portable import call_c, pointer, prefetch, unpinned
else:
    from dolmpi.engine.jit import cache as _backend  # type: ignore[no-redef]
    from dolmpi.engine.jit.intrinsics import call_c, pointer, prefetch, unpinned

__all__ = [
    "OBSTACLE",
    "awaits_compiling",
    "cache_folder",
    "call_c",
    "compiled",
    "inlined",
    "pointer",
    "prefetch",
    "unpinned",
]

# Unless it is stated, a function takes fastmath from whichever caller happens to compile it first.
_DEFAULTS = {"error_model": "numpy", "fastmath": False}

awaits_compiling, cache_folder = _backend.awaits_compiling, _backend.cache_folder


def compiled(function: Any = None, /, allocates: bool = False, **options: Any) -> Any:
    """Use as `@compiled` or with numba's options, as `@compiled(fastmath=True)`.

    Only a function that `allocates` may make or return an array.
    """
    if function is None:
        return partial(compiled, allocates=allocates, **options)
    return _backend.compiled(function, allocates, **_DEFAULTS | options)


def inlined(function: Any = None, /, **options: Any) -> Any:
    """For a small function that only compiled code calls, and that becomes part of its caller."""
    if function is None:
        return partial(inlined, **options)
    return _backend.inlined(function, **_DEFAULTS | options)
