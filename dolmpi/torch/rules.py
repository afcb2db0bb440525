"""One agent's `torch.optim` optimizers, stepped on rows of the engine's buffers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from dolmpi.errors import InputError


def is_objective(given: Any) -> bool:
    """Whether it is a module that brings the rule for its own parameters."""
    return isinstance(given, nn.Module) and callable(getattr(type(given), "optimizer", None))


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [each for group in optimizer.param_groups for each in group["params"]]


def check_optimizer(given: Any, name: str) -> None:
    if not isinstance(given, Optimizer):
        raise InputError(f"{name} must be a torch.optim optimizer, not {type(given).__name__}")
    if isinstance(given, torch.optim.LBFGS):
        raise InputError(
            "LBFGS searches along a line on one agent's loss, so agents cannot take its steps "
            "together; use an optimizer that needs only gradients"
        )


def scale_their_steps(optimizers: Sequence[Optimizer]) -> bool:
    """Plain SGD does not, so a higher rate may make it diverge."""
    return not any(isinstance(each, torch.optim.SGD | torch.optim.ASGD) for each in optimizers)


def momentum_of(optimizers: Sequence[Optimizer], maximisers: set[Tensor]) -> tuple[float, float]:
    """For each player, Adam's first beta, if Adam moves all of it; and else 0."""
    betas: tuple[list[float], list[float]] = [], []
    for optimizer in optimizers:
        is_adam = isinstance(optimizer, torch.optim.Adam | torch.optim.AdamW | torch.optim.RAdam)
        for group in optimizer.param_groups:
            side = not maximisers.isdisjoint(group["params"])
            betas[side].append(float(group["betas"][0]) if is_adam else 0.0)
    return min(betas[0], default=0.0), min(betas[1], default=0.0)


def descend(
    optimizers: Sequence[Optimizer],
    directions: dict[Tensor, Tensor],
    maximisers: set[Tensor],
    factors: Sequence[float],
    momentum: Sequence[float] = (0, 0),
) -> None:
    """One step of each optimizer down the field, at each player's factor on the learning rates.

    A parameter without a direction is left alone, and so are all without factors. Afterwards
    `.grad` is as it was. A player whose directions have `momentum` gets no more.
    """
    for optimizer in optimizers:
        if not factors:
            vars(optimizer)["_opt_called"] = True  # or a scheduler warns that it stepped too soon
            continue
        before = {each: each.grad for each in parameters_of(optimizer)}
        is_sparse = isinstance(optimizer, torch.optim.SparseAdam)
        try:
            for parameter in before:
                own = directions.get(parameter)
                own = own if own is None else own.to(parameter.device)
                parameter.grad = own.to_sparse(1) if is_sparse and own is not None else own
            with _adjusted(optimizer, maximisers, factors, momentum):
                optimizer.step()
        finally:
            for parameter, grad in before.items():
                parameter.grad = grad


@contextmanager
def _adjusted(
    optimizer: Optimizer,
    maximisers: set[Tensor],
    factors: Sequence[float],
    momentum: Sequence[float],
) -> Iterator[None]:
    """The field already has the maximiser's sign, so its groups must not turn that round again."""
    undo = []
    for group in optimizer.param_groups:
        maximises = not maximisers.isdisjoint(group["params"])
        changes: dict[str, Any] = {"maximize": False} if maximises and "maximize" in group else {}
        if factors[maximises] != 1 and group.get("lr"):
            changes["lr"] = group["lr"] * factors[maximises]
        if momentum[maximises]:
            changes["betas"] = 0 * group["betas"][0], group["betas"][1]
        undo.append((group, {key: group[key] for key in changes}))
        group.update(changes)
    try:
        yield
    finally:
        for group, values in undo:
            group.update(values)
