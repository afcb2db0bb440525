"""Keeping step with the neighbours on one node: a POSIX semaphore for each direction of a link."""

import ctypes
from typing import NamedTuple

import numpy as np
from mpi4py import MPI
from numba import types

from dolmpi.comm.native import C_FUNCTIONS, Stopwatch, address, begin_wait, end_wait, handle
from dolmpi.comm.transport import TURN
from dolmpi.engine.jit import call_c, compiled, inlined
from dolmpi.engine.jit.calls import Call, Op

SEMAPHORE_BYTES = 128  # processors fetch cache lines in pairs

# Yielding the core is the quickest way to wait for a neighbour that may need it. But another busy
# program would keep it for a whole time slice, so after such a yield a rank sleeps in its next
# waits: in ever more of them while long yields keep coming.
_LONG_YIELD_SECONDS, _MOST_SLEEPS = 5e-4, 4000
_YIELDS_A_PROBE, _NAP_NANOSECONDS = 256, 50_000_000
_ANY_SOURCE = int(MPI.ANY_SOURCE)
_IS_DUE, _WAS_SHARED, _SLEEPS_LEFT, _BACKOFF = range(4)


class _Library(NamedTuple):
    sem_post: int
    sem_trywait: int
    sem_timedwait: int
    sched_yield: int
    clock_gettime: int
    MPI_Iprobe: int


class Semaphores:
    """The transport for messages in shared memory, which need only be announced."""

    def __init__(
        self,
        own: np.ndarray,
        theirs: np.ndarray,
        comm: MPI.Comm,
        now: np.ndarray,
        local_turn: int,
        waited: np.ndarray,
    ) -> None:
        """The addresses of the semaphores that neighbours post for this rank, and that it posts
        for them. All must have made theirs before any is posted."""
        for semaphore in own.tolist():
            C_FUNCTIONS.sem_init(ctypes.c_void_p(semaphore), 1, 0)
        state, library = np.zeros(4, np.int64), _Library._make(map(address, _Library._fields))
        waiting = handle(comm), np.zeros(16, np.int64), Stopwatch.of(waited)
        self._post = Call(_post, theirs, state, library, now, local_turn)
        self._wait = Call(_wait, own, state, library, *waiting)

    def start(self, message: np.ndarray, width: int) -> Op:
        return self._post

    def wait(self) -> Op:
        return self._wait


@compiled
def _post(
    semaphores: np.ndarray, state: np.ndarray, library: _Library, now: np.ndarray, local_turn: int
) -> None:
    """Of several local steps, only the first keeps step: that frees the last exchange's slot."""
    is_shared = now[TURN] != local_turn
    state[_IS_DUE], state[_WAS_SHARED] = is_shared or state[_WAS_SHARED], is_shared
    for semaphore in semaphores[: len(semaphores) * state[_IS_DUE]]:
        call_c(library.sem_post, (semaphore,), types.int32)


@compiled
def _wait(
    semaphores: np.ndarray,
    state: np.ndarray,
    library: _Library,
    comm: int,
    room: np.ndarray,
    watch: Stopwatch,
) -> None:
    for semaphore in semaphores[: len(semaphores) * state[_IS_DUE]]:
        if _is_posted(semaphore, library):
            continue
        began, yields = begin_wait(watch), 0
        while True:
            if state[_SLEEPS_LEFT]:
                state[_SLEEPS_LEFT] -= 1
                if _is_posted_soon(semaphore, library, room):
                    break
            else:
                _yield_core(state, library, watch)
                if _is_posted(semaphore, library):
                    break
                yields += 1
            if yields % _YIELDS_A_PROBE == 0 or state[_SLEEPS_LEFT]:
                found = room.ctypes.data, room[1:].ctypes.data
                # MPI passes on queued messages only inside a call, and another node may need them.
                if call_c(library.MPI_Iprobe, (_ANY_SOURCE, 0, comm, *found), types.int32):
                    raise RuntimeError("MPI reported an error in the exchange between neighbours")
        end_wait(watch, began)


@inlined
def _is_posted(semaphore: int, library: _Library) -> bool:
    return call_c(library.sem_trywait, (semaphore,), types.int32) == 0


@inlined
def _is_posted_soon(semaphore: int, library: _Library, deadline: np.ndarray) -> bool:
    call_c(library.clock_gettime, (0, deadline.ctypes.data), types.int32)  # a struct timespec
    nanoseconds = deadline[1] + _NAP_NANOSECONDS
    deadline[0], deadline[1] = deadline[0] + nanoseconds // 10**9, nanoseconds % 10**9
    return call_c(library.sem_timedwait, (semaphore, deadline.ctypes.data), types.int32) == 0


@inlined
def _yield_core(state: np.ndarray, library: _Library, watch: Stopwatch) -> None:
    before = call_c(watch.wtime, (), types.float64)
    call_c(library.sched_yield, (), types.int32)
    if call_c(watch.wtime, (), types.float64) - before > _LONG_YIELD_SECONDS:
        state[_SLEEPS_LEFT] = state[_BACKOFF] = min(4 * state[_BACKOFF] + 4, _MOST_SLEEPS)
    else:
        state[_BACKOFF] = state[_BACKOFF] * 15 // 16
