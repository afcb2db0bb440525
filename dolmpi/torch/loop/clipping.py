"""Making a script's own `clip_grad_norm_` bound the tracked gradient.

Before `step`, a gradient is still the site's own. Clipping it weighs each site by its own factor,
which biases the model. So a clip is noted, undone at the step, and made again after tracking.
PyTorch has no hook for it, and scripts import the function by name, so its two halves are wrapped.
"""

import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import clip_grad, get_total_norm


@dataclass(frozen=True)
class Clip:
    parameters: list[Tensor]
    bound: float
    order: float
    factor: Tensor  # that the site's own gradients got

    def apply(self, gradients: dict[Tensor, Tensor]) -> None:
        own = [gradients[each] for each in self.parameters if each in gradients]
        factor = _factor(self.bound, get_total_norm(own, self.order))
        for gradient in own:
            gradient.mul_(factor.to(gradient.device))


@cache
def listeners() -> weakref.WeakSet[Any]:
    """Each member's `note_clip` hears of every `clip_grad_norm_`, which itself works as before."""
    members: weakref.WeakSet[Any] = weakref.WeakSet()
    measure, scale, last_order = clip_grad._get_total_norm, clip_grad._clip_grads_with_norm_, 2.0

    def measured(tensors: Any, norm_type: float = 2.0, *others: Any, **named: Any) -> Tensor:
        nonlocal last_order
        last_order = float(norm_type)
        return measure(tensors, norm_type, *others, **named)

    def scaled(given: Iterable[Tensor], bound: float, norm: Tensor, *others: Any) -> None:
        parameters = list(given)
        scale(parameters, bound, norm, *others)
        for member in members:
            member.note_clip(Clip(parameters, float(bound), last_order, _factor(bound, norm)))

    vars(clip_grad).update(_get_total_norm=measured, _clip_grads_with_norm_=scaled)
    return members


def _factor(bound: float, norm: Tensor) -> Tensor:
    return torch.clamp(bound / (norm + 1e-6), max=1.0)
