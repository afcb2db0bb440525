"""Sending rows to other ranks by MPI's neighbourhood collective."""

from contextlib import ExitStack
from functools import cached_property
from typing import NamedTuple

import numpy as np
from mpi4py import MPI
from numba import types

from dolmpi.comm.links import Traffic
from dolmpi.comm.mpi import MpiWorld
from dolmpi.comm.native import Stopwatch, address, begin_wait, end_wait, handle
from dolmpi.comm.transport import TURN
from dolmpi.engine.jit import call_c, compiled, inlined
from dolmpi.engine.jit.calls import Call, Op
from dolmpi.errors import InputError

_MOST_ENTRIES = 2**31 - 1  # MPI counts are C ints
INCOMING, OUTGOING = range(2)


class _Side(NamedTuple):
    buffer: np.ndarray
    counts: np.ndarray  # entries by turn and peer
    offsets: np.ndarray


class Collective:
    """The transport that works between any ranks. This one calls MPI through mpi4py."""

    def __init__(
        self,
        world: MpiWorld,
        traffic: tuple[Traffic, Traffic],
        first_agent: int,
        like: np.ndarray,
        now: np.ndarray,
        waited: np.ndarray,
        cleanup: ExitStack,
    ) -> None:
        """Collective: make the distributed-graph communicator, for messages such as `like`."""
        incoming, outgoing = self._traffic = traffic
        self._dtype, self._now, self._waited = like.dtype, now, waited
        self._sides: dict[tuple[int, int], _Side] = {}
        self._request = MPI.REQUEST_NULL
        most = max(world.allgather(max(incoming.most_rows, outgoing.most_rows)))
        if most * like.shape[1] > _MOST_ENTRIES:
            raise InputError(f"a rank would exchange over {_MOST_ENTRIES:,} numbers in one round")
        self._graph = world.comm.Create_dist_graph_adjacent(
            incoming.peers.tolist(), outgoing.peers.tolist(), reorder=False
        )
        cleanup.enter_context(world.adopt(self._graph))
        self._leaving = np.full((len(outgoing.agents), outgoing.most_rows), -1)
        for rows, agents in zip(self._leaving, outgoing.agents, strict=True):
            rows[: len(agents)] = agents - first_agent

    def start(self, message: np.ndarray, width: int) -> Op:
        sides = self._side(OUTGOING, width), self._side(INCOMING, width)

        def start() -> None:
            if (turn := self._now[TURN]) < len(self._leaving):
                rows = self._leaving[turn]
                sides[0].buffer[: len(rows)] = message[rows, :width]
                buffers = [
                    (side.buffer, (side.counts[turn, :-1], side.offsets[turn, :-1]))
                    for side in sides
                ]
                self._request = self._graph.Ineighbor_alltoallv(*buffers)

        return start

    def wait(self) -> Op:
        def wait() -> None:
            began = MPI.Wtime()
            self._request.Wait()
            self._waited[0] += MPI.Wtime() - began

        return wait

    def inbox(self, width: int) -> np.ndarray:
        """Where rows of that width arrive."""
        return self._side(INCOMING, width).buffer

    def places(self, agents: np.ndarray, turn: int) -> np.ndarray:
        """These agents' rows of the inbox."""
        return self._traffic[INCOMING].agents[turn].searchsorted(agents)

    def _side(self, direction: int, width: int) -> _Side:
        if (direction, width) not in self._sides:
            traffic = self._traffic[direction]
            # Open MPI deadlocks on an empty buffer, so there is always a row and a count.
            buffer = np.zeros((max(traffic.most_rows, 1), width), self._dtype)
            counts = np.pad(traffic.counts * width, ((0, 0), (0, 1))).astype(np.intc, order="C")
            offsets = counts.cumsum(axis=1, dtype=np.intc) - counts
            self._sides[direction, width] = _Side(buffer, counts, offsets)
        return self._sides[direction, width]


class CompiledCollective(Collective):
    """Calls the library that mpi4py has loaded straight from compiled code."""

    @cached_property
    def _room(self) -> np.ndarray:
        """For whether a request is open, for its handle, and for its status."""
        return np.zeros(16, np.int64)

    def start(self, message: np.ndarray, width: int) -> Op:
        datatype = MPI.DOUBLE if self._dtype == np.float64 else MPI.FLOAT
        sides = self._side(INCOMING, width), self._side(OUTGOING, width)
        mpi = address("MPI_Ineighbor_alltoallv"), handle(datatype), handle(self._graph)
        return Call(_start, message, self._leaving, *sides, self._now, *mpi, self._room)

    def wait(self) -> Op:
        return Call(_wait, address("MPI_Wait"), self._room, Stopwatch.of(self._waited))


@compiled
def _start(
    message: np.ndarray,
    leaving: np.ndarray,
    incoming: _Side,
    outgoing: _Side,
    now: np.ndarray,
    function: int,
    datatype: int,
    comm: int,
    room: np.ndarray,
) -> None:
    turn = now[TURN]
    room[0] = turn < len(leaving)  # or else it is a local step
    if not room[0]:
        return
    for place, row in enumerate(leaving[turn]):
        if row >= 0:
            source, packed = message[row], outgoing.buffer[place]
            for at in range(len(packed)):
                packed[at] = source[at]
    sides = (*_describe(outgoing, turn), datatype, *_describe(incoming, turn), datatype)
    if call_c(function, (*sides, comm, room[1:].ctypes.data), types.int32):
        raise RuntimeError("MPI reported an error in the exchange between neighbours")


@compiled
def _wait(function: int, room: np.ndarray, watch: Stopwatch) -> None:
    if room[0]:
        began = begin_wait(watch)
        if call_c(function, (room[1:].ctypes.data, room[2:].ctypes.data), types.int32):
            raise RuntimeError("MPI reported an error in the exchange between neighbours")
        end_wait(watch, began)


@inlined
def _describe(side: _Side, turn: int) -> tuple[int, int, int]:
    return side.buffer.ctypes.data, side.counts[turn].ctypes.data, side.offsets[turn].ctypes.data
