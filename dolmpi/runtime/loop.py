"""Taking a run to its end, with its folder, its checkpoints, its display and stop signals."""

import dataclasses
import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dolmpi.comm.world import RanksLost, World
from dolmpi.errors import InputError
from dolmpi.log import log
from dolmpi.runtime.backups import Backups
from dolmpi.runtime.display import Display
from dolmpi.runtime.placing import place_agents
from dolmpi.runtime.recovery import Recovery
from dolmpi.runtime.result import Progress, Result, Status
from dolmpi.runtime.run import Run
from dolmpi.runtime.saver import Saver
from dolmpi.runtime.shortfall import Shortfall
from dolmpi.spec.file import Table
from dolmpi.spec.spec import Spec
from dolmpi.store.run_folder import RunFolder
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


class Resumption(NamedTuple):
    folder: RunFolder
    changed_spec: Table | None  # what becomes of its spec.toml
    without: Sequence[int]  # the agents that its run has been without


def execute(
    spec: Spec, world: World, outputs: Outputs, resumed: Resumption | None = None
) -> Result:
    """Collective, inside `world.together()`. Only rank 0 passes `resumed`.

    A stop signal ends the run as `interrupted`, and is left in `Result.signal`. Where ranks die,
    the world shrinks, so another may be rank 0 by the end.
    """
    folder, changed_spec, before = resumed or (None, None, None)
    with listening() as listener, ExitStack() as locks:
        if world.rank == 0 and outputs.out and not resumed:
            folder = RunFolder(outputs.out, outputs.overwrite, locks)
        out, before, by_record = world.broadcast((outputs.out, before, bool(outputs.callback)))
        place_agents(spec, world)
        recovery, shortfall = Recovery(spec, world, out, folder, locks), Shortfall()
        set_up = (
            recovery.begin if before is None else partial(recovery.resume, changed_spec, before)
        )
        while True:
            try:
                with world.surviving(), ExitStack() as cleanup:
                    run, saver, has_begun = set_up(cleanup)
                    has_ended = saver is not None and saver.has_ended
                    is_shown = outputs.verbose and world.rank == 0
                    if is_shown and has_ended and set_up != recovery.rebuild:
                        _say_nothing_is_left(run, out)
                    if not run.status:
                        with Display(run, is_shown) as display, run.stepping():
                            watch = _Watch(run, display, listener, outputs.callback)
                            if not has_begun:
                                run.begin()
                            backups = Backups(run, saver, recovery.snapshots, shortfall)
                            _iterate(run, watch, backups, by_record)
                    result = _conclude(run, saver, outputs.report)
                    signal = max(world.allgather(listener.heard))
                return dataclasses.replace(result, folder=recovery.out, signal=signal)
            except RanksLost:  # which holds the buffers of unfinished messages meanwhile
                recovery.regroup()
                shortfall.note_death()
                set_up = recovery.rebuild


def _say_nothing_is_left(run: Run, out: Path | None) -> None:
    hint = "a smaller tol" if run.status is Status.CONVERGED else "more steps"
    log.warning(f"{out} is {run.status}, so there is nothing to do; {hint} would extend it")


def _conclude(run: Run, saver: Saver | None, report: bool) -> Result:
    # Saving comes first, as a job that is told to stop may have little time left.
    if saver and not saver.has_ended and run.status is not Status.DIVERGED:
        with run.world.or_abort():
            saver.checkpoint()
    result = run.result()
    return dataclasses.replace(result, unsaved=saver.finish(result, report)) if saver else result


class _Watch:
    """Those who follow a run, and may stop it."""

    def __init__(
        self, run: Run, display: Display, listener: Listener, callback: Callback | None
    ) -> None:
        self._run, self._display, self._listener, self._callback = run, display, listener, callback
        self._seen = len(run.monitor.history.parts)

    def update(self) -> bool:
        """Collective. On rank 0, whether to stop."""
        run, monitor, answer = self._run, self._run.monitor, None
        if self._callback and run.world.rank == 0 and len(monitor.history.parts) > self._seen:
            self._seen = len(monitor.history.parts)
            x, y = run.block.split(monitor.centroid.copy())
            answer = self._callback(Progress(run.steps, x, y, dict(monitor.history.latest)))
        has_signal = any(run.world.gather(self._listener.heard))
        self._display.update()
        return has_signal or is_stop(answer)


def is_stop(answer: object) -> bool:
    """Of a callback: True, and not what is merely truthy, like a count."""
    return answer is True or answer is np.True_


def _iterate(run: Run, watch: _Watch, backups: Backups, by_record: bool) -> None:
    """Until the run ends or is told to stop. `by_record` has each record end a stretch."""
    spacing, began = run.monitor.spacing, time.perf_counter() - run.seconds
    while True:
        stops, tasks = run.world.broadcast((watch.update(), backups.due()))
        run.seconds = time.perf_counter() - began  # with the callback and the checkpoints
        if run.status or stops:
            return
        if tasks:
            backups.do(tasks)
        run.advance(spacing.next_record(run.steps) - run.steps if by_record else math.inf)
