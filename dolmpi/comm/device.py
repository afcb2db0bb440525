"""Sending other ranks the rows of a message that is a tensor on a device."""

from typing import Any

import numpy as np
import torch
from mpi4py import MPI
from torch import Tensor

from dolmpi.comm.collective import INCOMING, OUTGOING, Collective
from dolmpi.comm.mpi import MpiWorld
from dolmpi.comm.native import C_FUNCTIONS
from dolmpi.comm.transport import TURN
from dolmpi.engine.jit.calls import Op


def mpi_reads(device: torch.device) -> bool:
    """Whether the MPI library takes buffers on that device: whether it is CUDA-aware."""
    query = getattr(C_FUNCTIONS, "MPIX_Query_cuda_support", None)
    return device.type == "cuda" and bool(torch.version.cuda and query and query())


class DeviceTransport(Collective):
    """Sends each row by itself, as CUDA-aware libraries take device memory in sends and receives,
    but not in all collectives. With any other library, rows pass through one pinned buffer."""

    def __init__(
        self, world: MpiWorld, traffic: Any, first: int, like: np.ndarray, *rest: Any, device: Any
    ) -> None:
        super().__init__(world, traffic, first, like, *rest)
        self._device, dtype = torch.device(device), getattr(torch, like.dtype.name)
        heard, width = traffic[INCOMING].most_rows, like.shape[1]
        self._inbox = torch.zeros((heard, width), dtype=dtype, device=device)
        self._told = np.unique(self._leaving[self._leaving >= 0])  # hosted rows, in any turn
        self._stage: Tensor | None = None  # the inbox's rows, and then those
        if not mpi_reads(self._device):
            shape, is_pinned = (heard + len(self._told), width), self._device.type == "cuda"
            self._stage = torch.zeros(shape, dtype=dtype, pin_memory=is_pinned)
        self._requests: list[MPI.Request] = []
        self._arriving = 0, 0  # rows and columns

    def start(self, message: Any, width: int) -> Op:
        stage, heard = self._stage, len(self._inbox)
        landing = self._inbox if stage is None else stage

        def start() -> None:
            if (turn := self._now[TURN]) >= len(self._leaving):
                return
            sources, targets = (self._peers(side, turn) for side in (INCOMING, OUTGOING))
            rows = self._leaving[turn, : len(targets)].tolist()
            outbox = {row: message[row, :width] for row in rows}
            if stage is not None:
                for row, own in outbox.items():
                    outbox[row] = stage[heard + self._told.searchsorted(row), :width].copy_(own)
            if self._device.type == "cuda":  # MPI does not wait for torch's kernels
                torch.cuda.current_stream(self._device).synchronize()
            graph, self._arriving = self._graph, (len(sources), width)
            self._requests = [
                *(graph.Irecv(landing[at, :width], peer) for at, peer in enumerate(sources)),
                *(graph.Isend(outbox[row], peer) for row, peer in zip(rows, targets, strict=True)),
            ]

        return start

    def wait(self) -> Op:
        def wait() -> None:
            began, (rows, width) = MPI.Wtime(), self._arriving
            MPI.Request.Waitall(self._requests)
            self._waited[0] += MPI.Wtime() - began
            self._requests, self._arriving = [], (0, 0)
            if self._stage is not None:
                for row in range(rows):
                    self._inbox[row, :width].copy_(self._stage[row, :width])

        return wait

    def inbox(self, width: int) -> Any:
        return self._inbox[:, :width]

    def _peers(self, side: int, turn: int) -> list[int]:
        """The other rank, for each row that is due."""
        traffic = self._traffic[side]
        return np.repeat(traffic.peers, traffic.counts[turn]).tolist()
