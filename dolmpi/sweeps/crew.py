"""Ranks work alone for a shift of a second or so, hand in, and are dealt new trials.

A trial may span many shifts, so no rank waits for another's long trial.
"""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dolmpi.comm.world import World
from dolmpi.report.trials import Trial
from dolmpi.supervision.signals import Listener
from dolmpi.sweeps.attempt import Attempt, TableCache
from dolmpi.sweeps.cells import Cell, naming

SHIFT_SECONDS, LONGEST_SHIFT_SECONDS = 1.0, 20.0
_CHECKPOINT_SECONDS = 60.0
_MOST_DEALT = 5000

Job = tuple[str, int]  # a cell's key, and a trial
Hand = list[tuple[Job, bytes | None]]  # each with its checkpoint


class Shift(NamedTuple):
    """What one rank did."""

    finished: list[Trial]
    under_way: Job | None
    saved: tuple[Trial, bytes] | None  # of the trial that is under way
    seconds: float
    signal: int


class Worker:
    def __init__(
        self, cells: Sequence[Cell], cache: TableCache, listener: Listener, saves: bool
    ) -> None:
        self._cells = {cell.key: cell for cell in cells}
        self._cache, self._listener, self._saves = cache, listener, saves
        self._attempt: Attempt | None = None
        self._stretches: dict[str, int] = {}

    def work(self, hand: Hand, seconds: float, is_last: bool) -> Shift:
        began, finished, jobs = time.monotonic(), [], iter(hand)
        while not (is_last or self._listener.heard) and (attempt := self._next(jobs)):
            if not attempt.run.status:
                with naming(attempt.cell.labels):
                    attempt.advance()
            if attempt.run.status:
                finished.append(attempt.outcome())
                if attempt.run.status != "diverged":
                    self._stretches[attempt.cell.key] = attempt.run.stretch
                attempt.release()
                self._attempt = None
            if time.monotonic() - began >= seconds:
                break
        under_way = saved = None
        if attempt := self._attempt:
            under_way, every = (attempt.cell.key, attempt.trial), attempt.cell.spec.checkpoint
            pace = _CHECKPOINT_SECONDS if every.every_seconds is None else every.every_seconds
            if self._saves and (is_last or time.monotonic() - attempt.saved_at >= pace):
                saved = attempt.outcome(), attempt.checkpoint()
            if is_last:
                attempt.release()
        return Shift(finished, under_way, saved, time.monotonic() - began, self._listener.heard)

    def _next(self, jobs: Iterator[tuple[Job, bytes | None]]) -> Attempt | None:
        if self._attempt is None and (dealt := next(jobs, None)):
            (key, trial), saved = dealt
            with naming(self._cells[key].labels):
                self._attempt = Attempt(self._cells[key], trial, self._cache, saved)
            self._attempt.run.stretch = self._stretches.get(key, 1)
        return self._attempt


def deal(waiting: Sequence[Job], under_way: Sequence[Job | None], world: World) -> list[list[Job]]:
    """Each rank's next trials. Neighbours in the list share a seed, and so their loaded data."""
    if len(waiting) >= 2 * world.size:
        shares = (world.hosted(len(waiting), rank)[:_MOST_DEALT] for rank in range(world.size))
        return [list(waiting[share.start : share.stop]) for share in shares]
    idle_first = sorted(range(world.size), key=lambda rank: under_way[rank] is not None)
    hands = {rank: list(waiting[turn :: world.size]) for turn, rank in enumerate(idle_first)}
    return [hands[rank] for rank in range(world.size)]
