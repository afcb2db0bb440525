"""Tensors of any type, layout and device as bytes, and their checksums."""

import zlib
from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np
import torch


def to_bytes(tensor: torch.Tensor) -> np.ndarray:
    dense = tensor.detach().to_dense().cpu().contiguous()
    return dense.as_strided((dense.numel(),), (1,)).view(torch.uint8).numpy()


def from_bytes(data: np.ndarray, like: torch.Tensor) -> torch.Tensor:
    if not like.numel():
        return like.detach()
    return torch.from_numpy(data.copy()).view(like.dtype).view(like.shape).to(like.device)


def checksum(tensors: Iterable[torch.Tensor]) -> int:
    return reduce(lambda crc, tensor: zlib.crc32(to_bytes(tensor).data, crc), tensors, 0)


def numeric(values: list[Any]) -> list[torch.Tensor]:
    """The tensors among the values, and then numpy's arrays of numbers as tensors too."""
    arrays = [each for each in values if isinstance(each, np.ndarray) and each.dtype.kind in "biuf"]
    tensors = [each for each in values if isinstance(each, torch.Tensor)]
    return tensors + [torch.from_numpy(np.require(each, None, ["C", "W"])) for each in arrays]
