"""Loss scaling, so that gradients do not underflow in float16.

The loss is multiplied by 2**exponent before the backward pass, and the gradients are divided by it
afterwards, which is exact. A pass that overflows is repeated at a lower exponent. Unlike
`torch.amp.GradScaler` this skips no step, which one agent could not do without its neighbours.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from dolmpi.errors import InputError
from dolmpi.torch.parameters import backward

FIRST_EXPONENT = 15  # the highest at which a loss that is itself float16 does not overflow
GROWTH_INTERVAL = 32  # steps between two tries of a higher exponent

_STRIDE, _LOWEST, _HIGHEST = 3, -15, 63


def uses_float16(loss: Tensor) -> bool:
    """Whether any gradient on the way from this loss is a float16 tensor."""
    waiting, seen = [loss.grad_fn], {None}
    while waiting:
        if (node := waiting.pop()) and node not in seen:
            if any(each.dtype == torch.float16 for each in node._input_metadata):
                return True
            seen.add(node)  # type: ignore[arg-type]
            waiting += [following for following, _ in node.next_functions]
    return False


def scaled_backward(
    forward: Callable[[], Tensor], targets: dict[Tensor, Tensor], exponent: int, grow: bool
) -> tuple[Tensor, int]:
    """Write the gradients of `forward()`, which must repeat, into their targets. Returns the loss
    and the exponent that served; with `grow`, that is the highest that does not overflow."""
    hooked = {parameter: targets[parameter] for parameter in targets if _hooks(parameter)}
    hooks, losses = [own for parameter in hooked for own in _hooks(parameter)], []

    def overflows(exponent: int) -> bool:
        loss = forward()
        losses.append(loss.detach())
        with _detached(hooks):
            backward(loss.double() * 2.0**exponent, targets)
        return not all(target.mul_(2.0**-exponent).isfinite().all() for target in targets.values())

    def largest_entry(exponent: int) -> float:
        overflows(exponent)
        return max(float(each.abs().max()) for each in targets.values() if each.numel())

    while grow and exponent < _HIGHEST and not overflows(exponent + _STRIDE):
        exponent += _STRIDE
    if grow and exponent == _HIGHEST and largest_entry(0) > 2**10 * largest_entry(exponent) > 0:
        raise InputError(
            "float16 needs loss scaling, but a hook or a custom backward inside the loss clips or "
            "normalises the gradients; put the hook on the parameters, or use bfloat16"
        )
    while overflows(exponent) and exponent > _LOWEST and losses[-1].isfinite():
        exponent -= _STRIDE
    if hooked:  # their hooks, which may clip, get the true gradients
        products = [(each * target.to(each, copy=True)).sum() for each, target in hooked.items()]
        backward(torch.stack(products).sum(), hooked)
    return losses[-1], exponent


def _hooks(parameter: Tensor) -> list[dict]:
    kinds = parameter._backward_hooks, parameter._post_accumulate_grad_hooks
    return [own for own in kinds if own]


@contextmanager
def _detached(hooks: list[dict]) -> Iterator[None]:
    saved = [dict(own) for own in hooks]
    for own in hooks:
        own.clear()
    try:
        yield
    finally:
        for own, before in zip(hooks, saved, strict=True):
            own.update(before)
