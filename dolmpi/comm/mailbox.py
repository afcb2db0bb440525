"""Messages between two ranks that neither has to wait for. Each stream keeps its order."""

import os
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from contextlib import ExitStack, suppress

import numpy as np
from mpi4py import MPI

from dolmpi.comm.mpi import MpiWorld
from dolmpi.comm.waiting import counted_in

_MOST_UNTAKEN = 2  # messages in one stream
_YIELDS, _LONGEST_SLEEP = 20, 1e-3

Stream = tuple[int, int]  # the other rank, and a tag

_abandoned: list[object] = []  # requests whose buffers MPI may still use


class Mailbox:
    def __init__(self, world: MpiWorld, waited: np.ndarray, cleanup: ExitStack) -> None:
        """Collective."""
        self._world, self._waited = world, waited
        self._comm = cleanup.enter_context(world.adopt(world.comm.Dup()))
        cleanup.callback(self._close)
        self._untaken: dict[Stream, deque[MPI.Request]] = defaultdict(deque)
        self._notices: deque[MPI.Request] = deque()
        self._rooms: dict[Stream, np.ndarray] = {}
        self._awaited: dict[Stream, MPI.Request] = {}
        self._sent: Counter[int] = Counter()  # by rank
        self._taken = 0

    def has_room(self, rank: int, tag: int) -> bool:
        """Whether the other rank has taken enough of the earlier messages."""
        return _unfinished(self._untaken[rank, tag]) < _MOST_UNTAKEN

    def send(self, rank: int, tag: int, message: np.ndarray, is_notice: bool) -> None:
        """A notice is so short that it needs no room."""
        queue = self._notices if is_notice else self._untaken[rank, tag]
        _unfinished(queue)
        queue.append((self._comm.Isend if is_notice else self._comm.Issend)(message, rank, tag))
        self._sent[rank] += 1

    def take(self, rank: int, tag: int, most_bytes: int) -> np.ndarray | None:
        """The next message, if it has come. It is valid until this is called again."""
        stream, status = (rank, tag), MPI.Status()
        if stream not in self._awaited:
            if stream not in self._rooms:
                self._rooms[stream] = np.empty(most_bytes, np.uint8)
            self._awaited[stream] = self._comm.Irecv(self._rooms[stream], rank, tag)
        if not self._awaited[stream].Test(status):
            return None
        del self._awaited[stream]
        self._taken += 1
        return self._rooms[stream][: status.Get_count()]

    def wait(self, is_over: Callable[[], bool], seconds: float) -> None:
        """Until `is_over()`, which must call MPI, or for so long. Others get the core meanwhile."""
        if is_over():
            return
        began, polls = time.perf_counter(), 0
        with counted_in(self._waited):
            while (elapsed := time.perf_counter() - began) < seconds and not is_over():
                polls += 1
                if polls < _YIELDS:
                    os.sched_yield()
                else:
                    time.sleep(min(elapsed / 8, _LONGEST_SLEEP))

    def drain(self, take_all: Callable[[], None]) -> None:
        """Collective: call `take_all` until every message that was sent has been taken."""
        due = sum(sent[self._world.rank] for sent in self._world.allgather(self._sent))

        def is_over() -> bool:
            take_all()
            queues = self._notices, *self._untaken.values()
            return not sum(map(_unfinished, queues)) and self._taken >= due

        self.wait(is_over, np.inf)
        self._world.allgather(None)  # or a quick rank's next message could count as one of these

    def _close(self) -> None:
        with suppress(MPI.Exception):
            for request in self._awaited.values():
                request.Cancel()
                request.Test()
        if any([*self._awaited.values(), self._notices, *self._untaken.values()]):
            _abandoned.append(self)


def _unfinished(queue: deque[MPI.Request]) -> int:
    while queue and queue[0].Test():
        queue.popleft()
    return len(queue)
