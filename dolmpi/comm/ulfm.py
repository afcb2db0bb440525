"""MPI's user-level failure mitigation (ULFM), by which ranks outlive one that has died."""

import ctypes
import time
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any

import numpy as np
from mpi4py import MPI

from dolmpi.comm.waiting import wait_sleeping

_NEWS_SECONDS = 0.3  # for word of a death to reach a rank that has met its effects


@cache
def is_enabled() -> bool:
    """As under Open MPI 5 with `--with-ft ulfm`."""
    with suppress(ValueError):  # the library has no such variable
        return _variable("ompi_ftmpi_enabled").value
    return False


def duplicate(comm: Any) -> Any:
    """Collective: a new communicator of those of its ranks that are alive."""
    return comm.Shrink() if is_enabled() else comm.Dup()


def is_broken(comm: Any) -> bool:
    """Whether this rank has heard of a death in it, or another rank has revoked it."""
    try:
        comm.Iprobe()
    except MPI.Exception:
        return True
    dead = comm.Get_failed()  # the probe misses one that died as the communicator was made
    try:
        return dead.size > 0
    finally:
        dead.Free()


def has_lost_ranks(comm: Any) -> bool:
    """Whether a death explains an error that this rank has just met."""
    deadline = time.monotonic() + _NEWS_SECONDS
    while not is_broken(comm):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True


def dead_ranks(comm: Any) -> list[int]:
    """Those that this rank has heard of, by their numbers in the whole job."""
    deadline = time.monotonic() + _NEWS_SECONDS
    while not (dead := comm.Get_failed()).size and time.monotonic() < deadline:
        MPI.COMM_SELF.Iprobe()
        time.sleep(0.005)
    return sorted(dead.Translate_ranks(None, MPI.COMM_WORLD.group))


def all_are_well(comm: Any, is_well: bool) -> bool:
    """Collective, even once it is revoked. Every survivor gets the same answer."""
    try:
        return bool(comm.Agree(is_well))
    except MPI.Exception:
        return False


def least(comm: Any, own: int) -> int:
    """Collective, among the ranks that are alive: the least of their numbers."""
    with ExitStack() as cleanup:
        while True:
            found, is_found = np.array([own]), True
            try:
                wait_sleeping(comm.Iallreduce(MPI.IN_PLACE, found, MPI.MIN))
            except MPI.Exception:
                if not is_enabled():
                    raise
                comm.Revoke()
                is_found = False
            if not is_enabled() or all_are_well(comm, is_found):
                return int(found[0])
            comm = comm.Shrink()
            cleanup.callback(comm.Free)


def abort_all(code: int) -> None:
    """It returns to the last survivor, whose abort would have mpirun exit with 0."""
    world = MPI.COMM_WORLD
    if not is_enabled() or world.Get_failed().size < world.size - 1:
        world.Abort(code)


def finalize_without_waiting() -> None:
    """Open MPI's closing barrier can hang after a death. The caller must have had its own."""
    _variable("ompi_async_mpi_finalize").value = True


def _variable(name: str) -> ctypes.c_bool:
    """One of Open MPI's settings, however it was given."""
    return ctypes.c_bool.in_dll(ctypes.CDLL(MPI.__file__), name)
