"""Rank 0's view of a run: the centroid's metrics, and whether the run should end."""

import dataclasses
import math
from itertools import count
from typing import Any

import numpy as np

from dolmpi.comm.communicator import COSTS
from dolmpi.engine.norms import squared_norms
from dolmpi.errors import InputError
from dolmpi.problems.base import Block
from dolmpi.runtime.history import Columns, History
from dolmpi.runtime.recorder import Records
from dolmpi.runtime.result import Status
from dolmpi.spec.spec import MonitorOptions, Settings

MOST_RECORDS = 10_000_000
DIVERGED_GROWTH = 1e8  # of the iterates' norm, from where the run began


def complete(options: MonitorOptions, block: Block, settings: Settings) -> MonitorOptions:
    """The options with `every` filled in: sparser where records are large or would be many."""
    steps, is_large = settings.steps, block.site.agents * block.start.shape[1] > 100_000
    usual_rows = 2500 if settings.tol is None else 100_000  # with tol, `steps` is only a bound
    least = max(100 if is_large else 10, steps / usual_rows)
    round_numbers = (digit * 10**power for power in count() for digit in (1, 2, 5))
    every = options.every or next(number for number in round_numbers if number >= least)
    if not options.every and options.evaluate_every:
        every = math.gcd(every, options.evaluate_every)
    if steps // every > MOST_RECORDS:
        raise InputError(f"the history would pass {MOST_RECORDS:,} rows; raise monitor.every")
    if (options.evaluate_every or 0) % every:
        raise InputError(f"monitor.evaluate_every must be a multiple of every, which is {every}")
    return dataclasses.replace(options, every=every)


class Monitor:
    def __init__(self, block: Block, options: MonitorOptions, settings: Settings) -> None:
        assert options.every
        self._block, self._options, self._tol = block, options, settings.tol
        self.every = options.every
        self.history = History()
        self.centroid = self.average = np.zeros(0)
        self.scale = 1.0  # the iterates' largest norm in the first two records
        self.evaluated_names: list[str] = []
        self._check = 0
        self.checked_at = -1  # the step of the last check

    def next_check(self, step: int) -> float:
        """The first step after `step` at which all ranks pause, to evaluate or to test `tol`.

        Pauses depend on nothing but the step. They thin out as the run goes on, so that they take
        a small share of its time and a converged run stops soon after it might have.
        """
        cost, fixed = self._block.evaluation_cost, self._options.evaluate_every
        if not cost and self._tol is None:
            return math.inf
        if fixed:
            return (step // fixed + 1) * fixed
        while self._check <= step:
            growth = self._check if self._tol is None else self._check / 4
            gap = max(self._check / 20, min(max(growth, 2 * cost), 20 * cost), 1)
            self._check += math.ceil(gap / self.every) * self.every
        return self._check

    def take(self, records: Records, is_check: bool) -> Status | None:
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
            with np.errstate(all="ignore" if has_diverged else None):
                rows = block.track(records.centroids, records.averages)
        evaluated: dict[str, float] = {}
        if is_check and block.evaluation_cost:
            own = self.centroid.astype(block.start.dtype, copy=False)
            centroid = world.broadcast(None if has_diverged else own)
            evaluated = {} if centroid is None else block.evaluate(centroid)
        if world.rank:
            return None
        self.evaluated_names = self.evaluated_names or list(evaluated)
        for name in self.evaluated_names:
            rows[name] = np.full(len(records.steps), np.nan)
            rows[name][-1] = evaluated.get(name, np.nan)
        costs = dict(zip(COSTS, records.costs.T, strict=True))
        self.history.add({"step": records.steps, **rows, "consensus": records.consensus, **costs})
        if has_diverged:
            return Status.DIVERGED
        return self.convergence() if is_check else None

    def convergence(self) -> Status | None:
        """By the history's last row, which must be a check's."""
        if self._tol is None or not self.history.parts:
            return None
        residual = self.history.parts[-1][self._block.residual][-1]
        return Status.CONVERGED if residual <= self._tol else None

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
        self._check = 0
        is_check = not step or self.next_check(step - 1) == step
        self.checked_at = step if is_check else -1
        self.forget(step if step % self.every else step + 1)
        if self.history.parts and not is_check and not step % self.every:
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
        with np.errstate(all="ignore"):
            norms = np.sqrt(squared_norms(records.centroids) + records.consensus)
        is_early = (records.steps <= self.every) & np.isfinite(norms)
        beyond = np.flatnonzero(
            ~(norms <= DIVERGED_GROWTH * norms[is_early].max(initial=self.scale))
        )
        is_early &= records.steps % self.every == 0  # where a run happened to stop leaves no trace
        self.scale = float(norms[is_early].max(initial=self.scale))
        if not len(beyond):
            return records, False
        return Records(*(column[: beyond[0] + 1] for column in records)), True
