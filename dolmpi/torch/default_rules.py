"""The optimizers that `dm.Torch` gives to parameters for which the user brings none."""

from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from dolmpi.sets import Ball, ConstraintSet, Simplex

_RATE, _GAME_RATE = 2e-3, 1e-3  # Adam's, before the cosine schedule
_GAME_BETAS = 0.5, 0.999  # more momentum makes two networks cycle
_LOG_STEP, _SET_STEP = 0.1, 0.01  # a step's length: in logarithms, and in units of the set's size


def default_optimizer(own: list[Tensor], within: ConstraintSet | None, is_game: bool) -> Optimizer:
    """`is_game` says that the maximiser is a network, and not the dual of a loss."""
    if isinstance(within, Ball):
        return NormalisedSteps(own, _SET_STEP * within.radius)
    if isinstance(within, Simplex):
        return NormalisedSteps(own, _LOG_STEP if within.entropic else _SET_STEP)
    if is_game:
        return torch.optim.Adam(own, _GAME_RATE, _GAME_BETAS, fused=True)
    return torch.optim.Adam(own, _RATE, fused=True)


class NormalisedSteps(Optimizer):
    """Gradient steps of about length `lr`. All entries share one divisor, the gradient's running
    root mean square norm: with one each, as in Adam, a projection would move the solution."""

    def __init__(self, parameters: list[Tensor], lr: float) -> None:
        super().__init__(parameters, {"lr": lr, "decay": 0.99, "steps": 0, "square": 0.0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            own = [each for each in group["params"] if each.grad is not None]
            group["steps"] += 1
            share = (1 - group["decay"]) / (1 - group["decay"] ** group["steps"])
            square = sum(each.grad.square().sum() for each in own)
            group["square"] = group["square"] + share * (square - group["square"])
            for each in own:
                each.sub_(group["lr"] * each.grad / (group["square"] ** 0.5 + 1e-30))
