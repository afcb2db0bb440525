"""Calling the MPI library, and libc, from compiled code."""

import ctypes
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI
from numba import types

from dolmpi.engine.jit import call_c, inlined

C_FUNCTIONS = ctypes.CDLL(MPI.__file__)  # of the MPI library that mpi4py has loaded, and of libc


def address(function: str) -> int:
    return ctypes.cast(getattr(C_FUNCTIONS, function), ctypes.c_void_p).value or 0


def handle(thing: Any) -> int:
    """An MPI object's handle as a signed word. MPICH's may be negative, and come unsigned."""
    return ctypes.c_ssize_t(thing.handle).value


class Stopwatch(NamedTuple):
    """Times a rank's waits for others."""

    wtime: int
    waited: np.ndarray  # the seconds so far, and whether it is waiting now

    @classmethod
    def of(cls, waited: np.ndarray) -> "Stopwatch":
        return cls(address("MPI_Wtime"), waited)


@inlined
def begin_wait(watch: Stopwatch) -> float:
    watch.waited[1] = 1
    return call_c(watch.wtime, (), types.float64)


@inlined
def end_wait(watch: Stopwatch, began: float) -> None:
    watch.waited[0] += call_c(watch.wtime, (), types.float64) - began
    watch.waited[1] = 0
