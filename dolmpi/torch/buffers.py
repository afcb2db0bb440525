"""What modules hold beside trainable parameters: buffers, such as batch-norm statistics, of which
each agent has its own, and frozen parameters, which all share."""

import gc
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from dolmpi.comm.world import World
from dolmpi.errors import InputError
from dolmpi.torch.normalisation import pooled_statistics
from dolmpi.torch.parameters import Parameters
from dolmpi.torch.tensors import from_bytes, to_bytes

Slot = tuple[nn.Module, str]


class Buffers:
    """A set of buffers is a list with a tensor for each slot. No set is ever changed in place."""

    def __init__(self, parameters: Parameters, others: Sequence[nn.Module] = ()) -> None:
        """Of the modules that the players name, and of the others."""
        self._sides = {each: side for side, own in enumerate(parameters.sides) for each in own}
        self.player_of: dict[nn.Module, int] = {}  # the player whose pass updates each module
        self._own: dict[Slot, Tensor] = {}  # the user's tensors
        for side, members in enumerate(parameters.members):
            for member in members:
                if isinstance(member, nn.Module):
                    self._register(member, side)
        for module in others:
            self._register(module, 0)

    @contextmanager
    def discovering(self) -> Iterator[None]:
        """Also register each module that runs inside and has trainable parameters of a
        player, since the user may have named only those."""

        def on_forward(module: nn.Module, _: Any) -> None:
            if module not in self.player_of and self._players_in(module):
                known = len(self._own)
                self._register(module, 0)
                for (holder, name), tensor in list(self._own.items())[known:]:
                    holder._buffers[name] = tensor.clone()

        with _uncompiled(), self.preserved(), register_module_forward_pre_hook(on_forward):
            self.assign(self.read())
            yield

    def synchronise(self, world: World) -> None:
        """Collective: give every rank rank 0's buffers and frozen parameters."""
        tensors = [each for module in self.player_of for each in module.buffers(recurse=False)]
        tensors = [each for each in tensors + self.frozen() if not each.is_sparse]
        sent = None if world.rank else [(each.shape, to_bytes(each)) for each in tensors]
        for tensor, (shape, data) in zip(tensors, world.broadcast(sent), strict=False):
            # A cache may have grown to fit this rank's batches.
            if world.rank and tensor.shape == shape and not np.array_equal(to_bytes(tensor), data):
                tensor.data.copy_(from_bytes(data, tensor))

    def frozen(self) -> list[Tensor]:
        found = (each for module in self.player_of for each in module.parameters(recurse=False))
        return [each for each in dict.fromkeys(found) if each not in self._sides]

    def read(self) -> list[Tensor]:
        return [tensor.detach().clone() for tensor in self._own.values()]

    def assigned(self) -> list[Tensor]:
        """Inside `preserved`: the set as the modules now have it."""
        return [module.get_buffer(name) for module, name in self._own]

    def follow(self) -> None:
        """Outside `preserved`: note the tensors that the user's own passes have put in place."""
        self._own = dict(zip(self._own, self.assigned(), strict=True))

    def write(self, values: Sequence[Tensor]) -> None:
        for tensor, value in zip(self._own.values(), values, strict=True):
            if not torch.equal(tensor, value):
                tensor.data.copy_(value)

    @contextmanager
    def preserved(self) -> Iterator[None]:
        try:
            yield
        finally:
            for (module, name), tensor in self._own.items():
                module._buffers[name] = tensor

    def assign(self, values: Sequence[Tensor]) -> None:
        """Inside `preserved`: give the modules copies, which they are free to update."""
        for (module, name), value in zip(self._own, values, strict=True):
            module._buffers[name] = value.clone()

    def updated(self, values: Sequence[Tensor], sides: Sequence[int]) -> list[Tensor]:
        """The set, with these players' buffers as the modules now have them."""
        kept = list(values)
        for at, (module, name) in enumerate(self._own):
            if self.player_of[module] in sides:
                new = module._buffers[name]
                if new is None or (new.shape, new.dtype) != (kept[at].shape, kept[at].dtype):
                    raise InputError(
                        f"{type(module).__name__}.{name} changed its shape or type; "
                        "if it is a cache, register it with persistent=False"
                    )
                kept[at] = new.detach()
        return kept

    def pack(self, values: Sequence[Tensor]) -> np.ndarray:
        return np.concatenate([np.zeros(0, np.uint8), *map(to_bytes, values)])

    def unpack(self, row: np.ndarray) -> list[Tensor]:
        parts = np.split(row, np.cumsum([tensor.nbytes for tensor in self._own.values()]))
        return [from_bytes(*pair) for pair in zip(parts, self._own.values(), strict=False)]

    def pooled(self, rows: np.ndarray, weights: np.ndarray) -> list[Tensor]:
        """One set from all agents' packed ones. Running statistics are pooled. The rest are agent
        0's, since a mean of unit vectors, masks or queues need not be one."""
        by_module: dict[nn.Module, dict[str, Sequence[Tensor]]] = {}
        for (module, name), *values in zip(self._own, *map(self.unpack, rows), strict=True):
            by_module.setdefault(module, {})[name] = values
        pooled = []
        for module, own in by_module.items():
            known = pooled_statistics(module, own, torch.tensor(weights))
            pooled += [known.get(name, first).to(first) for name, (first, *_) in own.items()]
        return pooled

    def _players_in(self, module: nn.Module) -> set[int]:
        return {self._sides[each] for each in module.parameters() if each in self._sides}

    def _register(self, module: nn.Module, side: int) -> None:
        """A module goes to the only player with parameters in it, or else to its parent's."""
        if module in self.player_of:
            return
        players = self._players_in(module)
        self.player_of[module] = side = players.pop() if len(players) == 1 else side
        for name, tensor in module.named_buffers(recurse=False):
            if name not in module._non_persistent_buffers_set and not tensor.is_sparse:
                self._own[module, name] = tensor
        for child in module.children():
            self._register(child, side)


def modules_holding(parameters: Sequence[Tensor]) -> list[nn.Module]:
    """The outermost modules that have any of these parameters, in the parameters' order.

    An optimizer does not know its modules, so they are sought among the living objects.
    """
    gc.collect()
    places = {parameter: place for place, parameter in enumerate(parameters)}
    living = (each for each in gc.get_objects() if issubclass(type(each), nn.Module))
    firsts = {}
    for module in (each for each in living if "_modules" in vars(each)):
        if own := [places[each] for each in module.parameters() if each in places]:
            firsts[module] = min(own), -len(own), type(module).__name__
    inner = {child for module in firsts for child in module.children()}
    return sorted((module for module in firsts if module not in inner), key=firsts.__getitem__)


@contextmanager
def _uncompiled() -> Iterator[None]:
    """torch.compile warns of a global hook, and fails to trace it."""
    if "torch._dynamo" not in sys.modules:  # nothing is compiled, and importing it is slow
        yield
        return
    with torch.compiler.set_stance("force_eager"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*when there are global hooks")
        yield
