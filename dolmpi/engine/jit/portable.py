"""What takes the place of `cache` and `intrinsics` without numba's private interfaces."""

from typing import Any

import numba
import numpy as np

call_c: Any = None  # only the compiled executor's kernels use these two
pointer: Any = None


def compiled(function: Any, allocates: bool, **options: Any) -> Any:
    """As Python, a kernel overflows as quietly as it does compiled."""
    if numba.config.DISABLE_JIT:
        return np.errstate(all="ignore")(function)
    return numba.njit(function, **options)


def inlined(function: Any, **options: Any) -> Any:
    return numba.njit(function, **options)


def awaits_compiling(kernel: Any) -> bool:
    return False


def cache_folder() -> str | None:
    return None


@numba.njit
def prefetch(array: np.ndarray, index: int) -> None:
    """It is only a hint to the processor, and can be left out."""


def unpinned(function: Any) -> Any:
    return numba.njit(function.py_func)
