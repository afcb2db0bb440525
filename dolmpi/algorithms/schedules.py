"""Step sizes, and how they change during a run."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np

from dolmpi.options import Options, option


@dataclass(frozen=True)
class Schedule(Options):
    """With t finished steps and the horizon T, both step sizes are multiplied by

    constant: 1             sqrt: 1 / sqrt(1 + t / T)       inverse: 1 / (1 + t / T)
    theorem1: gap / sqrt(T), with the network's spectral gap, as in the DOL paper's Theorem 1
    cosine:   from 1 down to 0.01 over T steps, along half a cosine
    adaptive: 1, and dolmpi says when to stop; with no step size, it also adapts the steps

    T is by default a tenth of the run for sqrt and inverse, and else the run or its first phase.
    """

    mu_x: float | None = option(None, "the minimiser's step size; chosen if absent", at_least=0)
    mu_y: float | None = option(None, "the maximiser's step size; mu_x if absent", at_least=0)
    _: KW_ONLY
    schedule: Literal["constant", "sqrt", "inverse", "cosine", "theorem1", "adaptive"] | None = (
        option(None, "how the step sizes change; constant where they are given")
    )
    horizon: int | None = option(None, "the schedule's T, in steps", at_least=1)
    hold_x_after: int | None = option(
        None, "two phases, as in Theorem 2: after this step only y moves", at_least=0
    )

    def default_horizon(self, steps: int) -> int:
        if self.schedule in ("sqrt", "inverse"):
            return max(steps // 10, 1)
        return max(self.hold_x_after or steps, 1)

    def step_sizes(self, first: int, stop: int, spectral_gap: float) -> np.ndarray:
        """A row (mu_x, mu_y) for each step from `first` finished ones up to `stop`."""
        finished, horizon = np.arange(first, stop), self.horizon or 1
        match self.schedule:
            case "sqrt":
                factors = 1 / np.sqrt(1 + finished / horizon)
            case "inverse":
                factors = 1 / (1 + finished / horizon)
            case "cosine":
                factors = 0.505 + 0.495 * np.cos(np.pi * np.minimum(finished / horizon, 1))
            case "theorem1":
                factors = np.full(len(finished), spectral_gap / np.sqrt(horizon))
            case _:
                factors = np.ones(len(finished))
        sizes = np.outer(factors, np.array([self.mu_x, self.mu_y]))
        if self.hold_x_after is not None:
            sizes[finished >= self.hold_x_after, 0] = 0
        return sizes
