"""Calling the MPI library, and libc, from compiled code."""

import ctypes
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from mpi4py import MPI
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from dolmpi.engine.jit import inlined

C_FUNCTIONS = ctypes.CDLL(MPI.__file__)  # of the MPI library that mpi4py has loaded, and of libc


def address(function: str) -> int:
    return ctypes.cast(getattr(C_FUNCTIONS, function), ctypes.c_void_p).value or 0


def handle(thing: Any) -> int:
    """An MPI object's handle as a signed word. MPICH's may be negative, and come unsigned."""
    return ctypes.c_ssize_t(thing.handle).value


@intrinsic
def call_c(_: Any, function: Any, args: Any, result: Any) -> Any:
    """Call a C function whose arguments are handles and pointers, each passed as a word."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = cgutils.unpack_tuple(builder, values[1])
        returns = context.get_value_type(result.instance_type)
        pointer = ir.FunctionType(returns, [word.type for word in words]).as_pointer()
        return builder.call(builder.inttoptr(values[0], pointer), words)

    return result.instance_type(function, args, result), codegen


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
