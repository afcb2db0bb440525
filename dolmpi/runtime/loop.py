"""Taking a run to its end, with its folder, its checkpoints, its display and stop signals."""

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
from dolmpi.log import log
from dolmpi.runtime.checkpointer import Checkpointer
from dolmpi.runtime.display import Display
from dolmpi.runtime.folder import RunFolder
from dolmpi.runtime.result import Progress, Result, Status
from dolmpi.runtime.run import Run
from dolmpi.spec.spec import Spec
from dolmpi.supervision.notifications import notify
from dolmpi.supervision.signals import Listener, listening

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
        out, resumes, has_callback = world.broadcast(plan)
        run = Run(spec, world, cleanup)
        if is_root:
            notify("listening")
        saver, has_begun = Checkpointer(run, folder) if out else None, False
        if saver and resumes:
            has_begun = saver.resume()
        elif saver:
            saver.begin()
        is_shown, has_ended = outputs.verbose and is_root, saver is not None and saver.has_ended
        if is_shown and has_ended:
            hint = "a smaller tol" if run.status is Status.CONVERGED else "more steps"
            log.warning(
                f"{out} has {run.status}, so there is nothing to do; {hint} would extend it"
            )
        with Display(run, shown=is_shown and not run.status) as display:
            if not run.status:
                with run.stepping():
                    seen = len(run.monitor.history.parts)
                    if not has_begun:
                        run.begin()
                    watch = _Watch(run, folder, display, listener, outputs.callback, seen)
                    _iterate(run, watch, saver, has_callback)
            # Saving comes first, as a job that is told to stop may have little time left.
            if saver and not has_ended and run.status is not Status.DIVERGED:
                with world.or_abort():
                    saver.save()
        result = dataclasses.replace(run.result(), folder=out)
        waited = run.communicator.state()["seconds_waiting"]
        if folder:
            folder.finish(result, waited)
            if outputs.report:
                folder.write_report()
        unsaved = world.broadcast(next(iter(folder.failures.values()), None) if folder else None)
        signal = max(world.allgather(listener.heard))
    return dataclasses.replace(result, signal=signal, unsaved=unsaved)


@dataclasses.dataclass
class _Watch:
    """Those who follow a run, and may stop it."""

    run: Run
    folder: RunFolder | None
    display: Display
    listener: Listener
    callback: Callback | None
    seen: int  # parts of the history

    def update(self) -> bool:
        """Collective. On rank 0, whether to stop."""
        run, monitor, answer = self.run, self.run.monitor, None
        if self.callback and run.world.rank == 0 and len(monitor.history.parts) > self.seen:
            self.seen = len(monitor.history.parts)
            x, y = run.block.split(monitor.centroid.copy())
            answer = self.callback(Progress(run.steps, x, y, dict(monitor.history.latest)))
        has_signal = any(run.world.gather(self.listener.heard))
        if self.folder:
            self.folder.update()
        self.display.update()
        return has_signal or answer is True or answer is np.True_  # not merely truthy, like a count


def _iterate(run: Run, watch: _Watch, saver: Checkpointer | None, by_record: bool) -> None:
    """Until the run ends or is told to stop. `by_record` has each record end a stretch."""
    every, began = run.monitor.every, time.perf_counter() - run.seconds
    while True:
        orders = watch.update(), saver is not None and saver.is_due()
        stops, is_due = run.world.broadcast(orders)
        run.seconds = time.perf_counter() - began  # with the callback and the checkpoints
        if run.status or stops:
            return
        if saver and is_due:
            saver.save()
        run.advance(every - run.steps % every if by_record else math.inf)
