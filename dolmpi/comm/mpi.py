"""A world of several MPI ranks."""

import atexit
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn, TypeVar

import numpy as np
from mpi4py import MPI
from mpi4py.util import pkl5

from dolmpi.comm import ulfm
from dolmpi.comm.waiting import wait_sleeping
from dolmpi.comm.world import RanksLost, World
from dolmpi.errors import InputError

T = TypeVar("T")

_MOST_DIRECT = 16  # ranks that each tell all others, which takes one hop and not a tree's several


class SharedInputError(InputError):
    """Bad input that every rank knows of, and is raising."""


def before_finalize(callback: Callable[[], None]) -> None:
    """Call it while MPI still works: as the script ends, or finalizes MPI itself."""
    # MPI_Finalize begins by deleting this attribute, but at exit that is too late to run Python.
    key, process = MPI.Comm.Create_keyval(delete_fn=lambda *_: callback()), os.getpid()
    MPI.COMM_SELF.Set_attr(key, None)

    @atexit.register
    def delete_in_time() -> None:
        if os.getpid() == process and not MPI.Is_finalized():
            MPI.COMM_SELF.Delete_attr(key)


class MpiWorld(World):
    def __init__(self, comm: MPI.Intracomm, end_job: Callable[[BaseException], NoReturn]) -> None:
        """It takes the communicator over, until `close`."""
        self._end_job, self.can_recover = end_job, ulfm.is_enabled()
        self._use(comm)
        self._first_group, self.members = comm.group, range(comm.size)
        self._agreeing = self._is_surviving = False
        self.after_shrink: Callable[[], None] | None = None
        self.after_renumbering: Callable[[], None] | None = None

    def close(self) -> None:
        self._first_group.Free()
        self.comm.Free()

    @contextmanager
    def adopt(self, comm: Any) -> Iterator[Any]:
        """Free a communicator that was made from this world's. After an error it is revoked first,
        so that no rank goes on waiting in it."""
        try:
            yield comm
        except BaseException:
            if self.can_recover:
                comm.Revoke()
            raise
        finally:
            comm.Free()

    def at_exit(self, callback: Callable[[], None]) -> None:
        before_finalize(callback)

    def allgather(self, value: T) -> list[T]:
        self._agree()
        self._count(value, self.size - 1)
        return self.comm.allgather(value)

    def start_maximum(self, values: np.ndarray) -> Callable[[], np.ndarray]:
        self._agree()
        is_direct = self.size <= _MOST_DIRECT
        buffers = values, np.empty((self.size if is_direct else 1, *values.shape), values.dtype)
        comm = self.comm
        request = comm.Iallgather(*buffers) if is_direct else comm.Iallreduce(*buffers, MPI.MAX)

        def finish() -> np.ndarray:
            wait_sleeping(request)
            return buffers[1].max(axis=0)

        return finish

    def gather(self, value: T) -> list[T]:
        self._agree()
        # pkl5's own gather and scatter can deadlock where threads have a communicator each.
        if self.rank:
            self._count(value)
            self._objects.send(value, 0)
            return []
        return [value, *(self._objects.recv(source=rank) for rank in range(1, self.size))]

    def broadcast(self, value: T | None) -> T:
        self._agree()
        self._count(value, 0 if self.rank else self.size - 1)
        return self._objects.bcast(value)  # type: ignore[return-value]

    def scatter(self, values: list[T] | None) -> T:
        self._agree()
        if self.rank:
            return self._objects.recv(source=0)
        assert values is not None
        for rank in range(1, self.size):
            self._count(values[rank])
            self._objects.send(values[rank], rank)
        return values[0]

    def gather_rows(self, agents: int, *parts: np.ndarray) -> np.ndarray | None:
        self._agree()
        sent, gathered, requests = [np.ascontiguousarray(part) for part in parts], None, []
        for rank, rows in enumerate(sent):
            room = None
            self._count(rows, rank != self.rank)
            if rank == self.rank:
                gathered = np.empty((agents, *rows.shape[1:]), rows.dtype)
                room = gathered, np.diff(self.bounds(agents)) * rows[0].size
            requests.append(self.comm.Igatherv(rows, room, rank))
        MPI.Request.Waitall(requests)
        return gathered

    def swap(self, value: T, target: int | None, source: int | None) -> T | None:
        if target == source == self.rank:
            return value
        self._count(value, target is not None)
        sending = None if target is None else self._objects.isend(value, target)
        received = None if source is None else self._objects.recv(source=source)
        if sending:
            sending.wait()
        return received

    @contextmanager
    def surviving(self) -> Iterator[None]:
        if not self.can_recover:
            yield
            return
        self._is_surviving = True
        try:
            with self.together():
                yield
        except (RanksLost, SharedInputError) as error:
            if not ulfm.all_are_well(self.comm, isinstance(error, SharedInputError)):
                raise RanksLost from error
            raise
        finally:
            self._is_surviving = False
        if not ulfm.all_are_well(self.comm, True):
            raise RanksLost

    def renumber(self, rank: int) -> None:
        self._agree()
        old = self.comm
        self._use(old.Split(0, rank))
        self.members = self.comm.group.Translate_ranks(None, self._first_group)
        if self.after_renumbering:
            self.after_renumbering()
        old.Free()

    def shrink(self) -> None:
        self.placement = ()
        while True:  # more ranks may die meanwhile
            self.comm.Revoke()  # and not freed, as the watchdog may be about to revoke it too
            self._use(self.comm.Shrink())
            self.members = self.comm.group.Translate_ranks(None, self._first_group)
            with suppress(RanksLost), self.surviving():
                return self.after_shrink() if self.after_shrink else None

    @contextmanager
    def together(self) -> Iterator[None]:
        with self._guarded(agreeing=True):
            try:
                yield
            except SharedInputError:
                raise
            except InputError as error:
                self._agree(error)
            self._agree()

    @contextmanager
    def or_abort(self) -> Iterator[None]:
        self._agree()
        with self._guarded(agreeing=False):
            yield

    @contextmanager
    def _guarded(self, agreeing: bool) -> Iterator[None]:
        before, self._agreeing = self._agreeing, agreeing
        try:
            yield
        except SharedInputError:
            raise
        except BaseException as error:
            if not (self.can_recover and ulfm.has_lost_ranks(self.comm)):
                self._end_job(error)
            self.comm.Revoke()
            if not self._is_surviving:
                self._end_job(RanksLost(*ulfm.dead_ranks(self.comm)))
            raise RanksLost from error
        finally:
            self._agreeing = before

    def _use(self, comm: Any) -> None:
        self.comm, self.rank, self.size = comm, comm.rank, comm.size
        self._objects = pkl5.Intracomm(comm)  # has no 2 GB limit and copies no arrays

    def _count(self, value: object, times: int = 1) -> None:
        if self.sent is not None and times:
            arrays: list[pickle.PickleBuffer] = []
            size = len(pickle.dumps(value, 5, buffer_callback=arrays.append))
            self.sent += times * (size + sum(memoryview(each).nbytes for each in arrays))

    def _agree(self, error: InputError | None = None) -> None:
        """Opens each collective in `together`, where a rank that failed meets the others."""
        if not self._agreeing:
            return
        failures = np.array([error is not None], np.int64)
        wait_sleeping(self.comm.Iallreduce(MPI.IN_PLACE, failures))
        if failures[0]:
            messages = self.comm.allgather(error and str(error))
            raise SharedInputError(next(message for message in messages if message)) from None
