"""Waiting for other ranks outside the loop."""

import time

from mpi4py import MPI


def wait_sleeping(request: MPI.Request, status: MPI.Status | None = None) -> None:
    """MPI's own wait spins. This leaves the cores to a rank that is reading or compiling."""
    polls = 0
    while not request.Test(status):
        polls += 1
        if polls > 100:
            time.sleep(min(polls * 2e-6, 0.01))
