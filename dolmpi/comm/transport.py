"""Moving rows between ranks, from compiled code: a neighbourhood collective, or shared memory."""

import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI
from numba import types

from dolmpi.comm.mpi import MpiWorld
from dolmpi.comm.native import address, call_c, handle
from dolmpi.comm.routes import Route
from dolmpi.compiled import compiled, inlined
from dolmpi.engine.calls import Call, Op
from dolmpi.errors import InputError

SHARED_FROM_BYTES = 16_384  # from this row size, reading in place beats copying
_MOST_ENTRIES = 2**31 - 1  # MPI counts are C ints


class _Side(NamedTuple):
    buffer: np.ndarray
    counts: np.ndarray  # entries by turn and peer
    offsets: np.ndarray


class Transport:
    """The rank's message buffer, and the ops that bring neighbours' messages within its reach."""

    def __init__(self, world: MpiWorld, like: np.ndarray, cleanup: ExitStack) -> None:
        self._world, self._cleanup = world, cleanup
        self._node: Any = None
        self._sides: dict[tuple[int, int], _Side] = {}
        self.waited = np.zeros(1)  # seconds
        self.message = np.zeros(like.shape, like.dtype)
        self.addresses = {world.rank: self.message.ctypes.data}  # of messages in reach, by rank
        if like[0].nbytes >= SHARED_FROM_BYTES:
            self._share(like)

    def connect(self, incoming: Route, outgoing: Route, first_agent: int) -> None:
        """Collective: make the distributed-graph communicator."""
        self._routes = incoming, outgoing
        most = max(incoming.most_rows, outgoing.most_rows)
        if most * self.message.shape[1] > _MOST_ENTRIES:
            raise InputError(f"a rank would exchange over {_MOST_ENTRIES:,} numbers in one round")
        self._travels = any(self._world.allgather(most > 0))
        self._graph = self._world.comm.Create_dist_graph_adjacent(
            incoming.peers.tolist(), outgoing.peers.tolist(), reorder=False
        )
        self._cleanup.callback(self._graph.Free)
        self._leaving = np.full((len(outgoing.agents), outgoing.most_rows), -1)
        for rows, agents in zip(self._leaving, outgoing.agents, strict=True):
            rows[: len(agents)] = agents - first_agent

    def received(self, width: int) -> np.ndarray:
        """The buffer in which other ranks' rows arrive, in the incoming route's order."""
        return self._side(0, width).buffer

    def around(self, mix: Op, width: int, turn: np.ndarray) -> list[Op]:
        """The ops of one round, with `mix` where every needed row is ready."""
        clock, ops = (address("MPI_Wtime"), self.waited), [mix]
        if self._node:
            fence = Call(_barrier, address("MPI_Barrier"), handle(self._node), *clock)
            ops = [fence, mix, fence]
        if self._travels:
            datatype = MPI.DOUBLE if self.message.dtype == np.float64 else MPI.FLOAT
            mpi = address("MPI_Neighbor_alltoallv"), handle(datatype), handle(self._graph)
            sides = self._side(0, width), self._side(1, width)
            ops.insert(0, Call(_exchange, self.message, self._leaving, *sides, turn, *mpi, *clock))
        return ops

    def _side(self, direction: int, width: int) -> _Side:
        if (direction, width) not in self._sides:
            route = self._routes[direction]
            # Open MPI deadlocks on an empty buffer, so there is always a row and a count.
            buffer = np.zeros((max(route.most_rows, 1), width), self.message.dtype)
            counts = np.pad(route.counts * width, ((0, 0), (0, 1))).astype(np.intc, order="C")
            offsets = counts.cumsum(axis=1, dtype=np.intc) - counts
            self._sides[direction, width] = _Side(buffer, counts, offsets)
        return self._sides[direction, width]

    def _share(self, like: np.ndarray) -> None:
        """Put the message in a window that the node's other ranks can read, if there is room."""
        self._world.allgather(None)
        node: Any = self._world.comm.Split_type(MPI.COMM_TYPE_SHARED)
        self._cleanup.callback(node.Free)
        backing = Path("/dev/shm")
        room = shutil.disk_usage(backing).free if backing.is_dir() else np.inf
        ranks, sizes, rooms = zip(
            *node.allgather((self._world.rank, like.nbytes, room)), strict=True
        )
        if node.size == 1 or 2 * sum(sizes) > min(rooms):
            return
        window = MPI.Win.Allocate_shared(like.nbytes, comm=node)
        self._cleanup.callback(window.Free)
        self._node = node
        self.message = np.ndarray(like.shape, like.dtype, window.tomemory())  # type: ignore[call-overload, arg-type]
        self.message[:] = 0
        self.addresses = {rank: window.Shared_query(at)[0].address for at, rank in enumerate(ranks)}


@inlined
def _wait_in(function: int, args: Any, wtime: int, waited: np.ndarray) -> None:
    began = call_c(wtime, (), types.float64)
    if call_c(function, args, types.int32):
        raise RuntimeError("MPI reported an error in the exchange between neighbours")
    waited[0] += call_c(wtime, (), types.float64) - began


@compiled
def _barrier(function: int, comm: int, wtime: int, waited: np.ndarray) -> None:
    _wait_in(function, (comm,), wtime, waited)


@compiled
def _exchange(
    message: np.ndarray,
    leaving: np.ndarray,
    incoming: _Side,
    outgoing: _Side,
    now: np.ndarray,
    function: int,
    datatype: int,
    comm: int,
    wtime: int,
    waited: np.ndarray,
) -> None:
    turn = now[0]
    if turn == len(leaving):  # a local step
        return
    for place, row in enumerate(leaving[turn]):
        if row >= 0:
            source, packed = message[row], outgoing.buffer[place]
            for at in range(len(packed)):
                packed[at] = source[at]
    args = (*_describe(outgoing, turn), datatype, *_describe(incoming, turn), datatype, comm)
    _wait_in(function, args, wtime, waited)


@inlined
def _describe(side: _Side, turn: int) -> tuple[int, int, int]:
    return side.buffer.ctypes.data, side.counts[turn].ctypes.data, side.offsets[turn].ctypes.data
