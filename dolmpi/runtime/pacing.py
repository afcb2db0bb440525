"""How often a run's state may be moved, so that this takes a set share of its time."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from dolmpi.comm.world import World

_SAVINGS_SECONDS = 0.1  # of unspent time, which evens out a slow move
FIRST_PROBE_BYTES, _LAST_PROBE_BYTES, _PROBE_SECONDS = 1 << 14, 1 << 22, 0.025


class Pace:
    """A token bucket of seconds. Rank 0's counts."""

    def __init__(self, share: float, least_seconds: float) -> None:
        """Moves are at least `least_seconds` apart."""
        self.share, self.least_seconds = share, least_seconds
        self.costs: list[float] = []  # of the last two moves; before the first, an estimate
        self._moved_at = self._counted_at = time.monotonic()
        self._balance = 0.0

    def hurry(self) -> None:
        """Make the next move due now, unless it is a slow one."""
        self._moved_at, self._balance = -math.inf, _SAVINGS_SECONDS

    def is_due(self) -> bool:
        now, cost = time.monotonic(), max(self.costs, default=0.0)
        self._balance += self.share * (now - self._counted_at)
        self._balance, self._counted_at = min(self._balance, cost + _SAVINGS_SECONDS), now
        return self._balance >= cost and now - self._moved_at >= self.least_seconds

    @contextmanager
    def moving(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._moved_at = time.monotonic()
        self._balance -= self._moved_at - began
        self.costs = [*self.costs[-1:], self._moved_at - began]


def seconds_to_send(size: int, world: World) -> float:
    """Collective: about how long each rank needs to send the next so many bytes.

    It is timed on ever more of them, but only for a moment, as the link may be slow.
    """
    target, source = (world.rank + 1) % world.size, (world.rank - 1) % world.size
    probe, before = FIRST_PROBE_BYTES, math.inf
    while True:
        began = time.monotonic()
        world.swap(np.zeros(probe, np.uint8), target, source)
        seconds = max(world.allgather(time.monotonic() - began))
        # On a slow link the time grows with the bytes. On a busy machine it may be long by chance.
        is_slow = before > _PROBE_SECONDS and seconds > 1.5 * before
        if is_slow or probe >= min(size, _LAST_PROBE_BYTES):
            return seconds * max(size / probe, 1)
        probe, before = 2 * probe, seconds
