"""One trial as a single run in this process, which can pause between any two stretches."""

import dataclasses
import io
import time
from contextlib import ExitStack, nullcontext
from typing import Any

import numpy as np

from dolmpi.comm.world import World
from dolmpi.data.options import TableOptions
from dolmpi.problems.base import Block, Problem
from dolmpi.problems.site import Site
from dolmpi.runtime.assembly import Loader
from dolmpi.runtime.run import Run
from dolmpi.store import checkpoint
from dolmpi.store.trials import Trial
from dolmpi.sweeps.cells import CellSpec
from dolmpi.sweeps.migration import with_fixed_steps


class TableCache:
    """Keeps the last table that was loaded, for the next cell.

    The user's own problems are built afresh, as a trial may leave state in them.
    """

    def __init__(self) -> None:
        self._key: tuple[Any, ...] = ()
        self._kept: Block | None = None

    def load(self, problem: Problem, site: Site) -> Block:
        if not (isinstance(problem, TableOptions) and problem.__module__.startswith("dolmpi.")):
            return problem.build(site)
        table: Any = problem
        form = table.adapts(site), table.completed(site).batch
        key = id(problem), site.seed, site.objective, form, site.perron.tobytes()
        if key != self._key or not self._kept:
            self._kept = None  # before the next is loaded
            self._key, self._kept = key, problem.build(site)
        return self._kept


class TrialRun:
    def __init__(
        self, cell: CellSpec, number: int, cache: TableCache, saved: bytes | None = None
    ) -> None:
        """`saved` is what `checkpoint` gave in an earlier job."""
        self.cell, self.number, spec = cell, number, cell.spec
        settings = dataclasses.replace(spec.settings, seed=spec.settings.seed + number)
        spec = dataclasses.replace(spec, settings=settings)
        load: Loader = cache.load
        if cell.first_format == 1:
            spec, load = with_fixed_steps(spec, load)
        self._cleanup = ExitStack()
        self.run = run = Run(spec, World(), self._cleanup, load)
        self.saved_at = time.monotonic()
        if saved and (header := checkpoint.inspect(file := io.BytesIO(saved))):
            run.restore(checkpoint.load(file, header, run.world, spec.network.agents))
        else:
            run.begin()

    def outcome(self) -> Trial:
        """So far, if it has not ended."""
        spec, history = self.run.spec, self.run.monitor.history
        columns = history.columns()
        columns["seconds"] = np.interp(columns["step"], *np.transpose(self.run.timeline))
        settings: dict[str, Any] = {"seed": spec.settings.seed}
        settings |= {"mu_x": spec.algorithm.mu_x, "mu_y": spec.algorithm.mu_y}
        status = str(self.run.status or "unfinished")
        metrics = dict(history.latest)
        if self.run.status and status != "diverged":
            metrics |= self.run.block.final_metrics(self.run.monitor.centroid)
        return Trial(self.cell.key, self.number, status, settings, metrics, columns)

    def close(self) -> None:
        """The block is never finished, as the next trial starts from the user's own modules."""
        self._cleanup.close()

    def checkpoint(self) -> bytes:
        """For rank 0 to keep, as ranks need no common file system."""
        run, file = self.run, io.BytesIO()
        checkpoint.save(
            run.live_state(), run.world, run.block.site.agents, lambda: nullcontext(file)
        )
        self.saved_at = time.monotonic()
        return file.getvalue()
