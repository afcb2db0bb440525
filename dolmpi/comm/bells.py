"""Keeping step with the neighbours on one node: a POSIX semaphore for each direction of a link."""

import ctypes
from typing import NamedTuple

import numpy as np
from mpi4py import MPI
from numba import types

from dolmpi.comm.native import C_FUNCTIONS, Stopwatch, address, begin_wait, call_c, end_wait, handle
from dolmpi.engine.jit import compiled, inlined
from dolmpi.engine.jit.calls import Call, Op

BELL_BYTES = 128  # processors fetch cache lines in pairs

# Yielding the core is the quickest way to wait for a neighbour that may need it. But another busy
# program would keep it for a whole time slice, so after such a yield a rank sleeps in its next
# waits: in ever more of them while long yields keep coming.
_LONG_YIELD_SECONDS, _MOST_SLEEPS = 5e-4, 4000
_YIELDS_A_PROBE = 256
_IS_DUE, _WAS_SHARED, _SLEEPS_LEFT, _WARINESS = range(4)


class _Library(NamedTuple):
    sem_post: int
    sem_trywait: int
    sem_timedwait: int
    sched_yield: int
    time: int
    MPI_Iprobe: int


class Bells:
    def __init__(
        self, own: np.ndarray, theirs: np.ndarray, comm: MPI.Comm, waited: np.ndarray
    ) -> None:
        """The addresses of the bells that neighbours ring for this rank, and that it rings for
        them. All must have made theirs before any is rung."""
        for bell in own.tolist():
            C_FUNCTIONS.sem_init(ctypes.c_void_p(bell), 1, 0)
        self._own, self._theirs, self._state = own, theirs, np.zeros(4, np.int64)
        self._library = _Library._make(map(address, _Library._fields))
        self._waiting = handle(comm), np.zeros(16, np.int64), Stopwatch.of(waited)

    def around(self, meanwhile: list[Op], turn: np.ndarray, local_turn: int) -> list[Op]:
        """The ops that announce this rank's message, and end once the neighbours have theirs."""
        ring = Call(_ring, self._theirs, self._state, self._library, turn, local_turn)
        return [
            ring,
            *meanwhile,
            Call(_wait, self._own, self._state, self._library, *self._waiting),
        ]


@compiled
def _ring(
    bells: np.ndarray, state: np.ndarray, library: _Library, turn: np.ndarray, local_turn: int
) -> None:
    """Of several local steps, only the first keeps step: that frees the last exchange's slot."""
    is_shared = turn[0] != local_turn
    state[_IS_DUE], state[_WAS_SHARED] = is_shared or state[_WAS_SHARED], is_shared
    for bell in bells[: len(bells) * state[_IS_DUE]]:
        call_c(library.sem_post, (bell,), types.int32)


@compiled
def _wait(
    bells: np.ndarray,
    state: np.ndarray,
    library: _Library,
    comm: int,
    room: np.ndarray,
    watch: Stopwatch,
) -> None:
    for bell in bells[: len(bells) * state[_IS_DUE]]:
        if _has_rung(bell, library):
            continue
        began, yields = begin_wait(watch), 0
        while True:
            if state[_SLEEPS_LEFT]:
                state[_SLEEPS_LEFT] -= 1
                if _rings_within_a_second(bell, library, room):
                    break
            else:
                _yield_core(state, library, watch)
                if _has_rung(bell, library):
                    break
                yields += 1
            if yields % _YIELDS_A_PROBE == 0 or state[_SLEEPS_LEFT]:
                found = room.ctypes.data, room[1:].ctypes.data
                # MPI passes on queued messages only inside a call, and another node may need them.
                call_c(library.MPI_Iprobe, (0, 0, comm, *found), types.int32)
        end_wait(watch, began)


@inlined
def _has_rung(bell: int, library: _Library) -> bool:
    return call_c(library.sem_trywait, (bell,), types.int32) == 0


@inlined
def _rings_within_a_second(bell: int, library: _Library, deadline: np.ndarray) -> bool:
    deadline[0], deadline[1] = call_c(library.time, (0,), types.int64) + 1, 0  # a struct timespec
    return call_c(library.sem_timedwait, (bell, deadline.ctypes.data), types.int32) == 0


@inlined
def _yield_core(state: np.ndarray, library: _Library, watch: Stopwatch) -> None:
    before = call_c(watch.wtime, (), types.float64)
    call_c(library.sched_yield, (), types.int32)
    if call_c(watch.wtime, (), types.float64) - before > _LONG_YIELD_SECONDS:
        state[_SLEEPS_LEFT] = state[_WARINESS] = min(4 * state[_WARINESS] + 4, _MOST_SLEEPS)
    else:
        state[_WARINESS] = state[_WARINESS] * 15 // 16
