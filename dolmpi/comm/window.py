"""Messages in an MPI shared window, which the ranks of one node read in place.

Each rank counts the messages that it has posted, and waits only for its neighbours' counts.
Messages alternate between two slots. A neighbour that has posted this round's has finished reading
the last round's, so that slot is free for the next.
"""

import os
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI
from numba import types

from dolmpi.comm.mpi import MpiWorld
from dolmpi.comm.native import address, call_c, handle, load_acquiring, store_releasing
from dolmpi.compiled import compiled
from dolmpi.engine.calls import Call, Op

SHARED_MEMORY = "DOLMPI_SHARED_MEMORY"  # 0 sends every message through the collective
_APART = 128  # bytes: processors fetch cache lines in pairs
_YIELDS_A_PROBE = 256
_POSTED, _LAST_SHARED = range(2)


class _Library(NamedTuple):
    sched_yield: int
    wtime: int
    iprobe: int
    comm: int
    room: np.ndarray  # for what a probe finds


def open_window(
    world: MpiWorld, like: np.ndarray, waited: np.ndarray, cleanup: ExitStack
) -> "Window | None":
    """Collective: a window for messages such as `like`, if the node has other ranks, and room."""
    backing = Path("/dev/shm")
    room = shutil.disk_usage(backing).free if backing.is_dir() else np.inf
    offers = world.allgather((like.nbytes, room if os.environ.get(SHARED_MEMORY) != "0" else 0))
    node: Any = world.comm.Split_type(MPI.COMM_TYPE_SHARED)
    cleanup.callback(node.Free)
    ranks = node.allgather(world.rank)
    sizes, rooms = zip(*(offers[rank] for rank in ranks), strict=True)
    slot_bytes = -(-max(sizes) // _APART) * _APART
    size = 2 * _APART + 2 * slot_bytes  # room to align, the count, and the slots
    if len(ranks) == 1 or 2 * size * len(ranks) > min(rooms):
        return None
    window = MPI.Win.Allocate_shared(size, comm=node)
    cleanup.callback(window.Free)
    cleanup.enter_context(world.together())  # freeing waits for all, so all must hear of an error
    starts = np.zeros(world.size, np.int64)
    starts[ranks] = [window.Shared_query(at)[0].address for at in range(len(ranks))]
    memory = np.asarray(window.tomemory())[-starts[world.rank] % _APART :]
    memory[:] = 0
    node.Barrier()
    return Window(memory, starts + -starts % _APART, slot_bytes, like, node, waited)


class Window:
    def __init__(
        self,
        memory: np.ndarray,
        starts: np.ndarray,
        slot_bytes: int,
        like: np.ndarray,
        node: MPI.Comm,
        waited: np.ndarray,
    ) -> None:
        """`memory` is this rank's part. `starts` has each rank's address, or 0 on another node."""
        offsets = np.array([_APART, _APART + slot_bytes])
        self.messages = [np.ndarray(like.shape, like.dtype, memory, at) for at in offsets]
        self.addresses = np.where(starts > 0, starts + offsets[:, None], 0)  # by slot and rank
        self._own, self._starts, self._waited = memory.ctypes.data, starts, waited
        self._neighbours, self._counts = starts[:0], np.zeros(2, np.int64)
        functions = map(address, ("sched_yield", "MPI_Wtime", "MPI_Iprobe"))
        self._library = _Library._make([*functions, handle(node), np.zeros(16, np.int64)])

    def heed(self, ranks: np.ndarray) -> None:
        """Name the ranks whose messages this one reads, and those that read its own."""
        self._neighbours = self._starts[ranks]

    def around(self, meanwhile: list[Op], turn: np.ndarray, local_turn: int) -> list[Op]:
        """The ops that post the message, and end once the neighbours' can be read."""
        waiting = self._neighbours, self._counts, turn, local_turn, self._library, self._waited
        return [Call(_post, self._own, self._counts), *meanwhile, Call(_wait, *waiting)]


@compiled
def _post(own: int, counts: np.ndarray) -> None:
    counts[_POSTED] += 1
    store_releasing(own, counts[_POSTED])


@compiled
def _wait(
    neighbours: np.ndarray,
    counts: np.ndarray,
    turn: np.ndarray,
    local_turn: int,
    library: _Library,
    waited: np.ndarray,
) -> None:
    """Of several local steps, only the first has to wait: it frees the last exchange's slot."""
    posted, yields, began = counts[_POSTED], 0, 0.0
    if turn[0] != local_turn:
        counts[_LAST_SHARED] = posted
    if posted > counts[_LAST_SHARED] + 1:
        return
    for neighbour in neighbours:
        while load_acquiring(neighbour) < posted:
            began = began if yields else call_c(library.wtime, (), types.float64)
            call_c(library.sched_yield, (), types.int32)  # the neighbour may need this core
            yields += 1
            if yields % _YIELDS_A_PROBE == 0:  # MPI passes on queued messages only inside a call
                found = library.room.ctypes.data, library.room[1:].ctypes.data
                call_c(library.iprobe, (0, 0, library.comm, *found), types.int32)
    if yields:
        waited[0] += call_c(library.wtime, (), types.float64) - began
