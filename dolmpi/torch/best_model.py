"""The best centroid that a run has evaluated, kept in equal parts by the agents."""

import math
from collections.abc import Mapping

import numpy as np

from dolmpi.errors import unknown
from dolmpi.problems.site import Site


class BestModel:
    """`name` is the metric that ranks models, and `sign` is -1 where higher is better."""

    def __init__(self, name: str, sign: int, site: Site, size: int) -> None:
        """`size` is a model's, in bytes."""
        self.name, self.sign, self._site, self._size = name, sign, site, size
        self.step, self._score = 0, math.inf
        self._parts = np.zeros((len(site.hosted), -(-size // site.agents)), np.uint8)

    def score(self, metrics: Mapping[str, float]) -> float:
        """Collective: lower is better, and rank 0's metrics count."""
        metrics = self._site.world.broadcast(metrics)
        if self.name not in metrics:
            raise unknown("metric for the best model", self.name, metrics)
        return self.sign * metrics[self.name]

    def loses_to(self, score: float) -> bool:
        """A tie goes to the later model, and nan beats only a model without a score."""
        return score <= self._score or not self._score < math.inf

    def keep(self, step: int, score: float, model: np.ndarray) -> None:
        """`model` is its bytes, the same on every rank."""
        self.step, self._score = step, score
        padded = np.pad(model, (0, self._parts.shape[1] * self._site.agents - self._size))
        self._parts = self._site.own(padded.reshape(self._site.agents, -1)).copy()

    def model(self) -> np.ndarray:
        """Collective: the bytes that `keep` was given."""
        return np.concatenate(self._site.world.allgather(self._parts)).ravel()[: self._size]

    def state(self) -> dict[str, np.ndarray]:
        marks = np.tile([self.step, self._score], (len(self._parts), 1))
        return {"best_model": self._parts, "best_step_and_score": marks}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        step, self._score = state["best_step_and_score"][0].tolist()
        self.step, self._parts = int(step), state["best_model"]
