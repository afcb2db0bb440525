"""The one loop. Ranks step in stretches, and hear from rank 0 only between two of them."""

import dataclasses
import math
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from dolmpi.comm.world import World
from dolmpi.errors import InputError
from dolmpi.runtime.display import Display
from dolmpi.runtime.folder import RunFolder
from dolmpi.runtime.keeper import Keeper
from dolmpi.runtime.result import Progress, Result, Status
from dolmpi.runtime.run import Run
from dolmpi.spec.spec import Spec
from dolmpi.supervision.notifications import notify
from dolmpi.supervision.signals import Listener, listening
from dolmpi.supervision.stalls import stepping
from dolmpi.wording import warn

Callback = Callable[[Progress], object]


@dataclasses.dataclass(frozen=True)
class Outputs:
    """Where a run reports to. None of it changes the iterates, and only rank 0's counts."""

    out: Path | None = None
    overwrite: bool = False
    verbose: bool = True
    callback: Callback | None = None
    report: bool = False

    @classmethod
    def given(
        cls, out: Any, overwrite: bool, verbose: bool, callback: Callback | None = None
    ) -> "Outputs":
        """From the keywords of `solve` and its kin."""
        if not isinstance(out, str | os.PathLike | None):
            raise InputError(f"out must be a folder's path, not {out!r}")
        if callback is not None and not callable(callback):
            raise InputError(f"callback must be a function of the progress, not {callback!r}")
        return cls(Path(out) if out else None, overwrite, verbose, callback, report=True)


def execute(spec: Spec, world: World, outputs: Outputs, resumed: RunFolder | None = None) -> Result:
    """Collective, inside `world.together()`. To resume, rank 0 passes the run's folder.

    A stop signal ends the run as `interrupted`, and is left in `Result.signal`.
    """
    is_root, folder = world.rank == 0, resumed
    with listening() as listener, ExitStack() as cleanup:
        if is_root and outputs.out and not resumed:
            folder = RunFolder(outputs.out, outputs.overwrite, cleanup)
        plan = outputs.out, resumed is not None, outputs.callback is not None
        out, resumes, pauses = world.broadcast(plan)
        run = Run(spec, world, cleanup)
        if is_root:
            notify("listening")
        keeper, status = Keeper(run, folder) if out else None, None
        if keeper and resumes:
            status = keeper.resume()
        elif keeper:
            keeper.begin()
        is_shown = outputs.verbose and is_root
        if is_shown and keeper and keeper.has_ended:
            hint = "a smaller tol" if status is Status.CONVERGED else "more steps"
            warn(f"{out} has {status}, so there is nothing to do; {hint} would extend it")
        with Display(run, shown=is_shown and not status) as display, world.or_abort():
            loop = _Loop(run, folder, keeper, display, listener)
            with stepping(run.clock, run.communicator.waited):
                status = status or loop.iterate(outputs.callback, pauses)
            loop.wind_up(status)
        result = run.result(status, loop.seconds / max(run.step, 1), out)
        waited = world.gather(float(run.communicator.waited[0]))
        if folder:
            folder.finish(result, loop.seconds, waited)
            if outputs.report:
                folder.write_report()
        unsaved = world.broadcast(next(iter(folder.failures.values()), None) if folder else None)
        signal = max(world.allgather(listener.heard))
    return dataclasses.replace(result, signal=signal, unsaved=unsaved)


class _Loop:
    def __init__(
        self,
        run: Run,
        folder: RunFolder | None,
        keeper: Keeper | None,
        display: Display,
        listener: Listener,
    ) -> None:
        self._run, self._folder, self._keeper = run, folder, keeper
        self._display, self._listener = display, listener
        self.seconds = keeper.seconds if keeper else 0.0

    def iterate(self, callback: Callback | None, pauses: bool) -> Status:
        """With `pauses`, each record ends a stretch."""
        run, keeper = self._run, self._keeper
        world, monitor = run.world, run.monitor
        seen = len(monitor.history.parts)
        status = None if world.broadcast(seen) else run.look()
        began = time.perf_counter() - self.seconds
        while True:
            if callback and world.rank == 0 and len(monitor.history.parts) > seen:
                seen = len(monitor.history.parts)
                x, y = run.block.split(monitor.centroid.copy())
                answer = callback(Progress(run.step, x, y, dict(monitor.history.latest)))
                if answer is True or answer is np.True_:  # not merely truthy, like a count written
                    status = status or Status.INTERRUPTED
            if any(world.gather(self._listener.heard)):
                status = status or Status.INTERRUPTED
            if self._folder:
                self._folder.update(run, time.perf_counter() - began)
            self._display.update()
            is_due = keeper is not None and keeper.is_due()
            orders = status, is_due, run.stretch, run.program.quickest_plan()
            status, is_due, run.stretch, run.program.plan = world.broadcast(orders)
            self.seconds = time.perf_counter() - began
            if status:
                return status
            if keeper and is_due:
                keeper.save(self.seconds)
            status = run.advance(monitor.every - run.step % monitor.every if pauses else math.inf)

    def wind_up(self, status: Status) -> None:
        """Saving comes first, as a job that is told to stop may have little time left."""
        is_interrupted = status is Status.INTERRUPTED
        if self._keeper and not self._keeper.has_ended and status is not Status.DIVERGED:
            self._keeper.save(self.seconds, None if is_interrupted else status)
        if is_interrupted:
            self._run.close()
