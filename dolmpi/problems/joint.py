"""Agents that give all their gradients from one call: `gradients`, or torch on an `objective`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dolmpi.engine.segments import Segment
from dolmpi.errors import InputError
from dolmpi.problems.local import Local, as_gradient
from dolmpi.wording import listed


def joint_call(
    local: Local, segments: Sequence[Segment], point: Any, out: Any, device: Any
) -> Callable[[Any], None]:
    """The function of a batch that writes the gradients at one row into another.

    `segments` are in the order of the user's arguments. The rows may be tensors on `device`.
    """
    variables, outs = (
        [row[own.part].reshape(own.shape) for own in segments] for row in (point, out)
    )
    if local.objective:
        return _differentiated(local.objective, variables, outs, device)
    for variable in variables:
        variable.flags.writeable = False
    function, names = local.functions()["gradients"], [segment.name for segment in segments]

    def call(batch: Any) -> None:
        try:
            values = function(*(each[()] for each in variables), batch)
        except OverflowError:  # math.exp's way to say what numpy says with infinity
            values = tuple(np.full(own.shape, np.inf) for own in outs)
        if len(outs) == 1 and not (isinstance(values, tuple) and len(values) == 1):
            values = [values]
        if not isinstance(values, tuple | list) or len(values) != len(outs):
            raise InputError(f"gradients must return a tuple, with one for each of {listed(names)}")
        for name, value, own in zip(names, values, outs, strict=True):
            own[...] = as_gradient(value, own.shape, "gradients", name)

    return call


def torch_device(starts: Sequence[Any]) -> Any:
    """Where objectives are evaluated: on the device of the first start that is a tensor."""
    try:
        import torch
    except ImportError:
        raise InputError("an objective needs torch; install dolmpi's torch extra") from None
    return next((start.device for start in starts if torch.is_tensor(start)), torch.device("cpu"))


def _differentiated(
    objective: Callable[..., Any], variables: list[Any], outs: list[Any], device: Any
) -> Callable[[Any], None]:
    import torch

    variables, outs = ([torch.as_tensor(each) for each in own] for own in (variables, outs))

    @torch.enable_grad()
    def call(batch: Any) -> None:
        leaves = [each.to(device, copy=True).requires_grad_() for each in variables]
        value = objective(*leaves, batch)
        if not (torch.is_tensor(value) and value.numel() == 1 and value.requires_grad):
            raise InputError(
                "objective must return one number, computed by torch from its variables"
            )
        gradients = torch.autograd.grad(value, leaves, materialize_grads=True)
        for gradient, out in zip(gradients, outs, strict=True):
            out.copy_(gradient)

    return call
