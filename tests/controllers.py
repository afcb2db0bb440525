"""A controller that uses all that one may."""

from dataclasses import dataclass

import numpy as np

import dolmpi as dm
from dolmpi.algorithms.controller import Verdict


@dataclass(frozen=True)
class Halving(dm.DGDA):
    """Every third step, it halves the step size and the iterates."""

    last: int = 60

    def controller(self, controls):
        return _Halver(self, controls)


class _Halver:
    def __init__(self, algorithm, controls):
        self.controls, self.last = controls, algorithm.last
        self.rows = {"sum": np.zeros_like(controls.block.start)}
        self.common = {"mu": np.full(2, algorithm.mu_x), "pauses": 0}

    def step_sizes(self, first, stop):
        return np.tile(self.common["mu"], (stop - first, 1))

    def next_pause(self, step):
        return max(step // 3 + 1, 1) * 3

    def pause(self, step):
        z = self.controls.program.state()["z"]
        self.rows["sum"] += self.controls.gradients(z)
        z *= 0.5 + 1e-12 * np.tanh(self.controls.reduce(self.rows["sum"]))
        self.common["mu"] /= 2
        self.common["pauses"] += 1
        if step >= self.last:
            return Verdict("stalled", f"paused {self.common['pauses']} times")
        return None

    def state(self):
        return self.rows, self.common

    def restore(self, rows, common):
        self.rows, self.common = rows, common
