"""Rank 0's view of a run: the centroid's metrics, and whether the run should end."""

import math
from typing import Any

import numpy as np

from dolmpi.comm.communicator import COSTS
from dolmpi.engine.norms import squared_norms
from dolmpi.problems.base import Block
from dolmpi.runtime.history import Columns, History
from dolmpi.runtime.recorder import Records
from dolmpi.runtime.result import Ending, Status
from dolmpi.runtime.spacing import Spacing
from dolmpi.runtime.tolerance import Tolerance
from dolmpi.spec.spec import Spec

DIVERGED_GROWTH = 1e8  # of the iterates' norm, from the start and the first step
_DIVERGED = Ending(
    Status.DIVERGED, "the iterates blew up; try smaller step sizes, or an optimistic algorithm"
)


class Monitor:
    def __init__(self, block: Block, spec: Spec) -> None:
        self._block, self._settings = block, spec.settings
        self._is_steered = spec.algorithm.is_steered
        self.spacing = Spacing(block, spec.monitor, tests_tol=spec.settings.tol is not None)
        self.history = History()
        self.centroid = self.average = np.zeros(0)
        self.scale = 0.0  # the iterates' larger norm, of that at the start and after one step
        self.evaluated_names: list[str] = []
        self.checked_at = -1  # the step of the last check

    def take(self, records: Records, is_check: bool) -> Ending | None:
        """Collective. Add the records to the history; at a check, evaluate the last of them.

        Only rank 0's verdict counts.
        """
        block, world = self._block, self._block.site.world
        rows: Columns = {}
        has_diverged = False
        if is_check:
            self.checked_at = int(records.steps[-1])
        if world.rank == 0:
            records, has_diverged = self._until_divergence(records)
            self.locate(records)
            with np.errstate(all="ignore" if has_diverged or self._is_steered else None):
                rows = block.track(records.centroids, records.averages)
        evaluated: dict[str, float] = {}
        if is_check and block.evaluation_cost:
            own = self.centroid.astype(block.start.dtype, copy=False)
            centroid = world.broadcast(None if has_diverged else own)
            evaluated = {} if centroid is None else block.evaluate(centroid)
            if centroid is not None and self.spacing.is_check(self.checked_at):
                block.consider(self.checked_at, centroid, evaluated)
        if world.rank:
            return None
        self.evaluated_names = self.evaluated_names or list(evaluated)
        for name in self.evaluated_names:
            rows[name] = np.full(len(records.steps), np.nan)
            rows[name][-1] = evaluated.get(name, np.nan)
        costs = dict(zip(COSTS, records.costs.T, strict=True))
        self.history.add({"step": records.steps, **rows, "consensus": records.consensus, **costs})
        if has_diverged:
            return _DIVERGED
        return self.test_tol() if is_check else None

    def test_tol(self) -> Ending | None:
        """By the history's last row, which must be a check's."""
        settings, block = self._settings, self._block
        if settings.tol is None or not self.history.parts:
            return None
        size = max(self.scale, math.sqrt(squared_norms(self.centroid[None])[0]))
        eps = float(np.finfo(block.start.dtype).eps)
        tolerance = Tolerance(settings, block.residual, self.history, eps)
        return tolerance.judge(size, is_sampled=not block.has_expectation)

    def measure_scale(self, records: Records) -> np.ndarray:
        """On rank 0. Gives each record's norm."""
        with np.errstate(all="ignore"):
            norms = np.sqrt(squared_norms(records.centroids) + records.consensus)
        self.scale = float(norms[(records.steps <= 1) & np.isfinite(norms)].max(initial=self.scale))
        return norms

    def state(self) -> tuple[dict[str, Any], Columns]:
        """Its own values, and the history. Rank 0's count."""
        history = self.history.columns() if self.history.parts else {}
        return {"scale": self.scale, "evaluated": self.evaluated_names}, history

    def restore(self, values: dict[str, Any], history: Columns) -> None:
        self.scale, self.evaluated_names = values["scale"], list(values["evaluated"])
        if history:
            self.history.replace(history)

    def locate(self, records: Records) -> None:
        """Take the last record's centroid, and add nothing to the history."""
        self.centroid, self.average = records.centroids[-1], records.averages[-1]

    def reopen(self, step: int) -> None:
        """Take out of a restored history what is there only because the run ended at `step`."""
        is_check = self.spacing.is_check(step)
        is_recorded = self.spacing.is_recorded(step)
        self.checked_at = step if is_check else -1
        self.forget(step + is_recorded)
        if self.history.parts and not is_check and is_recorded:
            columns = self.history.columns()
            for name in self.evaluated_names:
                columns[name][-1] = np.nan
            self.history.replace(columns)

    def forget(self, step: int) -> None:
        """Drop the history's rows from `step` on."""
        if self.history.parts and self.history.parts[-1]["step"][-1] >= step:
            columns = self.history.columns()
            kept = columns["step"].searchsorted(step)
            self.history.replace({name: values[:kept] for name, values in columns.items()})

    def _until_divergence(self, records: Records) -> tuple[Records, bool]:
        is_beyond = ~(self.measure_scale(records) <= DIVERGED_GROWTH * max(self.scale, 1))
        if self._is_steered:  # its controller may overshoot and go back, while it has steps left
            is_beyond = records.steps == self._settings.most_steps
            is_beyond &= ~np.isfinite(records.consensus)
        beyond = np.flatnonzero(is_beyond)
        if not len(beyond):
            return records, False
        return Records(*(column[: beyond[0] + 1] for column in records)), True
