"""One trial as a single run in this process, which can pause between any two stretches."""

import dataclasses
import math
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from dolmpi.comm.world import World
from dolmpi.data.options import TableOptions
from dolmpi.problems.base import Block, Problem
from dolmpi.problems.site import Site
from dolmpi.report.trials import Trial
from dolmpi.runtime import checkpoint
from dolmpi.runtime.result import Status
from dolmpi.runtime.run import Run
from dolmpi.supervision.stalls import stepping
from dolmpi.sweeps.cells import Cell


class Shelf:
    """Stands in for a problem, and keeps the last table that it loaded for the next cell.

    The user's own problems are built afresh, as a trial may leave state in them.
    """

    def __init__(self) -> None:
        self.problem: Problem
        self._key: tuple[Any, ...] = ()
        self._kept: Block | None = None

    def build(self, site: Site) -> Block:
        problem = self.problem
        if not (isinstance(problem, TableOptions) and problem.__module__.startswith("dolmpi.")):
            return problem.build(site)
        key = id(problem), site.seed, site.objective, site.perron.tobytes()
        if key != self._key or not self._kept:
            self._kept = None  # before the next is loaded
            self._key, self._kept = key, problem.build(site)
        return self._kept


class Attempt:
    def __init__(self, cell: Cell, trial: int, shelf: Shelf, saved: bytes | None = None) -> None:
        """`saved` is what `checkpoint` gave in an earlier job."""
        self.cell, self.trial, spec = cell, trial, cell.spec
        settings = dataclasses.replace(spec.settings, seed=spec.settings.seed + trial)
        shelf.problem = spec.problem
        spec = dataclasses.replace(spec, settings=settings, problem=shelf)  # type: ignore[arg-type]
        self._cleanup = ExitStack()
        self.run = run = Run(spec, World(), self._cleanup)
        self.saved_at = time.monotonic()
        self._timeline: list[Any] = [(0, 0.0)]
        self.status: Status | None = None
        if not (saved and self._restore(saved)):
            self.status = run.look()

    def advance(self, most: float = math.inf) -> None:
        """Take one stretch of steps."""
        run, began = self.run, time.perf_counter()
        with stepping(run.clock, run.communicator.waited):
            self.status = run.advance(most)
        elapsed = time.perf_counter() - began
        timeline, seconds = self._timeline, self._timeline[-1][1] + elapsed
        if len(timeline) > 2 and seconds < 1.02 * timeline[-2][1]:
            timeline.pop()
        timeline.append((run.step, seconds))

    def outcome(self) -> Trial:
        """So far, if it has not ended."""
        spec, history = self.run.spec, self.run.monitor.history
        columns = history.columns()
        steps, seconds = np.transpose(self._timeline)
        columns["seconds"] = np.interp(columns["step"], steps, seconds)
        settings: dict[str, Any] = {"seed": spec.settings.seed}
        settings |= {"mu_x": spec.algorithm.mu_x, "mu_y": spec.algorithm.mu_y}
        status = str(self.status or "unfinished")
        return Trial(self.cell.key, self.trial, status, settings, dict(history.latest), columns)

    def release(self) -> None:
        """The block is never finished, as the next trial starts from the user's own modules."""
        self._cleanup.close()

    def checkpoint(self) -> bytes:
        """For rank 0 to keep, as ranks need no common file system."""
        with _scratch_file() as path:
            checkpoint.save(self.run, path, {"timeline": self._timeline})
            self.saved_at = time.monotonic()
            return path.read_bytes()

    def _restore(self, saved: bytes) -> bool:
        with _scratch_file() as path:
            path.write_bytes(saved)
            if not (facts := checkpoint.inspect(path)):
                return False
            checkpoint.load(self.run, path, facts)
        self._timeline = facts["timeline"]
        self.run.locate()
        return True


@contextmanager
def _scratch_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="dolmpi-") as folder:
        yield Path(folder) / "trial.npz"
