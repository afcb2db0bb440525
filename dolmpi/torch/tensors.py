"""Tensors of any type, layout and device as bytes, and batches as trees of tensors."""

import zlib
from collections.abc import Iterable
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import PackedSequence
from torch.utils._pytree import tree_leaves, tree_map_only


def to_bytes(tensor: torch.Tensor) -> np.ndarray:
    dense = tensor.detach().to_dense().cpu().contiguous()
    return dense.as_strided((dense.numel(),), (1,)).view(torch.uint8).numpy()


def from_bytes(data: np.ndarray, like: torch.Tensor) -> torch.Tensor:
    if not like.numel():
        return like.detach()
    return torch.from_numpy(data.copy()).view(like.dtype).view(like.shape).to(like.device)


def checksum(tensors: Iterable[torch.Tensor]) -> int:
    return reduce(lambda crc, tensor: zlib.crc32(to_bytes(tensor).data, crc), tensors, 0)


def tensors_in(batch: Any) -> list[torch.Tensor]:
    """With numpy's numbers as tensors too."""
    leaves = tree_leaves(batch)
    arrays = [each for each in leaves if isinstance(each, np.ndarray) and each.dtype.kind in "biuf"]
    tensors = [each for each in leaves if isinstance(each, torch.Tensor)]
    return tensors + [torch.from_numpy(np.require(each, None, ["C", "W"])) for each in arrays]


def copy_to(device: torch.device, batch: Any) -> Any:
    """A copy, so that a loss that changes its batch in place cannot affect the next call."""
    if isinstance(batch, torch.Tensor):
        return batch.to(device, copy=True)
    if isinstance(batch, np.ndarray):
        return batch.copy()
    if isinstance(batch, PackedSequence):  # its sizes must stay on the CPU
        return batch._replace(data=batch.data.clone()).to(device)  # type: ignore[arg-type]
    if type(batch) in (list, tuple):  # the usual batch; the general way is slower
        return type(batch)(copy_to(device, part) for part in batch)
    kinds = torch.Tensor, np.ndarray, PackedSequence
    move = partial(copy_to, device)
    return tree_map_only(kinds, move, batch, is_leaf=lambda part: isinstance(part, kinds))
