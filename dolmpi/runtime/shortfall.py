"""Telling when a new start on all ranks would be quicker than going on with the survivors."""

import math
import time

from dolmpi.supervision import notifications

_MEMORY_SECONDS, _LEAST_SECONDS = 3.0, 0.7  # over which a pace is measured
# Shares of the survivors' time. A smaller loss may be noise: at first, and for good.
_PLAIN_LOSS, _LEAST_LOSS = 0.25, 0.1
_MARGIN = 2  # the time saved must be so many times what a start takes


class Shortfall:
    """Every rank has one, as any may come to be rank 0."""

    def __init__(self) -> None:
        self._start_seconds = self._import_seconds = self._lost_seconds = 0.0
        self._full_pace = self._earliest = math.inf  # seconds a step before the first death
        self._seconds = self._steps = 0.0  # recent ones
        self._last: tuple[float, int] | None = None

    def note_death(self) -> None:
        if self._earliest == math.inf:  # the fork server begins its imports now
            self._earliest = time.monotonic() + self._import_seconds
            self._full_pace = self._seconds / self._steps if self._steps else math.inf
        self._seconds, self._steps, self._last = 0.0, 0.0, None

    def calls_for_restart(self, step: int, steps_left: int | None) -> bool:
        """Between stretches. Where the run's length is open, the time lost so far stands in for
        the time that it has yet to lose."""
        now, last = time.monotonic(), self._last
        self._last = now, step
        if not self._start_seconds:
            self._start_seconds = now - notifications.started
            self._import_seconds = time.process_time()
        if last is None or step == last[1] + 1 == 1:  # the first step loads the kernels
            return False
        seconds, steps = now - last[0], step - last[1]
        kept = math.exp(-seconds / _MEMORY_SECONDS)
        self._seconds, self._steps = kept * self._seconds + seconds, kept * self._steps + steps
        if self._full_pace == math.inf or not self._steps:
            return False
        self._lost_seconds += seconds - steps * self._full_pace
        pace = self._seconds / self._steps
        least = _LEAST_LOSS if self._lost_seconds > self._start_seconds else _PLAIN_LOSS
        is_early = now < self._earliest or self._seconds < _LEAST_SECONDS
        if is_early or self._full_pace > (1 - least) * pace:
            return False
        loss = self._lost_seconds if steps_left is None else steps_left * (pace - self._full_pace)
        return loss > _MARGIN * self._start_seconds
