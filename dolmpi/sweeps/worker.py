"""Ranks run trials alone for a time slice of a second or so, report, and are assigned new ones.

A trial may span many slices, so no rank waits for another's long trial.
"""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dolmpi.runtime.saver import CHECKPOINT_SECONDS
from dolmpi.store.trials import Trial, TrialId
from dolmpi.supervision.signals import Listener
from dolmpi.sweeps.cells import CellSpec, naming
from dolmpi.sweeps.trial_run import TableCache, TrialRun


class Assignment(NamedTuple):
    trials: list[tuple[TrialId, bytes | None]]  # each with its checkpoint
    seconds: float
    is_last: bool  # and so only for saving


class SliceOutcome(NamedTuple):
    """What one rank did in a time slice."""

    finished: list[Trial]
    under_way: TrialId | None
    saved: tuple[Trial, bytes] | None  # of the trial that is under way
    seconds: float
    signal: int


class Worker:
    def __init__(
        self, cells: Sequence[CellSpec], cache: TableCache, listener: Listener, saves: bool
    ) -> None:
        self._cells = {cell.key: cell for cell in cells}
        self._cache, self._listener, self._saves = cache, listener, saves
        self._trial: TrialRun | None = None
        self._stretches: dict[str, int] = {}

    def work(self, assignment: Assignment) -> SliceOutcome:
        began, finished, is_last = time.monotonic(), [], assignment.is_last
        queue = iter(assignment.trials)
        while not (is_last or self._listener.heard) and (trial := self._next(queue)):
            run = trial.run
            if not run.status:
                with naming(trial.cell.labels), run.stepping():
                    run.advance()
            if run.status:
                finished.append(trial.outcome())
                if run.status != "diverged":
                    self._stretches[trial.cell.key] = run.stretch
                trial.close()
                self._trial = None
            if time.monotonic() - began >= assignment.seconds:
                break
        under_way = saved = None
        if trial := self._trial:
            under_way, every = (trial.cell.key, trial.number), trial.cell.spec.checkpoint
            pace = CHECKPOINT_SECONDS if every.every_seconds is None else every.every_seconds
            if self._saves and (is_last or time.monotonic() - trial.saved_at >= pace):
                saved = trial.outcome(), trial.checkpoint()
            if is_last:
                trial.close()
        return SliceOutcome(
            finished, under_way, saved, time.monotonic() - began, self._listener.heard
        )

    def _next(self, queue: Iterator[tuple[TrialId, bytes | None]]) -> TrialRun | None:
        if self._trial is None and (assigned := next(queue, None)):
            (key, number), saved = assigned
            with naming(self._cells[key].labels):
                self._trial = TrialRun(self._cells[key], number, self._cache, saved)
            self._trial.run.stretch = self._stretches.get(key, 1)
        return self._trial
