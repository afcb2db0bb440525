"""numba's `njit` with a cache on disk that loads quickly, and that a whole cluster can share."""

import hashlib
import pickle
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import CompileResultCacheImpl, FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

from dolmpi.engine.jit.fingerprint import fingerprint

_VERSIONS = numba.__version__, np.__version__


class _Entries(IndexDataCacheFile):
    """A file for each signature, CPU and fingerprint. numba's own index is rewritten without a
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

    @cached_property
    def prefix(self) -> str:
        """Of the files of the function as it is now."""
        return f"{self._name}.{_digest(_VERSIONS, fingerprint(self._function))}"

    def _file(self, key: Any) -> str:
        return f"{self.prefix}.{_digest(key, _field_names(key[0]))}.nbc"


def _digest(*facts: Any) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _field_names(types: Any) -> list[Any]:
    """Of the named tuples in a signature, which numba knows only by their classes' names."""
    tuples = (each for each in types if isinstance(each, numba.types.BaseTuple))
    return [(getattr(each, "fields", ()), _field_names(each)) for each in tuples]


class _AnyFolder(CompileResultCacheImpl):
    """Where numba finds no folder to write to, it raises. This reads from its first choice."""

    _locator_classes = CompileResultCacheImpl._locator_classes + [
        type(locator.__name__, (locator,), {"ensure_cache_path": lambda self: None})
        for locator in CompileResultCacheImpl._locator_classes
    ]


class _QuickCache(FunctionCache):
    _impl_class = _AnyFolder

    def __init__(self, function: Any) -> None:
        super().__init__(function.py_func)
        self._cache_file = _Entries(self.cache_path, self._impl.filename_base, function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba imports its whole compiler, and scipy, before it looks in a cache, which is half
        of a rank's start-up. Code that is already compiled needs only the memory runtime."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):  # a full or read-only disk costs only the next start's time
            self._save_overload(signature, result)


def compiled(function: Any, allocates: bool, **options: Any) -> Any:
    # Without _nrt a function counts no references to arrays, which is slow over short rows.
    dispatcher = numba.njit(function, no_cfunc_wrapper=True, _nrt=allocates, **options)
    dispatcher._cache = _QuickCache(dispatcher)
    return dispatcher


def inlined(function: Any, **options: Any) -> Any:
    unwrapped = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(function, forceinline=True, _nrt=False, **unwrapped, **options)


def awaits_compiling(kernel: Any) -> bool:
    """Whether it is neither loaded nor in the cache, though the cache could take it."""
    if kernel.overloads:
        return False
    folder, prefix = Path(kernel._cache.cache_path), kernel._cache._cache_file.prefix
    return not any(folder.glob(f"{prefix}.*")) and cache_folder() is not None


def cache_folder() -> str | None:
    """The first of numba's choices that can be written to."""
    with suppress(RuntimeError):
        return FunctionCache(cache_folder).cache_path
    return None
