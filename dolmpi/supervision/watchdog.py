"""Ending a job in which a rank is stuck. Two threads a rank do it, so a step costs no more.

One sends heartbeats to the next rank from compiled code, as a slow call may hold the GIL. The
other hears the previous rank's, and keeps a vigil over its own rank.
"""

import os
import select
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from mpi4py import MPI
from numba import types

from dolmpi.comm.native import address, call_c, handle
from dolmpi.engine.jit import compiled
from dolmpi.supervision.failure import CRASHED, STUCK, abort
from dolmpi.supervision.notes import STUCK_SECONDS
from dolmpi.supervision.vigil import Vigil

_BEAT_SECONDS = 0.25
_LEAST_CPU = 0.02  # the share of a core that counts as computing
_BEAT, _FAREWELL = range(2)  # tags
_CPU, _LOOKS = range(2)  # in a beat: the process's microseconds, and its watcher's count


@contextmanager
def watching(comm: MPI.Intracomm, limit: float) -> Iterator[None]:
    """Collective. Inside, a rank that is stuck for `limit` seconds ends the job."""
    watchdog = _Watchdog(comm.Dup(), limit)
    try:
        yield
    finally:
        watchdog.dismiss()


class _Watchdog:
    def __init__(self, comm: MPI.Intracomm, limit: float) -> None:
        self._comm, self._limit, self._vigil = comm, limit, Vigil(limit)
        self._previous, self._next = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
        self._own, self._heard = np.zeros(2, np.int64), np.zeros(2, np.int64)
        self._launcher, self._pipe = os.getppid(), os.pipe()
        self._has_beats = MPI.Query_thread() == MPI.THREAD_MULTIPLE
        self._is_over = threading.Event()
        self._threads = [threading.Thread(target=self._watch, daemon=True)]
        if self._has_beats:
            self._threads.append(self._heart())
        for thread in self._threads:
            thread.start()

    def dismiss(self) -> None:
        self._comm.Barrier()  # still watched, as a rank may be stuck on its way here
        self._is_over.set()
        os.write(self._pipe[1], b".")
        for thread in self._threads:
            thread.join()
        farewell, status = self._comm.Isend(self._own, self._next, _FAREWELL), MPI.Status()
        while status.tag != _FAREWELL:
            self._comm.Recv(self._heard, self._previous, status=status)
        farewell.Wait()
        self._comm.Free()
        for end in self._pipe:
            os.close(end)

    def _heart(self) -> threading.Thread:
        poll, clock = address("poll"), address("clock")
        wake = np.array([self._pipe[0], select.POLLIN], np.int32)  # a struct pollfd
        send = address("MPI_Send"), handle(MPI.INT64_T), self._next, handle(self._comm)
        # Compiling in the thread would race the main one's imports.
        _beat(self._own, wake, poll, clock, *send, False)
        args = self._own, wake, poll, clock, *send, True
        return threading.Thread(target=_beat, args=args, daemon=True)

    def _watch(self) -> None:
        """Time is counted in looks, so a job that is suspended as a whole comes to no harm."""
        silence, cpu = 0.0, time.process_time()
        while not self._is_over.wait(_BEAT_SECONDS):
            self._own[_LOOKS] += 1
            if os.getppid() != self._launcher:
                os._exit(CRASHED)
            before, cpu = cpu, time.process_time()
            has_computed = cpu - before > _LEAST_CPU * _BEAT_SECONDS
            if complaint := self._vigil.complaint(_BEAT_SECONDS, has_computed):
                self._end_job(self._comm.rank, complaint)
            silence = silence + _BEAT_SECONDS if self._has_beats and not self._hears_life() else 0
            if silence >= self._limit:
                self._end_job(self._previous, f"has shown no sign of life for {silence:g} s")

    def _hears_life(self) -> bool:
        before = self._heard.copy()
        # A probe may only make the progress that lets the next one find the message.
        while any(self._comm.Iprobe(self._previous, _BEAT) for _ in range(3)):
            self._comm.Recv(self._heard, self._previous, _BEAT)
        cpu, looks = self._heard - before
        return bool(looks or cpu > 1e6 * _LEAST_CPU * _BEAT_SECONDS)

    def _end_job(self, rank: int, complaint: str) -> None:
        allowance = f"{STUCK_SECONDS} sets the time allowed, now {self._limit:g} s"
        abort(f"dolmpi: rank {rank} is stuck: it {complaint}\nThe job ends; {allowance}.\n", STUCK)


@compiled(nogil=True)
def _beat(
    beat: np.ndarray,
    wake: np.ndarray,
    poll: int,
    clock: int,
    send: int,
    datatype: int,
    listener: int,
    comm: int,
    runs: bool,
) -> None:
    while runs and call_c(poll, (wake.ctypes.data, 1, int(1000 * _BEAT_SECONDS)), types.int32) < 1:
        beat[_CPU] = call_c(clock, (), types.int64)
        call_c(send, (beat.ctypes.data, len(beat), datatype, listener, _BEAT, comm), types.int32)
