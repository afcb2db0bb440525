"""A table's problem as the default solver sees it: in variables that follow its curvature.

Agents step and gossip in whitened variables. Each time the run has doubled its length they pool
their curvatures at the centroid, and all go on from there in a new basis.

Features that are collinear to within about one part in 100,000 are taken for redundant. If the
optimum depends on their difference, as it may for nearly constant columns under `scale = false`,
the run does not converge, and says so.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from dolmpi.engine.draws import root_key
from dolmpi.engine.jit.calls import Op
from dolmpi.engine.machine import FRESH, Query
from dolmpi.problems import gram
from dolmpi.problems.base import Block, Breakdown, Problem, Sets
from dolmpi.problems.tabular import TabularBlock
from dolmpi.problems.whitening import Whitening

_SHORTEST_STAGE, _SHORTEST_SOFTMAX_STAGE = 6, 4  # steps in one basis
_GRAM_SHARE = 0.3  # a stage takes at least this share of the passes that its curvature is worth
_BATCH_GROWTH = 16


class Preconditioned(Block):
    """A subclass gives `measure`, and says how its variables differ from the table's.

    Given a `first_batch`, the first stages each keep to one sample, which grows until it is all
    the rows. As in SVRG, it only estimates how the gradient has changed since the stage began.
    """

    noisy = False
    is_quadratic = False  # so that its first basis serves throughout
    tuning = np.zeros(0)  # what `retuned` changes

    def __init__(
        self, table: TabularBlock, x0: np.ndarray, y0: np.ndarray, sets: Sets = (None, None)
    ) -> None:
        """Collective. Every agent starts at (x0, y0), which is zero wherever it is whitened."""
        self.table, site = table, table.site
        x0, y0 = (np.broadcast_to(start, (len(site.hosted), len(start))) for start in (x0, y0))
        super().__init__(Problem(), site, x0, y0, table.dataset.counts, sets)
        self.dataset, self.notes, self.evaluation_cost = table.dataset, table.notes, 20.0
        self._shortest_stage = _SHORTEST_STAGE if table.outputs == 1 else _SHORTEST_SOFTMAX_STAGE
        self._key = int(root_key(site.seed, 0))
        self._batch = np.array(
            [table.first_batch * (table.first_batch < table.dataset.counts.mean())]
        )
        self.whitenings: list[Whitening] = []
        self._kept = {  # the basis is large, so checkpoints hold what it was made from
            "measured_at": np.append(self.start[0], self.tuning),
            "stage_from": self.start[0].copy(),
            "tuning": self.tuning,
            "batch": self._batch,
            "steps": np.zeros(2),  # of the last measurement, and of the stage's start
            "bounds": np.array([0.0, table.objective(self.lifted(self.start[0]))]),
        }
        table.pooled.costs[:] = 0
        self.measured = self.measure(self.start[0])
        self.retuned(self.start[0], math.inf)
        self._begin_stage()
        self._report()

    @property
    def least_value(self) -> float:
        """Of the objective so far, which is the scale of what is left to gain."""
        return self._kept["bounds"][1]

    def measure(self, z: np.ndarray) -> Any:
        """Collective: what the data say of the curvature at z."""
        raise NotImplementedError

    def answer_unwhitened(self, query: Query, batch: int) -> None:
        """Fill `query.out`; its points are a copy. By default the variables are the table's."""
        self.table.kernel(query, self.table.data._replace(batch=batch))

    def whiten(self, gradients: np.ndarray) -> np.ndarray:
        """In place, a row for each hosted agent."""
        for part, first in self._parts():
            part.whiten(gradients, first)
        return gradients

    def whitenings_at(self, z: np.ndarray) -> list[Whitening]:
        """Collective: of z's leading parts, in order. By default `measured` is their curvatures."""
        return [Whitening.of(self.site.world, curvature) for curvature in self.measured]

    def lifted(self, z: np.ndarray) -> np.ndarray:
        """The table's (x, y) at an unwhitened point."""
        return z

    def wants_measuring(self, residual: float) -> bool:
        """Before it is due, at a pooled gradient of that norm."""
        return False

    def wants_retuning(self, steps: float, residual: float) -> bool:
        """After so many steps in this stage, which have left a pooled gradient of that norm."""
        return False

    def retuned(self, z: np.ndarray, residual: float) -> np.ndarray:
        """Collective: suit `tuning` to z and to `measured`, and give what then stands for it."""
        return z

    def lower_bound(self, z: np.ndarray, value: float, wanted: float | None) -> float:
        """Collective: that of the table, from an unwhitened point."""
        return self.table.lower_bound(self.lifted(z), value, wanted, self.whitenings[0])

    def gradients(self, queries: Sequence[Query]) -> list[Op]:
        return [partial(self._write_gradients, query) for query in queries]

    def precondition(self, points: np.ndarray, step: int, residual: float) -> np.ndarray | None:
        kept, least_steps = self._kept, _GRAM_SHARE * gram.passes(self.table.pooled, True)
        measured, begun = kept["steps"]
        # A curvature for each class is worth many steps, which near the end may be enough.
        patience = 1 + (self.table.outputs > 1 and residual < 2 * self.solved_residual)
        is_stale = step - measured >= patience * max(self._shortest_stage, least_steps, measured)
        is_stale = (is_stale and not self.is_quadratic) or self.wants_measuring(residual)
        outgrows_batch = self._batch[0] and step - begun >= self._shortest_stage / 2
        if not (is_stale or outgrows_batch or self.wants_retuning(step - begun, residual)):
            return None
        z = self._centroid(points)
        if is_stale:
            kept["measured_at"][:], kept["steps"][0] = np.append(z, self.tuning), step
            self.measured = self.measure(z)
        self._objective(z)
        z = self.retuned(z, residual)
        kept["stage_from"][:], kept["steps"][1] = z, step
        self._batch *= _BATCH_GROWTH * (
            _BATCH_GROWTH * self._batch < self.table.dataset.counts.mean()
        )
        self._begin_stage()
        self._report()
        return self._whitened(z)

    def is_solved(self, points: np.ndarray) -> bool | None:
        if not self.table.is_convex:
            return False if self._batch[0] else None
        z, bounds = self._centroid(points), self._kept["bounds"]
        value = self._objective(z)
        wanted = value - self.table.allowed_gap(value)
        if bounds[0] < wanted:
            bounds[0] = max(bounds[0], self.lower_bound(z, value, wanted))
        self._report()
        return bool(bounds[0] >= wanted)

    def evaluate(self, centroid: np.ndarray) -> dict[str, float]:
        z, costs = self.unwhitened(centroid), self.table.pooled.costs
        gradient = self.site.pool(self.whiten(self._at(z, 0)), self.weights)
        metrics = self.table.metrics(self.lifted(z))
        costs[:] = 0  # monitoring is no part of the method
        return metrics | {"stationarity": self.stationarity(centroid[None], gradient[None])[0]}

    def final_metrics(self, centroid: np.ndarray) -> dict[str, float]:
        if not self.table.is_convex:
            return {}
        z, least = self.unwhitened(centroid), self._kept["bounds"][0]
        value = self.table.objective(self.lifted(z))
        if value - least > self.table.allowed_gap(value):
            least = max(least, self.lower_bound(z, value, None))
        self.table.pooled.costs[:] = 0
        return {"objective": value, "duality_gap": max(value - least, 0.0)}

    def split(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.table.split(self.lifted(self.unwhitened(z)))

    def unwhitened(self, z: np.ndarray) -> np.ndarray:
        """A point, or a row of them."""
        rows = np.array(z, float, order="C", ndmin=2)
        for part, first in self._parts():
            part.restore(rows, first)
        return rows.reshape(z.shape)

    def state(self) -> dict[str, np.ndarray]:
        return {name: np.tile(kept, (len(self.start), 1)) for name, kept in self._kept.items()}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        """Collective, unless nothing has changed."""
        if all(np.array_equal(state[name][0], kept) for name, kept in self._kept.items()):
            return
        z, self.tuning[:] = np.split(state["measured_at"][0], [self.start.shape[1]])
        self.measured = self.measure(z)
        for name, kept in self._kept.items():
            kept[:] = state[name][0]
        self._begin_stage()
        self.table.pooled.costs[:] = 0
        self._report()

    def breakdown(self, centroid: np.ndarray) -> Breakdown:
        return self.table.breakdown(self.lifted(self.unwhitened(centroid)))

    def fingerprints(self) -> list[str]:
        return self.table.fingerprints()

    def model(self) -> dict[str, Any]:
        return self.table.model()

    def _begin_stage(self) -> None:
        z, batch = self._kept["stage_from"], int(self._batch[0])
        self.whitenings = self.whitenings_at(z)
        self._corrections = self._at(z, 0) - self._at(z, batch) if batch else 0.0
        self.table.pooled.costs[0] += 2 * bool(batch)

    def _write_gradients(self, query: Query) -> None:
        own = self._at(self.unwhitened(query.points), int(self._batch[0]))
        query.out[:] = self.whiten(own + self._corrections)

    def _at(self, z: np.ndarray, batch: int) -> np.ndarray:
        """Each hosted agent's gradient, unwhitened, on a sample that only the seed decides."""
        query = self.query(
            np.array(np.broadcast_to(z, self.start.shape), order="C"), FRESH, self._key
        )
        self.answer_unwhitened(query, batch)
        return query.out

    def _whitened(self, z: np.ndarray) -> np.ndarray:
        """As a row for each hosted agent."""
        z = z.copy()
        for part, first in self._parts():
            columns = slice(first, first + part.size)
            z[columns] = part.whitened(z[columns])
        return np.tile(z, (len(self.start), 1))

    def _objective(self, z: np.ndarray) -> float:
        value, bounds = self.table.objective(self.lifted(z)), self._kept["bounds"]
        bounds[1] = min(bounds[1], value)
        return value

    def _centroid(self, points: np.ndarray) -> np.ndarray:
        return self.unwhitened(self.table.pooled.total(points, self.site.perron))

    def _parts(self) -> list[tuple[Whitening, int]]:
        """Each whitening, and its first column."""
        return list(zip(self.whitenings, (0, self.whitenings[0].size), strict=False))

    def _report(self) -> None:
        """Tell the solver what has been spent, and when to ask again."""
        costs = self.table.pooled.costs
        self.extra_passes += costs[0]
        self.reduced_bytes += costs[1]
        costs[:] = 0
        if self.table.is_convex:
            # Whitened, half a gradient's square is about what is left to gain. A quadratic that
            # is wholly whitened gains digits with each step, so it may as well have them.
            value, is_easy = self.least_value, self.whitenings[0].is_whole
            gap = 1e-14 * value if self.is_quadratic and is_easy else self.table.allowed_gap(value)
            self.solved_residual = math.sqrt(gap / 20)
