"""Fields for probes, where only samples of them can be had."""

import numpy as np

from dolmpi.algorithms.adaptive.space import Space
from dolmpi.algorithms.controller import Controls
from dolmpi.engine.draws import root_key
from dolmpi.engine.machine import FRESH, REPEATED

_FIRST_STREAM = 2**32  # beyond those of steps and of problems


class SampledSpace(Space):
    """A field is the mean of a few samples, and a change is taken on the same ones."""

    def __init__(self, controls: Controls) -> None:
        super().__init__(controls)
        self.is_minimisation = False  # as steps are optimistic on every problem

    def prepare(self, samples: int) -> None:
        """Before the probes of one pause."""
        self.samples, self._drawn = samples, 0

    def fields(self, rows: np.ndarray) -> np.ndarray:
        return sum(self._sample(rows) for _ in range(self.samples)) / self.samples  # type: ignore[return-value]

    def change(self, rows: np.ndarray, fields: np.ndarray, there: np.ndarray) -> np.ndarray:
        changes = (-self._sample(rows) + self._sample(there, True) for _ in range(self.samples))
        return sum(changes) / self.samples  # type: ignore[return-value]

    def _sample(self, rows: np.ndarray, is_repeated: bool = False) -> np.ndarray:
        self._drawn += not is_repeated
        stream = _FIRST_STREAM + (self._controls.program.steps << 16) + self._drawn
        key = int(root_key(self._block.site.seed, stream))
        return self._fields(rows, REPEATED if is_repeated else FRESH, key)
