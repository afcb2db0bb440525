"""Running a sweep's trials to their end, or until it is told to stop."""

import time
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from dolmpi.comm.world import World
from dolmpi.errors import InputError
from dolmpi.log import log
from dolmpi.report import reading
from dolmpi.report.summary import extent
from dolmpi.report.trials import Trial
from dolmpi.runtime.loop import Outputs
from dolmpi.runtime.result import Status
from dolmpi.supervision.notifications import notify
from dolmpi.supervision.signals import listening
from dolmpi.sweeps import crew
from dolmpi.sweeps.attempt import TableCache
from dolmpi.sweeps.cells import Cell, in_loading_order
from dolmpi.sweeps.crew import Hand, Job, Shift, Worker
from dolmpi.sweeps.folder import SweepFolder
from dolmpi.sweeps.rehearsal import Rehearsal, rehearse_all
from dolmpi.sweeps.result import SweepResult
from dolmpi.wording import counted

MOST_TRIALS, MOST_RECORDS = 1_000_000, 100_000_000  # over all cells
_PUBLISH_SECONDS, _LINE_SECONDS = 10.0, 60.0


def conduct(cells: Sequence[Cell], trials: int, world: World, outputs: Outputs) -> SweepResult:
    """Collective, inside `world.together()`. Only rank 0's result holds the trials."""
    if len(cells) * trials > MOST_TRIALS:
        raise InputError(
            f"the sweep has {len(cells) * trials:,} trials, and the limit is {MOST_TRIALS:,}"
        )
    out, cache = world.broadcast(outputs.out), TableCache()
    with ExitStack() as cleanup:
        folder = SweepFolder(out, outputs.overwrite, cleanup) if out and not world.rank else None
        rehearsals = rehearse_all(cells, world, cache)
        listener = cleanup.enter_context(listening())
        ledger = None
        if world.rank == 0:
            ledger = _Ledger(cells, rehearsals, trials, world, folder, outputs.verbose)
        worker = Worker(cells, cache, listener, saves=out is not None)
        while orders := world.scatter(ledger.orders() if ledger else None):
            shifts = world.gather(worker.work(*orders))
            if ledger:
                ledger.take(shifts)
        found = ledger.close() if ledger else []
        status, trials = world.broadcast((ledger.status, ledger.trials) if ledger else None)
        return SweepResult(status, trials, found, out, max(world.allgather(listener.heard)))


class _Ledger:
    """Rank 0's account of which trials are done, under way and waiting."""

    def __init__(
        self,
        cells: Sequence[Cell],
        rehearsals: Sequence[Rehearsal],
        trials: int,
        world: World,
        folder: SweepFolder | None,
        verbose: bool,
    ) -> None:
        records = trials * sum(own.records for own in rehearsals)
        if records > MOST_RECORDS:
            raise InputError(
                f"the histories would have {records:,} rows, and the limit is {MOST_RECORDS:,}; "
                "raise monitor.every"
            )
        self._world, self._folder, self._verbose = world, folder, verbose
        self._labels = {cell.key: cell.labels for cell in cells}
        self._done: list[Trial] = folder.begin(cells, rehearsals, trials) if folder else []
        self.trials = folder.manifest["trials"] if folder else trials
        done = {trial[:2] for trial in self._done}
        # Trial by trial, so that an unfinished sweep already compares its cells.
        keys = [cell.key for _, cell in in_loading_order(cells)]
        jobs = ((key, trial) for trial in range(self.trials) for key in keys)
        self._left = dict.fromkeys(job for job in jobs if job not in done)
        self._under_way: list[Job | None] = [None] * world.size
        self._busy, self._shift_seconds = np.zeros(world.size), crew.SHIFT_SECONDS
        self._is_stopping = self._has_stopped = False
        self._began, self._next_line, self._next_page = time.monotonic(), 2.0, _PUBLISH_SECONDS
        size = extent(len(cells), self.trials)
        earlier = f"; {len(done):,} are already done" if done else ""
        self._say(f"{size}, on {counted(world.size, 'rank')}{earlier}")
        notify("listening")
        if folder:
            notify("folder", str(folder.path))

    @property
    def status(self) -> Status:
        return Status.INTERRUPTED if self._left else Status.FINISHED

    def orders(self) -> list[tuple[Hand, float, bool] | None]:
        """For each rank. After a stop signal there is one last shift, for saving."""
        if self._has_stopped or not self._left:
            return [None] * self._world.size
        self._has_stopped, folder, taken = self._is_stopping, self._folder, set(self._under_way)
        waiting = [] if self._is_stopping else [job for job in self._left if job not in taken]
        hands = [
            [(job, folder.checkpoint(job) if folder else None) for job in jobs]
            for jobs in crew.deal(waiting, self._under_way, self._world)
        ]
        return [(hand, self._shift_seconds, self._is_stopping) for hand in hands]

    def take(self, shifts: Sequence[Shift]) -> None:
        began = time.monotonic()
        if self._folder:
            self._folder.keep(shifts)
        for trial in (trial for shift in shifts for trial in shift.finished):
            self._done.append(trial)
            del self._left[trial[:2]]
        self._under_way = [shift.under_way for shift in shifts]
        self._is_stopping |= any(shift.signal for shift in shifts)
        self._busy += [shift.seconds for shift in shifts]
        # Ranks idle while one of them overruns and while rank 0 writes: keep that share small.
        overrun = max(0, max(shift.seconds for shift in shifts) - self._shift_seconds)
        wanted = 20 * (overrun + time.monotonic() - began)
        self._shift_seconds = min(max(wanted, crew.SHIFT_SECONDS), crew.LONGEST_SHIFT_SECONDS)
        if self._left and not self._is_stopping:
            self._show_progress()

    def close(self) -> list[reading.Cell]:
        self._publish(str(self.status))
        return reading.grouped(self._labels, self._done)

    def _show_progress(self) -> None:
        elapsed = time.monotonic() - self._began
        if elapsed >= self._next_line:
            self._next_line = elapsed + min(elapsed, _LINE_SECONDS)
            diverged = sum(trial.status == "diverged" for trial in self._done)
            done = f"{len(self._done):,} of {len(self._done) + len(self._left):,} trials done"
            self._say(
                f"{done} after {elapsed:,.0f} s" + f", {diverged:,} diverged" * (diverged > 0)
            )
        if self._folder and elapsed >= self._next_page:
            self._publish("running")
            cost = time.monotonic() - self._began - elapsed
            self._next_page = elapsed + max(_PUBLISH_SECONDS, 50 * cost)

    def _publish(self, status: str) -> None:
        if self._folder:
            if self._busy.any():
                seconds = time.monotonic() - self._began
                waiting = (seconds - self._busy).clip(0).tolist()
                timing = {"ranks": len(waiting), "seconds": seconds, "seconds_waiting": waiting}
                self._folder.manifest |= timing
            self._folder.publish(status, self._labels, self._done)

    def _say(self, line: str) -> None:
        if self._verbose:
            log.info(line)
