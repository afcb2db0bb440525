"""Tensors of any type, layout and device as bytes, and batches as trees of tensors."""

import zlib
from collections.abc import Iterable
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


def checksum(tensors: Iterable[torch.Tensor], start: int = 0) -> int:
    for tensor in tensors:
        start = zlib.crc32(to_bytes(tensor).data, start)
    return start


def tensors_in(batch: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(batch) if isinstance(leaf, torch.Tensor)]


def copy_to(device: torch.device, batch: Any) -> Any:
    """A copy, so that a loss that changes its batch in place cannot affect the next call."""
    if isinstance(batch, torch.Tensor | PackedSequence):
        return batch.to(device, copy=True)  # type: ignore[arg-type]
    if type(batch) in (list, tuple):  # the usual batch; the general way is slower
        return type(batch)(copy_to(device, part) for part in batch)
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device, copy=True), batch)
