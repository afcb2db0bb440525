"""Sending rows to other ranks by a neighbourhood collective, straight from compiled code."""

from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
from mpi4py import MPI
from numba import types

from dolmpi.comm.links import Route
from dolmpi.comm.mpi import MpiWorld
from dolmpi.comm.native import Stopwatch, address, begin_wait, call_c, end_wait, handle
from dolmpi.engine.jit import compiled, inlined
from dolmpi.engine.jit.calls import Call, Op
from dolmpi.errors import InputError

_MOST_ENTRIES = 2**31 - 1  # MPI counts are C ints
_INCOMING, _OUTGOING = range(2)


class _Side(NamedTuple):
    buffer: np.ndarray
    counts: np.ndarray  # entries by turn and peer
    offsets: np.ndarray


class Collective:
    def __init__(
        self,
        world: MpiWorld,
        routes: tuple[Route, Route],
        first_agent: int,
        like: np.ndarray,
        waited: np.ndarray,
        cleanup: ExitStack,
    ) -> None:
        """Collective: make the distributed-graph communicator, for messages such as `like`."""
        incoming, outgoing = self._routes = routes
        self._dtype, self._watch = like.dtype, Stopwatch.of(waited)
        self._sides: dict[tuple[int, int], _Side] = {}
        most = max(world.allgather(max(incoming.most_rows, outgoing.most_rows)))
        if most * like.shape[1] > _MOST_ENTRIES:
            raise InputError(f"a rank would exchange over {_MOST_ENTRIES:,} numbers in one round")
        self._graph = world.comm.Create_dist_graph_adjacent(
            incoming.peers.tolist(), outgoing.peers.tolist(), reorder=False
        )
        cleanup.callback(self._graph.Free)
        self._leaving = np.full((len(outgoing.agents), outgoing.most_rows), -1)
        for rows, agents in zip(self._leaving, outgoing.agents, strict=True):
            rows[: len(agents)] = agents - first_agent

    def exchange(self, message: np.ndarray, width: int, turn: np.ndarray) -> Op:
        """The op that sends and receives the first columns of the rows that are due this turn."""
        datatype = MPI.DOUBLE if self._dtype == np.float64 else MPI.FLOAT
        sides = self._side(_INCOMING, width), self._side(_OUTGOING, width)
        mpi = address("MPI_Neighbor_alltoallv"), handle(datatype), handle(self._graph)
        return Call(_exchange, message, self._leaving, *sides, turn, *mpi, self._watch)

    def arrivals(self, agents: np.ndarray, turn: int, width: int) -> np.ndarray:
        """The addresses at which these agents' rows arrive."""
        buffer = self._side(_INCOMING, width).buffer
        places = self._routes[_INCOMING].agents[turn].searchsorted(agents)
        return buffer.ctypes.data + places * buffer[0].nbytes

    def _side(self, direction: int, width: int) -> _Side:
        if (direction, width) not in self._sides:
            route = self._routes[direction]
            # Open MPI deadlocks on an empty buffer, so there is always a row and a count.
            buffer = np.zeros((max(route.most_rows, 1), width), self._dtype)
            counts = np.pad(route.counts * width, ((0, 0), (0, 1))).astype(np.intc, order="C")
            offsets = counts.cumsum(axis=1, dtype=np.intc) - counts
            self._sides[direction, width] = _Side(buffer, counts, offsets)
        return self._sides[direction, width]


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
    watch: Stopwatch,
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
    began = begin_wait(watch)
    if call_c(function, args, types.int32):
        raise RuntimeError("MPI reported an error in the exchange between neighbours")
    end_wait(watch, began)


@inlined
def _describe(side: _Side, turn: int) -> tuple[int, int, int]:
    return side.buffer.ctypes.data, side.counts[turn].ctypes.data, side.offsets[turn].ctypes.data
