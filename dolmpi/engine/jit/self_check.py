"""Tries each use of numba's private interfaces, and exits with 0 if all give the right result."""

import ctypes
import os
import sys

import numpy as np
from numba import njit, types

from dolmpi.engine.jit import call_c, compiled, pointer, prefetch, unpinned
from dolmpi.engine.jit.calls import Call
from dolmpi.engine.jit.frames import Cycle, frame_of
from dolmpi.engine.jit.intrinsics import as_generator, enter_blaming, generator_words, moved


@compiled
def _fill(out: np.ndarray, given: tuple[bool, float], getpid: int, words: tuple[int, ...]) -> None:
    if not given[0]:
        raise ValueError("refused")
    prefetch(out, 0)
    pointer(np.int64(out.ctypes.data), out)[0] = given[1]
    moved(out, out.itemsize)[0] = call_c(getpid, (), types.int32)
    out[2] = as_generator(words).random()


@compiled
def _blame(frame: int) -> None:
    enter_blaming(frame, 7)


def passes() -> bool:
    out, generator = np.zeros(3), np.random.default_rng(0)
    getpid = ctypes.cast(ctypes.CDLL(None).getpid, ctypes.c_void_p).value
    good, bad = (
        Call(_fill, out, (flag, 0.5), getpid, generator_words(generator)) for flag in (True, False)
    )
    Cycle([[good]]).run(0, 1)
    is_right = out.tolist() == [0.5, os.getpid(), np.random.default_rng(0).random()]
    try:
        _blame(frame_of(bad))
    except ValueError as error:
        is_blamed = "agent 7" in error.__notes__[0]
        return is_right and is_blamed and unpinned(njit("i8(i8)")(lambda n: n))(0.5) == 0.5
    return False


if __name__ == "__main__":
    sys.exit(not passes())
