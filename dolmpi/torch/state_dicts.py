"""The modules' `state_dict`s as safetensors files, which load without dolmpi or the data."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor, nn

from dolmpi.log import log
from dolmpi.store.names import BLOCK_FILES
from dolmpi.torch.parameters import Parameters
from dolmpi.wording import listed

Part = nn.Module | Tensor


def state_dict_files(parameters: Parameters, modules: Collection[nn.Module]) -> dict[str, bytes]:
    """A file for each player, and one for those of `modules` that are outside both."""
    inner = {child for module in modules for child in module.children()}
    players = [_parts(parameters, side, modules) for side in (0, 1)]
    outermost = _distinct(module for module in modules if module not in inner)
    enclosing = [module for module in outermost if module not in {*players[0], *players[1]}]
    groups = zip(BLOCK_FILES, [*players, enclosing], strict=True)
    return {name: _serialised(name, _state_dict(parts)) for name, parts in groups if parts}


def _parts(parameters: Parameters, side: int, modules: Collection[nn.Module]) -> list[Part]:
    """A bare parameter stands for the outermost module that holds it and none of the opponent's."""
    opponents = set(parameters.sides[1 - side])
    holders: dict[Part, Part] = {}
    for module in sorted(modules, key=lambda module: len(list(module.modules()))):
        if opponents.isdisjoint(module.parameters()):
            holders |= dict.fromkeys(module.parameters(), module)
    return _distinct(holders.get(each, each) for each in parameters.members[side])


def _distinct(parts: Iterable[Part]) -> list[Part]:
    """In order, and without torch.compile's wrappers."""
    return list(dict.fromkeys(getattr(part, "_orig_mod", part) for part in parts))


def _state_dict(parts: Sequence[Part]) -> dict[str, Any]:
    """A lone module has its own keys. Otherwise they start with a position, as in a ModuleList."""
    state: dict[str, Any] = {}
    for position, part in enumerate(parts):
        if isinstance(part, Tensor):
            state[str(position)] = part
        else:
            state |= part.state_dict(prefix=f"{position}." if len(parts) > 1 else "")
    return {key.replace("_orig_mod.", ""): value for key, value in state.items()}


def _serialised(name: str, state: dict[str, Any]) -> bytes:
    """Tied weights are copied, so that `load_state_dict` finds each of their names."""
    tensors = {
        key: value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for key, value in state.items()
        if _is_storable(value)
    }
    if omitted := [key for key in state if key not in tensors]:
        log.warning(f"safetensors cannot hold {listed(omitted)}, so load {name} with strict=False")
    return save(tensors, metadata={"format": "pt"})


def _is_storable(value: Any) -> bool:
    if not isinstance(value, Tensor) or value.layout != torch.strided or value.is_quantized:
        return False
    return value.dtype not in (torch.complex32, torch.complex128)
