"""Telling, from another thread, whether a rank is getting anywhere. It needs no MPI."""

import math
import os
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

from dolmpi.errors import InputError

STUCK_SECONDS = "DOLMPI_STUCK_SECONDS"
SLOW_FACTOR = 10  # times the stuck time, for what is slow by nature

_PACKAGE = Path(__file__).parents[1]
# A rank that is in these packages waits for the others.
_WAITING = f"{_PACKAGE / 'comm'}/", f"{_PACKAGE / 'supervision'}/"

_runs: dict[int, tuple[Sequence[int], Sequence[float]]] = {}  # by thread


def stuck_seconds() -> float:
    """How long a rank may be stopped or blocked before the job ends."""
    text = os.environ.get(STUCK_SECONDS) or "300"
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not (seconds >= 1 or seconds == 0):
        raise InputError(f"{STUCK_SECONDS} must be at least 1, or 0 for no limit, not {text!r}")
    return seconds or math.inf


def frozen_seconds(limit: float) -> float:
    """How long a rank may be silent where it can be replaced, so that a mistake costs little."""
    return max(limit / SLOW_FACTOR, min(limit, 3))


@contextmanager
def stepping(clock: Any, waited: Any) -> Iterator[None]:
    """Inside, this thread takes steps that `clock[0]` counts, and `waited[1]` says whether it is
    in an exchange. Outside, it may be slow to load."""
    _runs[threading.get_ident()] = clock, waited
    try:
        yield
    finally:
        _runs.pop(threading.get_ident(), None)


class StallDetector:
    """Follows the call that a thread has made out of dolmpi, such as one gradient."""

    def __init__(self, limit: float) -> None:
        self._limit, self._thread = limit, threading.get_ident()
        self._place: tuple[FrameType, int | None] | None = None
        self._in_call = self._idle = 0.0

    def check(self, seconds: float, has_computed: bool) -> str | None:
        """Check again after `seconds`. What is wrong, if the thread is stuck."""
        frame = sys._current_frames()[self._thread]
        clock, waited = _runs.get(self._thread, (None, (0, 0)))
        call = _call(frame)
        place = call, None if clock is None else int(clock[0])
        is_waiting = waited[1] or any(
            each.f_code.co_filename.startswith(_WAITING) or "/mpi4py/" in each.f_code.co_filename
            for each in (call, frame)
        )
        if place != self._place or is_waiting:
            self._place, self._in_call, self._idle = place, 0.0, 0.0
            return None
        self._in_call += seconds
        self._idle = 0.0 if has_computed else self._idle + seconds
        if self._idle >= self._limit * (SLOW_FACTOR if clock is None else 1):
            what = f"has been blocked for {self._idle:g} s"
        elif clock is not None and self._in_call >= self._limit * SLOW_FACTOR:
            what = f"has been in one call for {self._in_call:g} s"
        else:
            return None
        return f"{what}, at\n{''.join(traceback.format_stack(frame, 4)).rstrip()}"


def _call(frame: FrameType) -> FrameType:
    """The frame that dolmpi's innermost one called, or that one itself."""
    call = frame
    for each, _ in traceback.walk_stack(frame):
        if each.f_code.co_filename.startswith(f"{_PACKAGE}/"):
            break
        call = each
    return call
