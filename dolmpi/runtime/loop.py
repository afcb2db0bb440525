"""The one loop. Ranks step in stretches, and hear from rank 0 only between two of them."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from dolmpi.comm.world import World
from dolmpi.runtime.display import Display
from dolmpi.runtime.folder import RunFolder
from dolmpi.runtime.result import Progress, Result, Status
from dolmpi.runtime.run import Run
from dolmpi.runtime.spec import Spec

STRETCH_SECONDS = 0.1

Callback = Callable[[Progress], object]


@dataclass(frozen=True)
class Outputs:
    """Where a run reports to. None of it changes the iterates."""

    out: Path | None = None
    overwrite: bool = False
    verbose: bool = True
    callback: Callback | None = None


def execute(spec: Spec, world: World, outputs: Outputs) -> Result:
    """Collective, inside `world.together()`."""
    is_root = world.rank == 0
    folder = RunFolder(outputs.out, outputs.overwrite) if outputs.out and is_root else None
    with ExitStack() as cleanup:
        run = Run(spec, world, cleanup)
        if folder:
            folder.begin(run)
        display = cleanup.enter_context(Display(run, shown=outputs.verbose and is_root))
        has_callback = world.broadcast(outputs.callback is not None)
        with world.or_abort():
            status, seconds = _iterate(run, folder, display, outputs.callback, has_callback)
        result = run.result(status, seconds / max(run.step, 1), outputs.out)
        waited = world.gather(float(run.communicator.waited[0]))
        if folder:
            folder.finish(result, seconds, waited)
    return result


def _iterate(
    run: Run, folder: RunFolder | None, display: Display, callback: Callback | None, pauses: bool
) -> tuple[Status, float]:
    """The final status, and the loop's seconds. With `pauses`, each record ends a stretch."""
    world, monitor = run.world, run.monitor
    status, stretch, seen = run.look(), 1, 0
    began = now = time.perf_counter()
    while True:
        if world.rank == 0 and len(monitor.history.parts) > seen:
            seen = len(monitor.history.parts)
            if callback:
                x, y = run.block.split(monitor.centroid.copy())
                if callback(Progress(run.step, x, y, dict(monitor.history.latest))) is True:
                    status = status or Status.INTERRUPTED
        if folder:
            folder.update(run, now - began)
        display.update()
        status, stretch = world.broadcast((status, stretch))
        if status:
            return status, time.perf_counter() - began
        first, before = run.step, time.perf_counter()
        status = run.advance(
            min(stretch, monitor.every - first % monitor.every) if pauses else stretch
        )
        now = time.perf_counter()
        fitting = int(STRETCH_SECONDS * (run.step - first) / max(now - before, 1e-9))
        stretch = min(max(fitting, 1), 32 * stretch)
