"""Ending a job in which a rank is stuck. Two threads a rank do it, so a step costs no more.

One sends heartbeats to the next rank from compiled code, as a slow call may hold the GIL. The
other receives the previous rank's, and checks its own rank for a stall.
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

from dolmpi.comm.native import address, handle
from dolmpi.engine.jit import OBSTACLE, call_c, compiled
from dolmpi.supervision.failure import CRASHED, STUCK, abort
from dolmpi.supervision.stalls import STUCK_SECONDS, StallDetector

_BEAT_SECONDS = 0.25
_LEAST_CPU = 0.02  # the share of a core that counts as computing
_BEAT, _LAST = range(2)  # tags
_CPU, _CHECKS = range(2)  # in a beat: the process's microseconds, and its watcher's count


@contextmanager
def watching(comm: MPI.Intracomm, limit: float) -> Iterator[None]:
    """Collective. Inside, a rank that is stuck for `limit` seconds ends the job."""
    watchdog = _Watchdog(comm.Dup(), limit)
    try:
        yield
    finally:
        watchdog.stop()


class _Watchdog:
    def __init__(self, comm: MPI.Intracomm, limit: float) -> None:
        self._comm, self._limit, self._stalls = comm, limit, StallDetector(limit)
        self._previous, self._next = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
        self._own, self._received = np.zeros(2, np.int64), np.zeros(2, np.int64)
        self._launcher, self._pipe = os.getppid(), os.pipe()
        self._has_beats = MPI.Query_thread() == MPI.THREAD_MULTIPLE
        self._is_over = threading.Event()
        self._threads = [threading.Thread(target=self._watch, daemon=True)]
        if self._has_beats:
            self._threads.append(self._heartbeat_thread())
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._comm.Barrier()  # still watched, as a rank may be stuck on its way here
        self._is_over.set()
        os.write(self._pipe[1], b".")
        for thread in self._threads:
            thread.join()
        last, status = self._comm.Isend(self._own, self._next, _LAST), MPI.Status()
        while status.tag != _LAST:
            self._comm.Recv(self._received, self._previous, status=status)
        last.Wait()
        self._comm.Free()
        for end in self._pipe:
            os.close(end)

    def _heartbeat_thread(self) -> threading.Thread:
        if OBSTACLE:
            return threading.Thread(target=self._beat_in_python, daemon=True)
        poll, clock = address("poll"), address("clock")
        wake = np.array([self._pipe[0], select.POLLIN], np.int32)  # a struct pollfd
        send = address("MPI_Send"), handle(MPI.INT64_T), self._next, handle(self._comm)
        # Compiling in the thread would race the main one's imports.
        _beat(self._own, wake, poll, clock, *send, False)
        args = self._own, wake, poll, clock, *send, True
        return threading.Thread(target=_beat, args=args, daemon=True)

    def _beat_in_python(self) -> None:
        while not self._is_over.wait(_BEAT_SECONDS):
            self._comm.Send(self._own, self._next, _BEAT)

    def _watch(self) -> None:
        """Time is counted in checks, so a job that is suspended as a whole comes to no harm."""
        silence, cpu = 0.0, time.process_time()
        while not self._is_over.wait(_BEAT_SECONDS):
            self._own[_CHECKS] += 1
            if os.getppid() != self._launcher:
                os._exit(CRASHED)
            before, cpu = cpu, time.process_time()
            has_computed = cpu - before > _LEAST_CPU * _BEAT_SECONDS
            if symptom := self._stalls.check(_BEAT_SECONDS, has_computed):
                self._end_job(self._comm.rank, symptom)
            is_silent = self._has_beats and not self._previous_is_alive()
            silence = silence + _BEAT_SECONDS if is_silent else 0
            if silence >= self._limit:
                self._end_job(self._previous, f"has shown no sign of life for {silence:g} s")

    def _previous_is_alive(self) -> bool:
        before = self._received.copy()
        # A probe may only make the progress that lets the next one find the message.
        while any(self._comm.Iprobe(self._previous, _BEAT) for _ in range(3)):
            self._comm.Recv(self._received, self._previous, _BEAT)
        cpu, checks = self._received - before
        return bool(checks or cpu > 1e6 * _LEAST_CPU * _BEAT_SECONDS)

    def _end_job(self, rank: int, symptom: str) -> None:
        allowance = f"{STUCK_SECONDS} sets the time allowed, now {self._limit:g} s"
        abort(f"dolmpi: rank {rank} is stuck: it {symptom}\nThe job ends; {allowance}.\n", STUCK)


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
