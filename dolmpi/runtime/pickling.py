"""Sending a caller's objects to new ranks through a file, and trained weights back."""

import io
import mmap
import pickle
import sys
from pathlib import Path
from typing import Any

import cloudpickle

_ALIGNMENT = 64


class _Pickler(cloudpickle.Pickler):
    """Functions and classes of a script or a notebook go by value, with what they refer to."""

    def __init__(self, file: io.BytesIO, buffers: list[pickle.PickleBuffer]) -> None:
        super().__init__(file, protocol=5, buffer_callback=buffers.append)
        self.trainable: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        if torch := sys.modules.get("torch"):
            is_parameter = isinstance(value, torch.Tensor) and value.requires_grad
            if is_parameter or isinstance(value, torch.nn.Module):
                self.trainable.append(value)
        return super().reducer_override(value)


def save(value: Any, path: Path) -> list[Any]:
    """Gives the PyTorch modules and parameters among it, which a run changes in place."""
    buffers: list[pickle.PickleBuffer] = []
    pickler = _Pickler(body := io.BytesIO(), buffers)
    pickler.dump(value)
    pickler.dump(trainable := list(pickler.trainable))
    with path.open("wb") as file:
        parts = [body.getbuffer(), *(buffer.raw() for buffer in buffers)]
        pickle.dump((sys.path, [part.nbytes for part in parts]), file)
        for part in parts:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            file.write(part)
    return trainable


def load(path: Path) -> tuple[Any, list[Any]]:
    """What `save` took and gave. Arrays stay in the file, so a machine's ranks share one copy."""
    with path.open("rb") as file:
        sys.path[:], sizes = pickle.load(file)
        whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        parts, end = [], file.tell()
    for size in sizes:
        end += -end % _ALIGNMENT + size
        parts.append(whole[end - size : end])
    unpickler = pickle.Unpickler(io.BytesIO(parts[0]), buffers=parts[1:])
    return unpickler.load(), unpickler.load()


def tensors_of(trainable: list[Any]) -> list[Any]:
    """The parameters, and the modules' buffers, in an order that is the same in every process."""
    owned = (own.buffers(recurse=False) if hasattr(own, "buffers") else [own] for own in trainable)
    return [tensor.detach() for tensors in owned for tensor in tensors]
