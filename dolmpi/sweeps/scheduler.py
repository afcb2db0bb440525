"""Running a sweep's trials to their end, or until it is told to stop."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import pairwise

import numpy as np

from dolmpi.comm.world import World
from dolmpi.errors import InputError
from dolmpi.log import log
from dolmpi.report.summary import extent
from dolmpi.runtime.loop import Outputs
from dolmpi.runtime.result import Status
from dolmpi.store import reading
from dolmpi.store.sweep_folder import SweepFolder
from dolmpi.store.trials import TrialId
from dolmpi.supervision.notifications import notify
from dolmpi.supervision.signals import listening
from dolmpi.sweeps import saver
from dolmpi.sweeps.cells import CellSpec, in_loading_order
from dolmpi.sweeps.dry_run import DryRun, try_cells
from dolmpi.sweeps.migration import with_first_defaults
from dolmpi.sweeps.result import SweepResult
from dolmpi.sweeps.trial_run import TableCache
from dolmpi.sweeps.worker import Assignment, SliceOutcome, Worker
from dolmpi.wording import counted

MOST_TRIALS, MOST_RECORDS = 1_000_000, 100_000_000  # over all cells
SLICE_SECONDS, LONGEST_SLICE_SECONDS = 1.0, 20.0
_PUBLISH_SECONDS, _LINE_SECONDS = 10.0, 60.0
_MOST_ASSIGNED = 5000


def run_sweep(
    cells: Sequence[CellSpec], trials: int, world: World, outputs: Outputs
) -> SweepResult:
    """Collective, inside `world.together()`. Only rank 0's result holds the trials."""
    if len(cells) * trials > MOST_TRIALS:
        raise InputError(
            f"the sweep has {len(cells) * trials:,} trials, and the limit is {MOST_TRIALS:,}"
        )
    out, cache = world.broadcast(outputs.out), TableCache()
    with ExitStack() as cleanup:
        folder = SweepFolder(out, outputs.overwrite, cleanup) if out and not world.rank else None
        if world.broadcast(folder and folder.goes_on and folder.manifest["first_format"] == 1):
            cells = with_first_defaults(cells)
        tried = try_cells(cells, world, cache)
        listener = cleanup.enter_context(listening())
        root = (
            None if world.rank else _Scheduler(tried, trials, world.size, folder, outputs.verbose)
        )
        worker = Worker(cells, cache, listener, saves=out is not None)
        while assignment := world.scatter(root.assignments() if root else None):
            outcomes = world.gather(worker.work(assignment))
            if root:
                root.take(outcomes)
        found = root.close() if root else []
        status, trials = world.broadcast((root.status, root.trials) if root else None)
        return SweepResult(status, trials, found, out, max(world.allgather(listener.heard)))


def share_out(
    waiting: Sequence[TrialId], under_way: Sequence[TrialId | None]
) -> list[Sequence[TrialId]]:
    """Each rank's next trials. Neighbours in the list share a seed, and so their loaded data."""
    count, ranks = len(waiting), len(under_way)
    if count >= 2 * ranks:
        bounds = [rank * count // ranks for rank in range(ranks + 1)]
        return [waiting[start:stop][:_MOST_ASSIGNED] for start, stop in pairwise(bounds)]
    idle_first = sorted(range(ranks), key=lambda rank: under_way[rank] is not None)
    shares = {rank: waiting[turn::ranks] for turn, rank in enumerate(idle_first)}
    return [shares[rank] for rank in range(ranks)]


class _Scheduler:
    """Rank 0's account of which trials are done, under way and waiting."""

    def __init__(
        self,
        tried: Sequence[DryRun],
        trials: int,
        ranks: int,
        folder: SweepFolder | None,
        verbose: bool,
    ) -> None:
        records, cells = trials * sum(own.records for own in tried), [own.cell for own in tried]
        if records > MOST_RECORDS:
            raise InputError(
                f"the histories would have {records:,} rows, and the limit is {MOST_RECORDS:,}; "
                "raise monitor.every"
            )
        self._folder, self._verbose = folder, verbose
        self._labels = {cell.key: cell.labels for cell in cells}
        earlier = saver.begin(folder, tried, trials) if folder else []
        self._done = [trial for trial in earlier if trial.cell in self._labels]
        self.trials = folder.manifest["trials"] if folder else trials
        done = {trial.id for trial in self._done}
        # Trial by trial, so that an unfinished sweep already compares its cells.
        keys = [cell.key for _, cell in in_loading_order(cells)]
        planned = ((key, trial) for trial in range(self.trials) for key in keys)
        self._left = dict.fromkeys(trial for trial in planned if trial not in done)
        self._under_way: list[TrialId | None] = [None] * ranks
        self._busy, self._slice_seconds = np.zeros(ranks), SLICE_SECONDS
        self._is_stopping = self._has_stopped = False
        self._began, self._next_line, self._next_page = time.monotonic(), 2.0, _PUBLISH_SECONDS
        already = f"; {len(done):,} are already done" if done else ""
        self._say(f"{extent(len(cells), self.trials)}, on {counted(ranks, 'rank')}{already}")
        notify("listening")
        if folder:
            notify("folder", str(folder.path))

    @property
    def status(self) -> Status:
        return Status.INTERRUPTED if self._left else Status.FINISHED

    def assignments(self) -> list[Assignment | None]:
        """For each rank. After a stop signal there is one last time slice, for saving."""
        if self._has_stopped or not self._left:
            return [None] * len(self._under_way)
        self._has_stopped, folder, taken = self._is_stopping, self._folder, set(self._under_way)
        waiting = [] if self._is_stopping else [own for own in self._left if own not in taken]
        shares = (
            [(trial, folder.checkpoint(trial) if folder else None) for trial in share]
            for share in share_out(waiting, self._under_way)
        )
        return [Assignment(share, self._slice_seconds, self._is_stopping) for share in shares]

    def take(self, outcomes: Sequence[SliceOutcome]) -> None:
        began = time.monotonic()
        finished = [trial for outcome in outcomes for trial in outcome.finished]
        if self._folder:
            self._folder.keep(finished, [outcome.saved for outcome in outcomes if outcome.saved])
        self._done += finished
        for trial in finished:
            del self._left[trial.id]
        self._under_way = [outcome.under_way for outcome in outcomes]
        self._is_stopping |= any(outcome.signal for outcome in outcomes)
        self._busy += [outcome.seconds for outcome in outcomes]
        # Ranks idle while one of them overruns and while rank 0 writes: keep that share small.
        overrun = max(0, max(outcome.seconds for outcome in outcomes) - self._slice_seconds)
        wanted = 20 * (overrun + time.monotonic() - began)
        self._slice_seconds = min(max(wanted, SLICE_SECONDS), LONGEST_SLICE_SECONDS)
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
            seconds = time.monotonic() - self._began
            waiting = (seconds - self._busy).clip(0).tolist()
            times = {"ranks": len(waiting), "seconds": seconds, "seconds_waiting": waiting}
            times = times if self._busy.any() else {}
            saver.publish(self._folder, status, self._labels, self._done, **times)

    def _say(self, line: str) -> None:
        if self._verbose:
            log.info(line)
