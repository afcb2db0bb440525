"""The players' trainable parameters, laid over rows of the engine's buffers."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dolmpi.engine.segments import Segments
from dolmpi.errors import InputError
from dolmpi.wording import listed

PLAYERS = "minimiser", "maximiser"

_DTYPES: dict[torch.dtype, np.dtype] = {
    torch.float32: np.dtype("f4"),
    torch.float64: np.dtype("f8"),
}
_ALIGNMENT = 64  # bytes


class Parameters:
    """A row holds x's parameters, then y's, each flattened in C order, and then some padding.

    BLAS rounds differently at different alignments. The padding gives every agent's row the same
    one, whatever its place in a rank's block. Where it would fall under y's constraint set, or
    where a row is on another device than the modules, it is staged: copied, instead of viewed.
    """

    def __init__(self, players: tuple[Any, Any], may_pad: bool) -> None:
        self.members = [list(members(*pair)) for pair in zip(players, PLAYERS, strict=True)]
        self.sides = [_trainable(own) for own in self.members]
        self.all = self.sides[0] + self.sides[1]
        _check(self.sides, has_maximiser=players[1] is not None)
        self.dtype, self.device = _DTYPES[self.all[0].dtype], self.all[0].device
        self.sizes = [sum(each.numel() for each in side) for side in self.sides]
        shortfall = -sum(self.sizes) % (_ALIGNMENT // self.dtype.itemsize)
        self.padding = shortfall if may_pad else 0
        self.width, self.is_aligned = sum(self.sizes) + self.padding, self.padding == shortfall
        self._edges = list(pairwise(accumulate((each.numel() for each in self.all), initial=0)))

    def views(self, row: np.ndarray | Tensor) -> list[Tensor]:
        """The row's own memory, as a tensor for each parameter."""
        parts = (torch.as_tensor(row[first:stop]) for first, stop in self._edges)
        return [part.view(each.shape) for part, each in zip(parts, self.all, strict=True)]

    def described(self, segments: Segments) -> Segments:
        """x's and y's, with the shapes of their tensors."""
        shapes = (tuple(tuple(each.shape) for each in side) for side in self.sides)
        return tuple(each._replace(tensors=own) for each, own in zip(segments, shapes, strict=True))

    def read(self) -> np.ndarray:
        """The parameters' present values, as a row."""
        row = np.zeros(self.width, self.dtype)
        for view, parameter in zip(self.views(row), self.all, strict=True):
            view.copy_(parameter.detach())
        return row

    def write(self, row: np.ndarray) -> None:
        """Copy a row into the parameters' own memory."""
        with torch.no_grad():
            for view, parameter in zip(self.views(row), self.all, strict=True):
                parameter.copy_(view)

    @contextmanager
    def preserved(self) -> Iterator[None]:
        """Afterwards each parameter has its own memory and its own `.grad` again."""
        owned = [(parameter, parameter.data, parameter.grad) for parameter in self.all]
        for parameter in self.all:
            parameter.grad = None
        try:
            yield
        finally:
            for parameter, values, grad in owned:
                parameter.data, parameter.grad = values, grad

    def assign(self, views: Sequence[Tensor]) -> None:
        """Inside `preserved`: put the modules at the point that the views show."""
        for parameter, view in zip(self.all, views, strict=True):
            parameter.data = view.to(parameter.device, copy=not self.is_aligned)
        torch.clear_autocast_cache()

    def collect(self, views: Sequence[Tensor]) -> None:
        """Copy into the views the values of those parameters that are elsewhere."""
        for parameter, view in zip(self.all, views, strict=True):
            if parameter.data_ptr() != view.data_ptr():
                view.copy_(parameter.detach())

    def targets(self, row: np.ndarray | Tensor, sides: Sequence[int]) -> dict[Tensor, Tensor]:
        """Where in the row the gradient of each of these players' parameters belongs."""
        views = dict(zip(self.all, self.views(row), strict=True))
        return {parameter: views[parameter] for side in sides for parameter in self.sides[side]}


def backward(loss: Tensor, targets: dict[Tensor, Tensor]) -> None:
    """Write the gradients into their targets. Each is copied as soon as autograd has it, while it
    is still in cache, and then freed, so no second set of gradients ever exists."""
    waiting = dict(targets)

    def take(parameter: Tensor) -> None:
        assert parameter.grad is not None
        store(parameter.grad, waiting.pop(parameter))
        parameter.grad = None

    if loss.requires_grad:
        for parameter in targets:
            parameter.grad = None  # the loss may have run a backward pass of its own
        hooks = [parameter.register_post_accumulate_grad_hook(take) for parameter in targets]
        try:
            torch.autograd.backward(loss, inputs=list(targets))
        finally:
            for hook in hooks:
                hook.remove()
    for unused in waiting.values():
        unused.zero_()


def store(gradient: Tensor, target: Tensor) -> None:
    if gradient.is_sparse:
        target.zero_().add_(gradient.to(target.device))
    else:
        target.copy_(gradient)


def members(player: Any, name: str) -> Iterator[nn.Module | Tensor]:
    if isinstance(player, nn.Module | Tensor):
        yield player
    elif isinstance(player, Iterable) and not isinstance(player, str | dict | np.ndarray):
        for member in player:
            yield from members(member, name)
    elif player is not None:
        raise InputError(
            f"the {name} must be a module, a parameter or a list of these, "
            f"not {type(player).__name__}"
        )


def _trainable(parts: list[nn.Module | Tensor]) -> list[Tensor]:
    """In order, with a tied parameter once."""
    groups = (each.parameters() if isinstance(each, nn.Module) else [each] for each in parts)
    return list(dict.fromkeys(each for group in groups for each in group if each.requires_grad))


def _check(sides: list[list[Tensor]], has_maximiser: bool) -> None:
    for name, side in zip(PLAYERS[: 1 + has_maximiser], sides, strict=False):
        if not side:
            raise InputError(f"the {name} has no parameter with requires_grad=True")
        if any(map(nn.parameter.is_lazy, side)):
            raise InputError(f"the {name} has lazy modules; call it once on a batch first")
        if not all(each.is_leaf for each in side):
            raise InputError(f"the {name} has a computed tensor; make it an nn.Parameter")
    if set(sides[0]) & set(sides[1]):
        raise InputError("the minimiser and the maximiser share a parameter; give it to only one")
    every = sides[0] + sides[1]
    dtypes = {each.dtype for each in every}
    if len(dtypes) > 1 or not dtypes <= set(_DTYPES):
        raise InputError(
            "trainable parameters must be all float32 or all float64, not "
            f"{listed(sorted(map(str, dtypes)))}; call .float() on the modules, and for half "
            "precision use torch.autocast inside the loss"
        )
    if others := {each.device.type for each in every} - {"cpu", "cuda"}:
        raise InputError(f"parameters must be on the CPU or on CUDA, not {listed(sorted(others))}")
