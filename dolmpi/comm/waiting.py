"""Waiting for other ranks outside the loop."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from mpi4py import MPI


@contextmanager
def counted_in(waited: np.ndarray) -> Iterator[None]:
    """Around a wait. `waited` holds the seconds of waits so far, and whether one is under way."""
    began, waited[1] = time.perf_counter(), 1
    yield
    waited[:] = waited[0] + time.perf_counter() - began, 0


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
