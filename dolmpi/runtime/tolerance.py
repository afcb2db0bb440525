"""Whether a run has met `tol`, and whether it still can."""

import math
from itertools import islice

import numpy as np

from dolmpi.runtime.history import History
from dolmpi.runtime.result import Ending, Status
from dolmpi.spec.spec import Settings

_LOOSEST_AGREEMENT = 0.1  # of the iterates' size
_PATIENCE = 20_000  # steps before slow progress ends a run
_SAMPLED_CHECKS = 5
_REMEDY = "try tracking = true, a decaying schedule, or no step size at all"


class Tolerance:
    """`tol` bounds the centroid's residual. The agents agree once their disagreement is as small
    a share of the iterates' size as `tol` is of the first residual, which holds in any units."""

    def __init__(self, settings: Settings, residual: str, history: History, eps: float) -> None:
        assert settings.tol is not None
        self._settings, self._tol, self._name = settings, settings.tol, residual
        self._history, self._rounding = history, 100 * eps

    def judge(self, size: float, is_sampled: bool) -> Ending | None:
        """By the history's last row, which must be a check's. `size` is that of the iterates.

        A residual that `is_sampled` can be small by chance, so the worst of a few counts.
        """
        row = {name: column[-1] for name, column in self._history.parts[-1].items()}
        residual, spread = row[self._name], math.sqrt(row["consensus"])
        if is_sampled:
            parts = (part[self._name][::-1] for part in reversed(self._history.parts))
            measured = (value for part in parts for value in part if not math.isnan(value))
            residual = max(islice(measured, _SAMPLED_CHECKS), default=math.nan)
        allowed = size * self._agreement()
        if residual <= self._tol and spread <= allowed:
            met = f"{self._name} is within tol = {self._tol:g}, and the agents agree"
            return Ending(Status.CONVERGED, met)
        is_slow = self._is_too_slow(row["step"], allowed)
        if not is_slow and row["step"] < self._settings.most_steps:
            return None
        if residual <= self._tol:
            seen = f"the centroid meets tol = {self._tol:g}, but agents lie {spread:.3g} from it"
        else:
            seen = f"{self._name} is {residual:.3g}, above tol = {self._tol:g}"
        if is_slow:
            seen += ", and that falls too slowly for the budget"
        remedy = _REMEDY if is_slow or residual <= self._tol else "more steps may get there"
        return Ending(Status.UNCONVERGED, f"{seen}; {remedy}")

    def _agreement(self) -> float:
        residuals = (value for part in self._history.parts for value in part[self._name])
        first = next((value for value in residuals if not math.isnan(value)), 0)
        return max(min(self._tol / max(first, self._tol), _LOOSEST_AGREEMENT), self._rounding)

    def _is_too_slow(self, step: int, allowed: float) -> bool:
        """Whether it would miss even if it kept falling at its recent rate."""
        if step < _PATIENCE or not self._settings.may_give_up:
            return False
        columns = self._history.columns()
        with np.errstate(all="ignore"):
            spreads = np.sqrt(columns["consensus"]) / allowed
            excess = np.log(np.maximum(columns[self._name] / self._tol, spreads))
        eighths = columns["step"] * 8 // (step + 1)
        before, now = (np.fmin.reduce(excess[eighths == at], initial=np.inf) for at in (3, 7))
        return bool((before - now) * (self._settings.most_steps - step) / (step / 2) < now)
