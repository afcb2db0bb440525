"""The optimizers and schedulers of one of `dm.Torch`'s agents, and their state as bytes."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from dolmpi.errors import InputError
from dolmpi.sets import Ball, Simplex
from dolmpi.torch.default_rules import default_optimizer
from dolmpi.torch.parameters import Parameters
from dolmpi.torch.problem import Torch
from dolmpi.torch.rules import check_optimizer, descend, is_objective, parameters_of

_SETTINGS = "lr", "weight_decay", "momentum", "betas", "eps"


class AgentOptimizers:
    def __init__(self, problem: Torch, parameters: Parameters) -> None:
        """The user's first, then the objectives' own, and the defaults for what is left."""
        made = problem.optimizer() if problem.optimizer else []
        made = list(made) if isinstance(made, list | tuple) else [made]
        self._schedulers = [each for each in made if isinstance(each, LRScheduler)]
        given = [each.optimizer if isinstance(each, LRScheduler) else each for each in made]
        for optimizer in given:
            check_optimizer(optimizer, "what optimizer() returns")
        if any(isinstance(each, ReduceLROnPlateau) for each in made):
            raise InputError("ReduceLROnPlateau needs your own loop; see dolmpi.Optimizer")
        self._maximisers = set(parameters.sides[1])
        objectives: Any = filter(is_objective, parameters.members[1])
        self.optimizers = [*dict.fromkeys(given), *(each.optimizer() for each in objectives)]
        taken = self._checked(parameters)
        for own, within in zip(parameters.sides, (problem.x_set, problem.y_set), strict=True):
            is_scaled = (each in taken and taken[each] is not torch.optim.SGD for each in own)
            if isinstance(within, Ball | Simplex) and any(is_scaled):
                raise InputError(
                    "an optimizer that scales each entry by itself would move the solution on a "
                    "ball or a simplex; give that player SGD, or no optimizer"
                )
            if rest := [each for each in own if each not in taken]:
                self.optimizers.append(default_optimizer(rest, within, problem.is_game))
        self._stateful: list[Any] = [*self.optimizers, *self._schedulers]

    def step(
        self, directions: dict[Tensor, Tensor], factors: list[float], momentum: Sequence[float]
    ) -> None:
        descend(self.optimizers, directions, self._maximisers, factors, momentum)
        for scheduler in self._schedulers:
            scheduler.step()

    def pack(self) -> np.ndarray:
        file = io.BytesIO()
        torch.save([each.state_dict() for each in self._stateful], file)
        return np.frombuffer(file.getbuffer(), np.uint8)

    def unpack(self, data: np.ndarray) -> None:
        states = torch.load(io.BytesIO(data.tobytes()), weights_only=True)
        for owner, state in zip(self._stateful, states, strict=True):
            owner.load_state_dict(state)

    def description(self) -> str:
        """Before the first step: what a resume must find unchanged."""
        kinds = [type(each).__name__ for each in self._stateful]
        groups = [group for each in self.optimizers for group in each.param_groups]
        return repr([kinds, [[len(own["params"]), *map(own.get, _SETTINGS)] for own in groups]])

    def _checked(self, parameters: Parameters) -> dict[Tensor, type]:
        """The kind of optimizer of each parameter that has one."""
        listed = [each for optimizer in self.optimizers for each in parameters_of(optimizer)]
        if len(set(listed)) < len(listed):
            raise InputError("a parameter has two optimizers; an objective brings its own")
        if {each for each in listed if each.requires_grad} - set(parameters.all):
            raise InputError("optimizer() trains a parameter that belongs to neither player")
        for group in (group for each in self.optimizers for group in each.param_groups):
            if (
                len({each in self._maximisers for each in group["params"] if each.requires_grad})
                > 1
            ):
                raise InputError("an optimizer has both players in one group; give each its own")
        return {each: type(own) for own in self.optimizers for each in parameters_of(own)}
