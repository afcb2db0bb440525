"""The default solver for exact gradients, when stand-ins serve for the late ones."""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from dolmpi.algorithms.adaptive.solver import Solver
from dolmpi.algorithms.controller import Controls, Verdict
from dolmpi.asynchrony.gradients import StaleGradients
from dolmpi.engine.machine import EXACT

_WORTH_ADOPTING = 2  # news that would change the residual by so many times itself
_MARGIN = 20  # by which a stand-in's base must be closer to the answer than the accuracy
_PATIENCE = 600  # steps for the residual to halve, before agents wait for each other


@dataclass(frozen=True)
class _StaleControls(Controls):
    def gradients(self, points: np.ndarray, sampling: int = EXACT, key: int = 0) -> np.ndarray:
        """Probes see the field that steps do, and so wait for no agent that is behind."""
        block: Any = self.block
        source, query = block.source, block.query(points, sampling, key)
        is_modelled = source.is_behind & source.stand_ins.has_latest & (source.staleness > 0)
        if not is_modelled.all():
            block.answer(query)
        for row in np.flatnonzero(is_modelled).tolist():
            query.out[row] = source.stand_ins.predict(row, query.points[row])
        self.costs[0] += (~is_modelled).sum()
        return query.out


class StaleSolver(Solver):
    """It works on the problem in which a model stands in for each slow agent.

    A model stays as it is until the residual has fallen below what its news would change. The
    search then keeps its secants, and measures the residual afresh. An answer counts only once
    every model rests on a gradient that was taken there. If the models mislead, agents wait.
    """

    def __init__(self, controls: Controls) -> None:
        super().__init__(_StaleControls(*(getattr(controls, own.name) for own in fields(controls))))
        block: Any = controls.block
        self._source: StaleGradients = block.source
        self._models, self._source.holds_models = self._source.stand_ins, True
        self._weights = self._models.weights
        self._step = 0

    def _begin(self) -> Verdict | None:
        source = self._source
        source.refresh(self._space.points(self._cycle.origin), np.ones(len(self._weights), bool))
        source.is_behind[:] = source.worker.is_slow()
        return super()._begin()

    def _end_cycle(self, step: int) -> Verdict | None:
        self._step = step
        verdict = super()._end_cycle(step)
        if self._cycle.outcome or not self._source.staleness[0]:
            return verdict
        if verdict:
            return verdict if self._holds(verdict) else None
        stopping, search = self._stopping, self._search
        if step > stopping.halved_at + max(_PATIENCE, stopping.halved_at) and self._is_modelled():
            self._wait_from_now_on(is_lost=stopping.level > 1)
        elif search.is_begun:
            correction, square = self._controls.reduce(self._news())
            if correction > _WORTH_ADOPTING * math.sqrt(square):
                self._adopt()
        return None

    def _end(self, verdict: Verdict) -> Any:
        return super()._end(verdict) if self._holds(verdict) else None

    def _holds(self, verdict: Verdict) -> bool:
        """Collective: whether the verdict is true of the problem, and not only of the models. If
        that is not known, the next cycles will tell."""
        controls, source, stopping = self._controls, self._source, self._stopping
        is_own_test = verdict == ("solved", "")  # which the problem makes on its own data
        if is_own_test or not source.staleness[0] or not self._is_modelled():
            return True
        if verdict.outcome not in ("solved", "stalled"):
            self._wait_from_now_on(is_lost=True)
            return False
        z = self._search.point * self._root
        offsets = (self._space.iterates(self._models.held[:, 0, 0]) - z) / self._root
        goes_to_rounding = controls.tol is not None or controls.is_fixed
        allowed = min(stopping.accuracy / _MARGIN, stopping.error if goes_to_rounding else 1)
        is_near = np.linalg.norm(offsets, axis=1) <= allowed * stopping.size
        is_far = source.is_behind & ~is_near
        if controls.reduce(is_far[:, None].astype(int))[0]:
            source.refresh(self._space.points(z), is_far)
            self._adopt()
        elif verdict.outcome == "solved":
            return True
        else:
            self._wait_from_now_on(is_lost=False)
        return False

    def _is_modelled(self) -> bool:
        """Collective: whether a stand-in has served at all."""
        return bool(self._controls.reduce(self._source.tally[:, 1:2])[0])

    def _news(self) -> np.ndarray:
        """Each agent's part of how far its news would move the residual, and of that's square."""
        search, root, site = self._search, self._root, self._block.site
        parts, points = np.zeros((len(self._weights), 2)), self._space.points(search.point * root)
        for row in np.flatnonzero(self._models.has_news & self._models.is_held).tolist():
            change = self._models.correction(row, points[row]) * root * self._cycle.length
            parts[row, 0] = self._weights[row] * math.sqrt((change**2).sum())
        parts[:, 1] = site.own(site.perron) * (search.residual**2).sum(axis=1)
        return parts

    def _adopt(self) -> None:
        self._models.adopt()
        self._search.is_begun, self._cycle.asked_at = False, math.inf

    def _wait_from_now_on(self, is_lost: bool) -> None:
        self._source.settle()
        self._source.staleness[:] = 0
        z = self._cycle.origin if is_lost else self._search.point * self._root
        if is_lost:
            cycle = self._cycle  # which the pause under way still holds
            Solver.__init__(self, self._controls)
            vars(cycle).update(vars(self._cycle))
            self._cycle = cycle
            self._tuning.guess(self._space, z, self._contraction())
        self._stopping.halved_to, self._stopping.halved_at = math.inf, self._step
        self._cycle.asked_at = math.inf
        self._restart(z, None)
