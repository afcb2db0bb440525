"""What the user measures at the centroid, and which centroid the run ends with."""

from collections.abc import Callable, Mapping

import numpy as np
from torch import Tensor

from dolmpi.errors import InputError
from dolmpi.problems.site import Site
from dolmpi.torch.best_model import BestModel
from dolmpi.torch.model import Model
from dolmpi.torch.problem import Torch
from dolmpi.torch.validation import Validation


class Evaluation:
    """All methods are collective."""

    def __init__(
        self,
        problem: Torch,
        model: Model,
        site: Site,
        pooled_buffers: Callable[[np.ndarray], list[Tensor]],
    ) -> None:
        """Inside `model.preserved`. `pooled_buffers` gives a centroid's buffers on rank 0."""
        self._problem, self._model, self._site = problem, model, site
        self._pooled_buffers = pooled_buffers
        self._validation = Validation(problem, model, site) if problem.validation else None
        self._point_bytes = model.parameters.width * model.parameters.dtype.itemsize
        size = self._point_bytes + len(model.buffers.pack(model.buffers.read()))
        self.best = BestModel(*problem.ranking, site, size) if problem.ranking else None
        self.by_site: dict[str, np.ndarray] = {}  # of the latest validation
        self.ends_with_earlier = False

    def metrics(self, centroid: np.ndarray, taken: Mapping[str, float]) -> dict[str, float]:
        """Validation's, and on rank 0 the user's own, whose names must not be `taken`."""
        if not (self._validation or self._problem.metrics):
            return {}
        buffers = self._buffers(centroid)
        validated = self._validate(centroid, buffers)
        if not self._problem.metrics or self._site.world.rank:
            return validated
        own = self._model.metrics(centroid, buffers)
        for name in own.keys() & {"step", "consensus", *taken, *validated}:
            raise InputError(f"metrics() returns {name!r}, which the history has; rename it")
        return validated | own

    def consider(self, step: int, centroid: np.ndarray, metrics: Mapping[str, float]) -> None:
        if self.best and self.best.loses_to(score := self.best.score(metrics)):
            buffers = self._model.buffers.pack(self._buffers(centroid))
            self.best.keep(step, score, np.concatenate([centroid.view(np.uint8), buffers]))

    def finish(self, centroid: np.ndarray, evaluate: Callable[[np.ndarray], dict]) -> None:
        """Leave the best model in the modules, or else the last.

        The last competes without being kept, so a run that goes on equals an unbroken one.
        """
        best, buffers = self.best, self._buffers(centroid)
        if best:
            self.ends_with_earlier = not best.loses_to(best.score(evaluate(centroid)))
        if best and self.ends_with_earlier:
            point, packed = np.split(best.model(), [self._point_bytes])
            centroid, buffers = point.view(centroid.dtype), self._model.buffers.unpack(packed)
        if not best or self.ends_with_earlier:
            self._validate(centroid, buffers)
        self._model.write(centroid, buffers)

    def fingerprints(self) -> list[str]:
        """For each hosted agent: what must stay the same for scores to be comparable."""
        hosted, ranking = len(self._site.hosted), self._problem.ranking
        sums = self._validation.checksums() if self._validation else [None] * hosted
        return [repr((ranking, own)) if ranking else "" for own in sums]

    def _validate(self, centroid: np.ndarray, buffers: list[Tensor]) -> dict[str, float]:
        if not self._validation:
            return {}
        with self._model.evaluating(centroid, buffers):
            pooled, self.by_site = self._validation.run()
        return pooled

    def _buffers(self, centroid: np.ndarray) -> list[Tensor]:
        packed = self._model.buffers.pack(self._pooled_buffers(centroid))
        return self._model.buffers.unpack(self._site.world.broadcast(packed))
