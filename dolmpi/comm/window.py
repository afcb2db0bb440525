"""Messages in a window of shared memory, which the ranks of one node read in place.

A rank posts its neighbours' semaphores when its message is ready, and waits for theirs alone.
Messages take turns in two or more slots. A neighbour that has posted for this round has finished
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

from dolmpi.comm.mpi import MpiWorld
from dolmpi.comm.semaphores import SEMAPHORE_BYTES, Semaphores

SHARED_MEMORY = "DOLMPI_SHARED_MEMORY"  # 0 sends every message through the collective
_BACKING = "/dev/shm"
# Overwriting what another die still has in its cache is several times slower than writing to
# memory, so there are slots enough for this much to pass before one is used again.
_EVICTING_BYTES = 20 << 20


class Window(NamedTuple):
    slots: (
        np.ndarray
    )  # this rank's messages. The last two are spare, for rounds that may be skipped
    addresses: np.ndarray  # of messages, by slot and rank; 0 for a rank of another node
    semaphores: Semaphores


def open_window(
    world: MpiWorld, neighbours: np.ndarray, like: np.ndarray, tiles: int, *details: Any
) -> Window | None:
    """Collective: a window for so many messages a round, if the node has other ranks, and room.

    `neighbours` are the ranks whose messages this one reads, and those that read its own.
    `details` are the last arguments of `Semaphores`.
    """
    slot_bytes = math.ceil(max(world.allgather(like.nbytes)) / SEMAPHORE_BYTES) * SEMAPHORE_BYTES
    count = 2 * max(min(tiles, _EVICTING_BYTES // slot_bytes) // 2, 1) + 2
    with world.adopt(world.comm.Split_type(MPI.COMM_TYPE_SHARED)) as node:
        ranks, window = node.allgather(world.rank), None
        # Each rank's part has a semaphore for every rank, and then its slots.
        edges = len(ranks) * SEMAPHORE_BYTES + slot_bytes * np.arange(count + 1)
        *offsets, part_bytes = edges.tolist()
        if len(ranks) > 1 and (memory := _share(node, len(ranks) * part_bytes)):
            parts = np.frombuffer(memory, np.uint8).reshape(len(ranks), part_bytes)
            starts = parts.ctypes.data + part_bytes * np.arange(len(ranks))
            addresses = np.zeros((count, world.size), np.int64)
            addresses[:, ranks] = np.add.outer(offsets, starts)
            near = np.flatnonzero(np.isin(ranks, neighbours))
            own, theirs = starts[node.rank] + near * SEMAPHORE_BYTES, starts[near]
            semaphores = Semaphores(own, theirs + node.rank * SEMAPHORE_BYTES, world.comm, *details)
            strides = slot_bytes, like[0].nbytes, like.itemsize
            slots = np.ndarray(
                (count, *like.shape), like.dtype, parts[node.rank], offsets[0], strides
            )
            window = Window(slots, addresses, semaphores)
            node.Barrier()
    return window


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
