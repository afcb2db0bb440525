"""Messages in a window of shared memory, which the ranks of one node read in place.

Each rank counts the messages that it has posted, and waits only for its neighbours' counts.
Messages take turns in two or more slots. A neighbour that has posted this round's has finished
reading the last round's, so every slot but this round's is free.
"""

import math
import mmap
import os
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI
from numba import types

from dolmpi.comm.mpi import MpiWorld
from dolmpi.comm.native import (
    Stopwatch,
    address,
    begin_wait,
    call_c,
    end_wait,
    handle,
    load_acquiring,
    store_releasing,
)
from dolmpi.compiled import compiled
from dolmpi.engine.calls import Call, Op

SHARED_MEMORY = "DOLMPI_SHARED_MEMORY"  # 0 sends every message through the collective
_BACKING = "/dev/shm"
_APART = 128  # bytes: processors fetch cache lines in pairs
# Overwriting what another die still has in its cache is several times slower than writing to
# memory, so a slot waits until this much has passed through the others.
_EVICTING_BYTES = 20 << 20
_YIELDS_A_PROBE = 256
_POSTED, _LAST_SHARED = range(2)


class _Library(NamedTuple):
    sched_yield: int
    iprobe: int
    comm: int
    room: np.ndarray  # for what a probe finds


def open_window(
    world: MpiWorld, like: np.ndarray, slabs: int, waited: np.ndarray
) -> "Window | None":
    """Collective: a window for so many messages a round, if the node has other ranks, and room."""
    slot_bytes = math.ceil(max(world.allgather(like.nbytes)) / _APART) * _APART
    slots = 2 * max(min(slabs, _EVICTING_BYTES // slot_bytes) // 2, 1)
    offsets = _APART + slot_bytes * np.arange(slots + 1)
    node: Any = world.comm.Split_type(MPI.COMM_TYPE_SHARED)
    ranks = node.allgather(world.rank)
    memory = _share(node, len(ranks) * int(offsets[-1])) if len(ranks) > 1 else None
    node.Free()
    if memory is None:
        return None
    parts = np.frombuffer(memory, np.uint8).reshape(len(ranks), -1)
    return Window(world, dict(zip(ranks, parts, strict=True)), offsets[:-1], like, waited)


def _share(node: Any, size: int) -> mmap.mmap | None:
    """Zeros that all the node's ranks have mapped, or None. It is a nameless file by the end.

    An MPI window would do, but Open MPI prints errors as it makes one, and freeing one waits for
    every rank, failed ones too.
    """
    name = memory = None
    with ExitStack() as files:
        with suppress(OSError):
            is_wanted = node.rank == 0 and os.environ.get(SHARED_MEMORY) != "0"
            if is_wanted and 2 * size < shutil.disk_usage(_BACKING).free:
                made = files.enter_context(NamedTemporaryFile(prefix="dolmpi-", dir=_BACKING))
                made.truncate(size)
                name = made.name
        if name := node.bcast(name):
            with suppress(OSError), Path(name).open("r+b") as file:
                memory = mmap.mmap(file.fileno(), size)
        return memory if all(node.allgather(memory is not None)) else None


class Window:
    def __init__(
        self,
        world: MpiWorld,
        parts: dict[int, np.ndarray],
        offsets: np.ndarray,
        like: np.ndarray,
        waited: np.ndarray,
    ) -> None:
        """Each of the node's ranks has a part: its count, and then slots at these offsets."""
        own, self._watch = parts[world.rank], Stopwatch.of(waited)
        self.messages = [np.ndarray(like.shape, like.dtype, own, at) for at in offsets]
        starts = np.zeros(world.size, np.int64)
        starts[list(parts)] = [part.ctypes.data for part in parts.values()]
        self.addresses = np.where(starts > 0, starts + offsets[:, None], 0)  # by slot and rank
        self._own, self._starts = own.ctypes.data, starts
        self._neighbours, self._counts = starts[:0], np.zeros(2, np.int64)
        probe = address("MPI_Iprobe"), handle(world.comm), np.zeros(16, np.int64)
        self._library = _Library(address("sched_yield"), *probe)

    def heed(self, ranks: np.ndarray) -> None:
        """Name the ranks whose messages this one reads, and those that read its own."""
        self._neighbours = self._starts[ranks]

    def around(self, meanwhile: list[Op], turn: np.ndarray, local_turn: int) -> list[Op]:
        """The ops that post the message, and end once the neighbours' can be read."""
        waiting = self._neighbours, self._counts, turn, local_turn, self._library, self._watch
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
    watch: Stopwatch,
) -> None:
    """Of several local steps, only the first has to wait: it frees the last exchange's slot."""
    posted, yields, began = counts[_POSTED], 0, 0.0
    if turn[0] != local_turn:
        counts[_LAST_SHARED] = posted
    if posted > counts[_LAST_SHARED] + 1:
        return
    for neighbour in neighbours:
        while load_acquiring(neighbour) < posted:
            began = began if yields else begin_wait(watch)
            call_c(library.sched_yield, (), types.int32)  # the neighbour may need this core
            yields += 1
            if yields % _YIELDS_A_PROBE == 0:  # MPI passes on queued messages only inside a call
                found = library.room.ctypes.data, library.room[1:].ctypes.data
                call_c(library.iprobe, (0, 0, library.comm, *found), types.int32)
    if yields:
        end_wait(watch, began)
