"""How far the reported average may be from the solution, and whether that ends the run."""

import math
from dataclasses import dataclass, replace

import numpy as np

from dolmpi.algorithms.controller import Controls, Verdict
from dolmpi.algorithms.sampled.epoch import Epoch
from dolmpi.algorithms.sampled.step import AVERAGE_VARIANCE

ACCURACY = 1e-3
SAMPLES_A_STEP = 10  # of the budget
_LEAST_SAMPLES = 30_000  # before a run gives up


@dataclass
class Accuracy:
    """Squared errors of the reported average, by segment."""

    variance: np.ndarray
    bias: np.ndarray
    relative: float = math.inf  # the whole error with its margin, as last estimated

    def update(self, epoch: Epoch, share: float) -> None:
        """With an epoch that has that share of the average's samples.

        The epoch's mean differs from the average before it by both their variances, and by the
        bias that less noise has removed. That is at least a third of what is left. Iterates that
        keep hitting a constraint have a bias of their own, about their distance from it.
        """
        own = epoch.variance()
        self.bias = 9 * np.maximum(epoch.own.surprise[-1] - self.variance - own, 0)
        self.bias += 4 * epoch.own.overhang.mean(axis=0)
        self.variance = AVERAGE_VARIANCE * share * own + epoch.rounding

    def judge(
        self, epoch: Epoch, mu: np.ndarray, samples: int, controls: Controls
    ) -> Verdict | None:
        """After so many samples by each agent."""
        self.relative = self._relative(epoch, mu)
        shortfall = self._shortfall(epoch, mu, controls.tol)
        if shortfall <= 1 and controls.tol is None:
            return Verdict("solved", f"the estimated relative error is {self.relative:.1e}")
        if shortfall <= 1 and not controls.block.has_expectation:
            return Verdict(
                "solved", "stationarity is within tol, but for the noise of measuring it"
            )
        # A bias may be the last of a transient, but the variance falls only as samples add up.
        shortfall = replace(self, bias=0 * self.bias)._shortfall(epoch, mu, controls.tol)
        budget, doubt = samples * shortfall**2 / SAMPLES_A_STEP, 2 if controls.tol is None else 100
        if controls.may_give_up and budget > doubt * controls.steps and samples >= _LEAST_SAMPLES:
            return self.too_noisy(f"a budget of some {budget:.0e} steps would be needed")
        return None

    def too_noisy(self, why: str) -> Verdict:
        known = f"leaves a relative error of up to {self.relative:.0e}"
        return Verdict(
            "stalled",
            f"the noise still {known if self.relative < 1 else 'hides the answer'}, and {why}; "
            "sample larger batches, raise the budget, or give steps to take the answer as it is",
        )

    def _shortfall(self, epoch: Epoch, mu: np.ndarray, tol: float | None) -> float:
        if tol is None:
            return self._relative(epoch, mu) / ACCURACY
        return self._norm(epoch, mu**-2) / tol  # as a step size is at most 1 / curvature

    def _relative(self, epoch: Epoch, mu: np.ndarray) -> float:
        """To the answer; if that cannot be told from zero, to a tenth of the way to it. The worse
        of that in the variables' own units and in those of their steps."""
        errors, own = [], epoch.own
        for weights in (np.ones(len(mu)), 1 / mu):
            error = self._norm(epoch, weights)
            size, way = (
                math.sqrt((each[-1] * weights).sum()) for each in (own.size, own.travelled)
            )
            errors.append(error / (size if size > 2 * error else max(size, way / 10, 1e-300)))
        return max(errors)

    def _norm(self, epoch: Epoch, weights: np.ndarray) -> float:
        return math.sqrt((weights * (epoch.margin(weights) ** 2 * self.variance + self.bias)).sum())
