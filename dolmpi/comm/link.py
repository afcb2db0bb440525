"""Measuring the link between ranks, while all of them send at once."""

import os
import time
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from dolmpi.comm.world import World

_FAST_RATE, _FAST_LATENCY = 250e6, 1e-3  # beyond these, coding takes about as long as it saves
_PEERS, _LEAST_BYTES, _MOST_BYTES = 3, 1 << 13, 1 << 23
_LONG_ENOUGH = 0.1  # seconds, by when a limiter's burst is spent


class Link(NamedTuple):
    latency: float  # seconds, one way
    rate: float  # bytes that each rank can send in a second

    def __str__(self) -> str:
        return f"{8e-6 * self.rate:,.0f} Mbit/s a rank, round trip {2e3 * self.latency:.1f} ms"


def slow_link(world: World) -> Link | None:
    """Collective: the worst rank's link; or None if it is fast, as shared memory is."""
    if world.size == 1 or _shares_memory(world):
        return None
    link = measure(world)
    return None if link.rate > _FAST_RATE and link.latency < _FAST_LATENCY else link


def measure(world: World) -> Link:
    """Collective. Messages double until they take long enough to time."""
    from dolmpi.comm.point_to_point import PointToPoint

    hops = {max(world.size * part // (_PEERS + 1), 1) for part in range(1, _PEERS + 1)}

    def seconds(size: int) -> float:
        message, began = np.zeros(size, np.uint8), time.perf_counter()
        sending = [post.send((world.rank + hop) % world.size, message) for hop in sorted(hops)]
        for hop in sorted(hops):
            post.receive((world.rank - hop) % world.size, size)
        post.wait(request for requests in sending for request in requests)
        return time.perf_counter() - began

    def slowest(own: float) -> float:
        return 1e-9 * int(world.maximum(np.array([1e9 * own], np.int64))[0])

    with ExitStack() as cleanup:
        post = PointToPoint(world, np.zeros(2), cleanup)  # type: ignore[arg-type]
        # A rank that starts late sees a short wait, and then a long one.
        latency = slowest(min(seconds(1) + seconds(1) for _ in range(3)) / 2)
        size, rate = _LEAST_BYTES, 0.0
        while size <= _MOST_BYTES:
            taken = slowest(seconds(size))
            earlier, rate = rate, len(hops) * size / max(taken - latency, taken / 10)
            # A sudden fall may be a busy processor's doing, and a rise is TCP's window opening.
            if taken > _LONG_ENOUGH + 4 * latency and earlier / 4 < rate < 1.4 * earlier:
                break
            size *= 2
    return Link(latency, rate)


def _shares_memory(world: World) -> bool:
    from mpi4py import MPI

    from dolmpi.comm.window import SHARED_MEMORY

    is_wanted = all(world.allgather(os.environ.get(SHARED_MEMORY) != "0"))
    node = world.comm.Split_type(MPI.COMM_TYPE_SHARED)  # type: ignore[attr-defined]
    is_one_node = node.size == world.size
    node.Free()
    return is_wanted and is_one_node
