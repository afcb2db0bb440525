"""Gradients that are waited for only briefly. One that is not ready has a stand-in.

A `tally` has, for each hosted agent, the gradients that it computed, the steps that had a stand-in,
the greatest age of one, and all its steps.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from dolmpi.asynchrony.stand_ins import StandIns
from dolmpi.asynchrony.workers import Job, Worker
from dolmpi.comm.communicator import COSTS
from dolmpi.engine.jit import OBSTACLE
from dolmpi.engine.jit.calls import Op
from dolmpi.engine.layout import aligned_zeros
from dolmpi.engine.machine import Machine, Query, new_clock
from dolmpi.problems.base import Block

_CALLS = COSTS.index("gradient_calls")


class StaleGradients:
    """A job computes all of an agent's gradients at the points of one sample. Time is counted in
    the jobs that steps have asked for, which are one a step for most algorithms."""

    def __init__(
        self,
        block: Block,
        worker: Worker,
        staleness: np.ndarray,
        machine: Machine,
        costs: np.ndarray,
    ) -> None:
        self._block, self.worker, hosted = block, worker, len(block.start)
        self._machine, self._costs = machine, costs
        self.stand_ins = StandIns.empty(
            block.start, block.site.own(block.weights), learns=block.open_ended
        )
        self.holds_models = False  # whether news waits until a controller adopts it
        self.staleness = staleness  # by agent, all alike; a controller may lower it
        self.is_behind = np.zeros(hosted, bool)  # whether a stand-in served last
        self._begun, self._sizes = np.zeros((2, hosted), np.int64)  # of jobs; size 0 is idle
        self.tally = np.zeros((hosted, 4), np.int64)
        self._fresh, self._stale, self._oldest, self._counts = self.tally.T
        self._pairs = np.zeros((hosted, 1, 2, block.start.shape[1]), block.start.dtype)  # of jobs
        self._scratch: list[np.ndarray] = []

    def ops(self, queries: Sequence[Query]) -> list[Op]:
        own, job = self._job(queries)
        return [lambda: self._serve(queries, own, job)]

    def adapt(self, rows: Any, directions: Any, step_sizes: Callable[[], list[float]]) -> list[Op]:
        return self._block.adapt(rows, directions, step_sizes)

    def settle(self) -> None:
        """Wait for the jobs under way."""
        self._collect(self._sizes > 0)

    def refresh(self, points: np.ndarray, is_wanted: np.ndarray) -> None:
        """Wait for those agents' gradients: the ones under way, or else new ones at the points."""
        queries = [self._block.query(points)]
        is_new = is_wanted & self.worker.idle(self._sizes > 0)
        self._begin(is_new, queries, *self._job_outside_steps)
        self._costs[_CALLS] += is_new.sum()
        self._collect(is_wanted)
        self.stand_ins.adopt()

    def state(self) -> dict[str, np.ndarray]:
        """A job that a thread has under way is left out, and begins again."""
        return self._own_state() | {"sizes": self._sizes * (self.worker.due > self._counts)}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self.settle()
        for name, rows in self._own_state().items():
            rows[:] = state[name]

    @cached_property
    def _job_outside_steps(self) -> tuple[list[Query], Job]:
        return self._job([self._block.query(self._block.start)])

    def _own_state(self) -> dict[str, np.ndarray]:
        own = {"begun": self._begun, "sizes": self._sizes}
        own |= {"due": self.worker.due, "jobs": self._pairs, "staleness": self.staleness}
        return own | {"is_behind": self.is_behind, "tally": self.tally} | self.stand_ins.state()

    def _job(self, queries: Sequence[Query]) -> tuple[list[Query], Job]:
        """Queries like these but with buffers of their own, and what answers them."""
        start, size = self._block.start, len(queries)
        while len(self._scratch) < 2 * size:
            self._scratch.append(aligned_zeros(start.shape, start.dtype))
        if (more := size - self._pairs.shape[1]) > 0:
            self._pairs = np.pad(self._pairs, ((0, 0), (0, more), (0, 0), (0, 0)))
        common: Any = {"wants_x": True, "wants_y": True, "clock": new_clock()}
        common["active"] = np.zeros(len(start), bool)
        own = [
            query._replace(points=self._scratch[2 * at], out=self._scratch[2 * at + 1], **common)
            for at, query in enumerate(queries)
        ]
        ops = self._block.gradients(own)
        calls = ops if OBSTACLE else _without_the_gil(ops)

        def job() -> None:
            for call in calls:
                call()
            rows = own[0].active
            for at, query in enumerate(own):
                self._pairs[rows, at, 0], self._pairs[rows, at, 1] = (
                    query.points[rows],
                    query.out[rows],
                )

        job.needs = ops  # type: ignore[attr-defined]
        return own, job

    def _serve(self, queries: Sequence[Query], own: list[Query], job: Job) -> None:
        models, counts, is_wanted = self.stand_ins, self._counts, queries[0].active
        if self.is_behind.any():
            is_overdue = (counts - self._begun >= self.staleness) | ~models.has_latest
            self._collect(is_wanted & is_overdue)
        counts += is_wanted
        is_new = is_wanted & self.worker.idle(self._sizes > 0)
        self._begin(is_new, queries, own, job)
        is_needed = (counts - self._begun >= self.staleness) | ~models.has_latest
        is_fresh = is_new & self._collect(is_wanted & is_needed, is_patient=True)
        self.is_behind[is_wanted] = ~is_fresh[is_wanted]
        models.adopt(is_fresh if self.holds_models else slice(None))
        for at, query in enumerate(queries):
            query.out[is_fresh] = self._pairs[is_fresh, at, 1]
        if len(stale := np.flatnonzero(is_wanted & ~is_fresh)):
            self._stand_in(stale, queries)
        spared = len(queries) * (is_wanted & ~is_new).sum()
        self._costs[_CALLS] -= spared

    def _stand_in(self, rows: np.ndarray, queries: Sequence[Query]) -> None:
        models, block = self.stand_ins, self._block
        self._stale[rows] += 1
        self._oldest[rows] = np.maximum(self._oldest, self._counts - self._begun)[rows]
        if models.metric.size:  # segments' units differ, and their step sizes make up for that
            for segment, size in zip(
                block.segments, self._machine.present_step_sizes(), strict=True
            ):
                models.metric[rows, segment.part] = 1 / (size or 1)
        for row in rows.tolist():
            for query in queries:
                query.out[row] = models.predict(row, query.points[row], block.noisy)

    def _begin(
        self, is_new: np.ndarray, queries: Sequence[Query], own: list[Query], job: Job
    ) -> None:
        if is_new.any():
            own[0].active[:], own[0].clock[:] = is_new, queries[0].clock
            for copy, query in zip(own, queries, strict=True):
                copy.points[:] = query.points
            self._begun[is_new], self._sizes[is_new] = self._counts[is_new], len(own)
            self.worker.begin(job, np.flatnonzero(is_new), self._counts)

    def _collect(self, is_needed: np.ndarray, is_patient: bool = False) -> np.ndarray:
        """Learn from the jobs that are done, and say whose they are."""
        is_busy = self._sizes > 0
        is_done = is_busy & self.worker.ready(self._counts, is_needed & is_busy, is_patient)
        for size in set(self._sizes[is_done].tolist()):
            rows = np.flatnonzero(is_done & (self._sizes == size))
            pairs = self._pairs[rows, :size]
            is_good = np.isfinite(pairs.sum(axis=(1, 2, 3)))
            self.stand_ins.has_latest[rows[~is_good]] = False  # so the next is waited for
            if self.holds_models and (is_late := self.is_behind[rows] & is_good).any():
                is_good[is_late] = ~self.stand_ins.doubts(rows[is_late], pairs[is_late, 0])
            self.stand_ins.learn(rows[is_good], pairs[is_good], self._block.noisy)
        self._sizes[is_done] = 0
        self._fresh += is_done
        return is_done


def _without_the_gil(ops: list[Op]) -> list[Op]:
    from dolmpi.engine.jit.frames import join_calls

    return join_calls(ops)


class SkippedGradients:
    """For a model that the step's optimizers work on too, so that no thread can use it meanwhile.
    Others go on without a slow rank's messages, and it then catches up by steps that move only by
    mixing. Their gradient is the last, or the running mean where the step takes the momentum."""

    def __init__(
        self, block: Block, is_behind: Callable[[], bool], staleness: int, costs: np.ndarray
    ) -> None:
        self._block, self._is_behind, self._staleness = block, is_behind, staleness
        self._costs, self._age, self.worker = costs, 0, Worker(block.site)
        self._kept: dict[int, list[Any]] = {}  # by the key of their samples
        self.tally = np.zeros((len(block.start), 4), np.int64)

    def ops(self, queries: Sequence[Query]) -> list[Op]:
        compute, key, tally = self._block.gradients(queries), int(queries[0].key), self.tally
        outs: list[Any] = [query.out for query in queries]

        def job() -> None:
            for op in compute:
                op()

        def serve() -> None:
            tally[:, 3] += 1
            if key in self._kept and self._age < self._staleness and self._is_behind():
                self._age += 1
                for out, kept in zip(outs, self._kept[key], strict=True):
                    out[...] = kept
                tally[:, 1], tally[:, 2] = tally[:, 1] + 1, np.maximum(tally[:, 2], self._age)
                self._costs[_CALLS] -= len(outs) * len(tally)
                return
            self.worker.timed(job)
            self._kept[key], self._age = self._kept.get(key) or [0 * out for out in outs], 0
            for out, kept in zip(outs, self._kept[key], strict=True):
                for segment in self._block.segments:
                    part, beta = kept[:, segment.part], self._block.momentum[segment.sign < 0]
                    part *= beta
                    part += (1 - beta) * out[:, segment.part]
            tally[:, 0] += 1

        return [serve]

    def adapt(self, rows: Any, directions: Any, step_sizes: Callable[[], list[float]]) -> list[Op]:
        def sizes() -> list[float]:
            return [size * (not self._age) for size in step_sizes()]

        return self._block.adapt(rows, directions, sizes)

    def state(self) -> dict[str, np.ndarray]:
        return {"tally": self.tally}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self.tally[:], self._kept = state["tally"], {}
