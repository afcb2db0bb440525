"""Finding a rank that is stuck or dead. Two threads a rank do it, so a step costs no more.

One sends heartbeats to the next rank from compiled code, as a slow call may hold the GIL. The
other receives the previous rank's, and checks its own rank for a stall. A rank whose heartbeats
stop is frozen, and is replaced where that can be done. One that is stuck in the user's code would
be so again, and ends the job.
"""

import os
import select
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import numpy as np
from mpi4py import MPI
from numba import types

from dolmpi.comm import ulfm
from dolmpi.comm.mpi import MpiWorld
from dolmpi.comm.native import address, handle
from dolmpi.comm.world import RanksLost
from dolmpi.engine.jit import OBSTACLE, call_c, compiled
from dolmpi.log import log
from dolmpi.supervision.environment import FORKED, launched_rank
from dolmpi.supervision.failure import CRASHED, STUCK, abort, end_job
from dolmpi.supervision.notifications import is_orphan, may_be_restarted
from dolmpi.supervision.stalls import SLOW_FACTOR, STUCK_SECONDS, StallDetector, frozen_seconds

_BEAT_SECONDS = 0.25
_LEAST_CPU = 0.02  # the share of a core that counts as computing
_BEAT, _LAST = range(2)  # tags
_CPU, _CHECKS = range(2)  # in a beat: the process's microseconds, and its watcher's count


@contextmanager
def watching(world: MpiWorld, limit: float) -> Iterator[None]:
    """Collective. Inside, a rank may be stuck for `limit` seconds."""
    watchdogs = [_Watchdog(world, limit)]

    def replace() -> "_Watchdog":
        watchdogs.append(_Watchdog(world, limit))
        return watchdogs.pop(0)

    world.after_shrink = lambda: replace().abandon()
    world.after_renumbering = lambda: replace().stop()
    try:
        yield
    finally:
        world.after_shrink = world.after_renumbering = None
        watchdogs[0].stop()


class _Watchdog:
    def __init__(self, world: MpiWorld, limit: float) -> None:
        self._watched = world.comm if world.can_recover else None  # for deaths
        self._previous, self._next = (world.rank - 1) % world.size, (world.rank + 1) % world.size
        identities = world.allgather((launched_rank(), os.getpid(), own := socket.gethostname()))
        self._previous_rank, self._previous_process, host = identities[self._previous]
        self._comm, self._limit, self._stalls = world.comm.Dup(), limit, StallDetector(limit)
        self._may_be_silent = limit
        # Between hosts, heartbeats may wait long behind a large message on a slow link.
        if host == own and (world.can_recover or may_be_restarted()):
            self._may_be_silent = frozen_seconds(limit)
        self._own, self._received = np.zeros(2, np.int64), np.zeros(2, np.int64)
        self._silent = self._idle = self._locked = 0.0  # the previous rank's seconds so
        self._parent, self._pipe = os.getppid(), os.pipe()
        self._has_beats = MPI.Query_thread() == MPI.THREAD_MULTIPLE
        self._is_over = threading.Event()
        self._threads = [threading.Thread(target=self._watch, daemon=True)]
        if self._has_beats:
            self._threads.append(self._heartbeat_thread())
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Collective."""
        try:
            self._comm.Barrier()  # still watched, as a rank may be stuck on its way here
            self._end_threads()
            last, status = self._comm.Isend(self._own, self._next, _LAST), MPI.Status()
            while status.tag != _LAST:
                self._comm.Recv(self._received, self._previous, status=status)
            last.Wait()
            self._comm.Free()
        except MPI.Exception:
            if not self._watched:
                raise
            self.abandon()

    def abandon(self) -> None:
        """After a death."""
        self._comm.Revoke()
        self._end_threads()

    def _end_threads(self) -> None:
        if not self._is_over.is_set():
            self._is_over.set()
            os.write(self._pipe[1], b".")
            for thread in self._threads:
                thread.join()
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
        with suppress(MPI.Exception):  # the next rank has died
            while not self._is_over.wait(_BEAT_SECONDS):
                self._comm.Send(self._own, self._next, _BEAT)

    def _watch(self) -> None:
        """Time is counted in checks, so a job that is suspended as a whole comes to no harm."""
        cpu, broken_seconds = time.process_time(), 0.0
        while not self._is_over.wait(_BEAT_SECONDS):
            self._own[_CHECKS] += 1
            if is_orphan(self._parent):
                os._exit(CRASHED)
            before, cpu = cpu, time.process_time()
            has_computed = cpu - before > _LEAST_CPU * _BEAT_SECONDS
            if symptom := self._stalls.check(_BEAT_SECONDS, has_computed):
                self._end_job(launched_rank(), symptom)
            if self._watched and (broken_seconds or ulfm.is_broken(self._watched)):
                self._watched.Revoke()  # ends the waits for ranks that are alive
                broken_seconds += _BEAT_SECONDS
                if broken_seconds >= self._limit:
                    end_job(RanksLost(*ulfm.dead_ranks(self._watched)))
            with suppress(MPI.Exception):  # it has died
                if self._has_beats:
                    self._check_previous()

    def _check_previous(self) -> None:
        before, has_beaten = self._received.copy(), False
        # A probe may only make the progress that lets the next one find the message.
        while any(self._comm.Iprobe(self._previous, _BEAT) for _ in range(3)):
            self._comm.Recv(self._received, self._previous, _BEAT)
            has_beaten = True
        cpu, checks = self._received - before
        is_idle = not checks and cpu <= 1e6 * _LEAST_CPU * _BEAT_SECONDS
        self._silent = (self._silent + _BEAT_SECONDS) * (not has_beaten)
        self._idle = (self._idle + _BEAT_SECONDS) * is_idle
        self._locked = (self._locked + _BEAT_SECONDS) * (not checks)
        is_locked = self._idle >= self._limit or self._locked >= SLOW_FACTOR * self._limit
        # Beats that Python sends stop as well while a call holds its lock.
        if self._silent >= self._may_be_silent and not OBSTACLE:
            self._replace_previous()
        elif is_locked and (has_beaten or OBSTACLE):
            self._end_job(self._previous_rank, f"has held Python's lock for {self._locked:g} s")

    def _replace_previous(self) -> None:
        symptom = f"has shown no sign of life for {self._silent:g} s"
        rank, process, self._previous_process = self._previous_rank, self._previous_process, 0
        if not (self._watched and process and _kill_rank(rank, process)):
            self._end_job(rank, symptom, may_restart=True)
        log.warning(f"rank {rank} {symptom}, and has been killed")
        self._silent = 0.0

    def _end_job(self, rank: int, symptom: str, may_restart: bool = False) -> NoReturn:
        allowance = f"{STUCK_SECONDS} sets the time allowed, now {self._limit:g} s"
        report = f"dolmpi: rank {rank} is stuck: it {symptom}\nThe ranks end; {allowance}.\n"
        abort(report, STUCK, may_restart)


def _kill_rank(rank: int, process: int) -> bool:
    """If it is on this machine: the process of that id must be that rank of this job."""
    import psutil

    with suppress(psutil.Error, KeyError):
        found = psutil.Process(process)
        if FORKED in os.environ:
            is_that_rank = found.ppid() == os.getppid()
        else:
            job, number = (found.environ()[f"PMIX_{name}"] for name in ("NAMESPACE", "RANK"))
            is_that_rank = (job, number) == (os.environ["PMIX_NAMESPACE"], str(rank))
        if is_that_rank:
            found.kill()
            return True
    return False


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
