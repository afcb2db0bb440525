"""numba's `njit` with a cache on disk that loads quickly, and that a whole cluster can share."""

import hashlib
import inspect
import pickle
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba import njit
from numba.core.caching import CompileResultCacheImpl, FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

# Unless it is stated, a function takes fastmath from whichever caller happens to compile it first.
# Without _nrt it counts no references to arrays, which is slow in a loop over short rows.
_DEFAULTS = {"error_model": "numpy", "fastmath": False, "_nrt": False}


class _Entries(IndexDataCacheFile):
    """A file for each signature, CPU and source text. numba's own index is rewritten without a
    lock, so two processes that compile at once can leave it pointing at the other's code."""

    def __init__(self, folder: str, name: str, function: Any) -> None:
        super().__init__(folder, name, None)
        self._name, self._function = name, function

    def load(self, key: Any) -> Any:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            saved_key, code = self._load_data(self._file(key))
            return code if saved_key == key else None
        return None

    def save(self, key: Any, code: Any) -> None:
        self._save_data(self._file(key), (key, code))

    def _file(self, key: Any) -> str:
        files = {function.__code__.co_filename for function in _reached(self._function, set())}
        identity = repr((key, numba.__version__, sorted(map(_digest, files))))
        return f"{self._name}.{hashlib.sha256(identity.encode()).hexdigest()[:24]}.nbc"


def _reached(function: Any, found: set[Any]) -> set[Any]:
    """The function and all that it calls by name, whose code is compiled into its own."""
    found.add(function)
    for name in function.__code__.co_names:
        callee = function.__globals__.get(name)
        callee = getattr(callee, "__wrapped__", callee)
        if inspect.isfunction(callee) and callee not in found:
            _reached(callee, found)
    return found


@cache
def _digest(file: str) -> str:
    """Each decorator asks at import, so an edit or upgrade during a run cannot mislabel code."""
    path = Path(file)
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else file


class _AnyFolder(CompileResultCacheImpl):
    """Where numba finds no folder to write to, it raises. This reads from its first choice."""

    _locator_classes = CompileResultCacheImpl._locator_classes + [
        type(locator.__name__, (locator,), {"ensure_cache_path": lambda self: None})
        for locator in CompileResultCacheImpl._locator_classes
    ]


class _QuickCache(FunctionCache):
    _impl_class = _AnyFolder

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _Entries(self.cache_path, self._impl.filename_base, function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba imports its whole compiler, and scipy, before it looks in a cache, which is half
        of a rank's start-up. Code that is already compiled needs only the memory runtime."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):  # a full or read-only disk costs only the next start's time
            self._save_overload(signature, result)


def compiled(function: Any = None, /, allocates: bool = False, **options: Any) -> Any:
    """Use as `@compiled` or with numba's options, as `@compiled(fastmath=True)`.

    Only a function that `allocates` may make or return an array.
    """
    if function is None:
        return lambda function: compiled(function, allocates, **options)
    _digest(function.__code__.co_filename)
    dispatcher = njit(function, no_cfunc_wrapper=True, **_DEFAULTS | {"_nrt": allocates} | options)
    dispatcher._cache = _QuickCache(function)
    return dispatcher


def inlined(function: Any = None, /, **options: Any) -> Any:
    """For a small function that only compiled code calls, and that becomes part of its caller."""
    if function is None:
        return lambda function: inlined(function, **options)
    _digest(function.__code__.co_filename)
    unwrapped = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return njit(function, forceinline=True, **unwrapped, **_DEFAULTS | options)


def cache_folder() -> str | None:
    """The first of numba's choices that can be written to."""
    with suppress(RuntimeError):
        return FunctionCache(cache_folder).cache_path
    return None
