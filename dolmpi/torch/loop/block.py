"""The user's loop as the engine sees it: one agent, whose gradients are already made."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dolmpi.engine.jit.calls import Op
from dolmpi.engine.machine import Query
from dolmpi.problems.base import Block, Problem
from dolmpi.problems.site import Site
from dolmpi.torch.buffers import Buffers
from dolmpi.torch.loop import clipping
from dolmpi.torch.loop.gradients import Gradients
from dolmpi.torch.parameters import Parameters
from dolmpi.torch.randomness import Randomness
from dolmpi.torch.rules import descend, momentum_of, scale_their_steps


@dataclass(frozen=True, eq=False)
class Loop(Problem):
    kind = "loop"

    optimizers: Sequence[torch.optim.Optimizer]
    parameters: Parameters
    buffers: Buffers
    rows: np.ndarray | None  # of every agent
    is_game: bool

    def build(self, site: Site) -> "LoopBlock":
        return LoopBlock(self, site)

    def to_table(self) -> dict[str, Any]:
        return {}


class LoopBlock(Block):
    """The driver sets `closure`, `scale` and `may_have_unused` before a step."""

    open_ended = False
    closure: Callable[[], Any] | None = None
    scale: Tensor | None = None  # of the loss
    may_have_unused = True  # on any rank
    decides_alone = False  # which parameters are used, by the direction that it gets
    loss: Any = None  # the closure's

    def __init__(self, loop: Loop, site: Site) -> None:
        self._loop, parameters = loop, loop.parameters
        # The parameters themselves hold the start, so this one need take no memory.
        zeros = np.broadcast_to(np.zeros(1, parameters.dtype), (1, parameters.width))
        x0, y0 = np.hsplit(zeros, parameters.sizes[:1])
        super().__init__(loop, site, x0, y0, loop.rows)
        self.segments = parameters.described(self.segments)
        self.start, self.private, self.device = zeros, zeros[:, :0], parameters.device
        self.gathered = Gradients(parameters.all)
        if site.world.size > 1:
            clipping.listeners().add(self.gathered)
        self._randomness = Randomness(0, (each.device for each in parameters.all))
        self._used = [True] * len(parameters.all)

    def gradients(self, queries: Sequence[Query]) -> list[Op]:
        parameters, gathered = self._loop.parameters, self.gathered
        now, *earlier = (parameters.targets(query.out[0], (0, 1)) for query in queries)
        points = [parameters.views(query.points[0]) for query in queries[1:]]
        gathered.targets = now

        def answer() -> None:
            for views, targets in zip(points, earlier, strict=True):
                gathered.targets = targets
                self._call_at(views)
                gathered.targets = now
            if self.closure:
                with torch.enable_grad():
                    self.loss = self.closure()
            self._used = gathered.collect(self.scale)
            if self.may_have_unused and not self.decides_alone:
                self._used = self.site.world.maximum(np.array(self._used, np.int64)).tolist()

        return [answer]

    def adapt(self, rows: Any, directions: Any, step_sizes: Callable[[], list[float]]) -> list[Op]:
        parameters = self._loop.parameters
        views, field = parameters.views(rows[0]), parameters.targets(directions[0], (0, 1))
        maximisers = set(parameters.sides[1])

        def step() -> None:
            if not (sizes := step_sizes()):
                return descend(self._loop.optimizers, {}, maximisers, sizes)
            if self.decides_alone:  # the direction may hold what a parameter got earlier
                self._used = [
                    not self.may_have_unused or each in maximisers or bool(own.any())
                    for each, own in field.items()
                ]
            used = dict(pair for pair, flag in zip(field.items(), self._used, strict=True) if flag)
            for clip in self.gathered.clips:
                clip.apply(used)
            parameters.assign(views)
            descend(self._loop.optimizers, used, maximisers, sizes, self.momentum)
            parameters.collect(views)

        return [step]

    def leave_momentum(self) -> None:
        self.momentum = momentum_of(self._loop.optimizers, set(self._loop.parameters.sides[1]))

    def may_accumulate(self) -> bool:
        return not self._loop.is_game and scale_their_steps(self._loop.optimizers)

    def close(self) -> None:
        self.gathered.close()

    def _call_at(self, views: list[Tensor]) -> None:
        """The closure at another point. The call that follows gets the same random numbers,
        buffers and accumulated gradients."""
        parameters, buffers = self._loop.parameters, self._loop.buffers
        accumulated = [None if own.grad is None else own.grad.clone() for own in parameters.all]
        assert self.closure
        buffers.follow()
        with parameters.preserved(), buffers.preserved(), self._randomness.preserved():
            parameters.assign(views)
            buffers.assign(buffers.assigned())
            for parameter, gradient in zip(parameters.all, accumulated, strict=True):
                parameter.grad = gradient
            with torch.enable_grad():
                self.closure()
            self.gathered.collect()
        torch.clear_autocast_cache()
