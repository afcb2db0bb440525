"""Waiting for other ranks outside the loop."""

import math
import time

from mpi4py import MPI


def wait_sleeping(
    request: MPI.Request, status: MPI.Status | None = None, seconds: float = math.inf
) -> bool:
    """MPI's own wait spins. This leaves the cores to a rank that is reading or compiling.

    Gives whether the request was done within about so many seconds.
    """
    polls = 0
    while not request.Test(status):
        polls += 1
        if polls > 100:
            time.sleep(pause := min(polls * 2e-6, 0.01))
            if (seconds := seconds - pause) < 0:
                return False
    return True
