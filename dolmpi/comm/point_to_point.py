"""Messages of any length between two ranks, which travel while both compute."""

from collections.abc import Iterable
from contextlib import ExitStack

import numpy as np
from mpi4py import MPI

from dolmpi.comm.mpi import MpiWorld
from dolmpi.comm.waiting import counted_in, wait_sleeping

# MPI hands a piece below its eager limit to the kernel at once. A longer one would wait for the
# receiver's answer, and then move only during calls of MPI.
_PIECE_BYTES = 64_000


class PointToPoint:
    """A message goes in pieces, of which only the last is short."""

    def __init__(self, world: MpiWorld, waited: np.ndarray, cleanup: ExitStack) -> None:
        """Collective."""
        self._comm, self._waited = cleanup.enter_context(world.adopt(world.comm.Dup())), waited

    def send(self, rank: int, message: np.ndarray) -> list[MPI.Request]:
        """It does not wait. The bytes must stay as they are until the requests are complete."""
        firsts = range(0, len(message) + 1, _PIECE_BYTES)
        return [self._comm.Isend(message[at : at + _PIECE_BYTES], rank) for at in firsts]

    def receive(self, rank: int, most_bytes: int) -> np.ndarray:
        room, length, status = np.empty(most_bytes, np.uint8), 0, MPI.Status()
        while True:
            request = self._comm.Irecv(room[length : length + _PIECE_BYTES], rank)
            self.wait([request], status)
            length += (count := status.Get_count())
            if count < _PIECE_BYTES:
                return room[:length]

    def wait(self, requests: Iterable[MPI.Request], status: MPI.Status | None = None) -> None:
        with counted_in(self._waited):
            for request in requests:
                wait_sleeping(request, status)
