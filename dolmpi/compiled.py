"""numba's `njit` with a cache on disk that loads quickly."""

from typing import Any

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


class _QuickCache(FunctionCache):
    """numba imports its whole compiler, and scipy, before it looks in a cache, which is half of a
    rank's start-up. Code that is already compiled needs only the memory runtime."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def compiled(function: Any = None, /, **options: Any) -> Any:
    """Use as `@compiled` or with numba's options, as `@compiled(fastmath=True)`."""
    if function is None:
        return lambda function: compiled(function, **options)
    dispatcher = njit(function, error_model="numpy", no_cfunc_wrapper=True, **options)
    dispatcher._cache = _QuickCache(function)
    return dispatcher


def inlined(function: Any = None, /, **options: Any) -> Any:
    """For a small function that only compiled code calls, and that becomes part of its caller.

    numba checks a cache against the caller's file alone: after editing one, delete __pycache__.
    """
    unwrapped = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return njit(function, error_model="numpy", forceinline=True, **unwrapped, **options)
