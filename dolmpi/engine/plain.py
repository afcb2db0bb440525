"""The plain executor: array code, for numpy and for torch. It is what a debugger sees."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from dolmpi.engine import host
from dolmpi.engine import operations as ops
from dolmpi.engine.executor import Executor, Observer
from dolmpi.engine.jit.calls import Op
from dolmpi.engine.machine import STEP, Machine
from dolmpi.engine.recording import Recording
from dolmpi.engine.segments import LONGEST_STRETCH, Segments, parts_within


class PlainExecutor(Executor):
    """On numpy arrays."""

    library: ModuleType = np

    def sum(self, operation: ops.Sum | ops.Send, tile: range, out: Any, *terms: Any) -> list[Op]:
        return [
            partial(_sum, operation, self.machine.step_sizes, self.machine.clock, tile, out, terms)
        ]

    def arithmetic(self, operation: ops.Operation, out: Any, *inputs: Any) -> list[Op]:
        return [partial(_arithmetic, self.library, operation, out, *inputs)]

    def cycle(self, steps: list[list[Op]]) -> "_Cycle":
        return _Cycle(steps)


class TorchExecutor(PlainExecutor):
    """On tensors of the problem's device. What needs numpy works on copies."""

    def __init__(self, recording: Recording, machine: Machine, observe: Observer) -> None:
        import torch

        self.library, self._device = torch, machine.problem.device or torch.device("cpu")
        self._dtype = getattr(torch, machine.problem.start.dtype.name)
        self._views: dict[Any, np.ndarray] = {}  # those given out since the last step, by tensor
        super().__init__(recording, machine, observe)

    def zeros(self, shape: tuple[int, int]) -> Any:
        return self.library.zeros(shape, dtype=self._dtype, device=self._device)

    def view(self, array: Any) -> np.ndarray:
        if array not in self._views:
            self._views[array] = array.to("cpu", copy=True).numpy()
        return self._views[array]

    def flush(self) -> None:
        _upload(self.library, self._views)

    def on_host(self, bind: Callable[..., list[Op]], outs: Sequence[Any], *inputs: Any) -> list[Op]:
        tensors = [*outs, *inputs]
        copies = [Executor.zeros(self, tuple(tensor.shape)) for tensor in tensors]
        pairs = list(zip(map(self.library.from_numpy, copies), tensors, strict=True))
        downloads = [partial(copy.copy_, tensor) for copy, tensor in pairs]
        uploads = [partial(tensor.copy_, copy) for copy, tensor in pairs[: len(outs)]]
        return [*downloads, *bind(*copies), *uploads]

    def send(self, operation: ops.Send, tile: range, message: np.ndarray, *terms: Any) -> list[Op]:
        total = self.zeros((len(message), len(tile)))
        download = partial(self.library.from_numpy(message).copy_, total)
        return [*self.sum(operation, tile, total, *terms), download]

    def gradient(self, operation: ops.Gradient, *arrays: Any) -> list[Op]:
        machine, count = self.machine, 2 * len(operation.outs)
        if machine.problem.device is None:
            return super().gradient(operation, *arrays)
        bind = partial(host.gradients, operation, machine, self.recording.holds_sleepers)
        calls = self.on_host(partial(bind, *arrays[:count]), [], *arrays[count:])
        gains = self.library.tensor(machine.gains[:, None], dtype=self._dtype, device=self._device)
        columns = host.scaled_columns(operation, machine)
        parts = (out[:, columns.start : columns.stop] for out in arrays[: count // 2])
        return [*calls, *(partial(part.mul_, gains) for part in parts)]

    def _by_host(self, operation: ops.Operation, arrays: Sequence[Any]) -> list[Op]:
        if isinstance(operation, ops.Adapt):
            return host.bind(operation, self.machine, False, *arrays)
        return super()._by_host(operation, arrays)

    def cycle(self, steps: list[list[Op]]) -> "_Cycle":
        upload = partial(_upload, self.library, self._views)
        return _Cycle([[upload, *step] for step in steps])


class _Cycle:
    def __init__(self, steps: list[list[Op]]) -> None:
        self._steps = steps

    def run(self, first: int, stop: int) -> None:
        for step in range(first, stop):
            for op in self._steps[step % len(self._steps)]:
                op()


def _upload(torch: ModuleType, views: dict[Any, np.ndarray]) -> None:
    while views:
        tensor, array = views.popitem()
        tensor.copy_(torch.from_numpy(array))


@np.errstate(all="ignore")
def _sum(
    operation: ops.Sum | ops.Send,
    step_sizes: np.ndarray,
    clock: np.ndarray,
    tile: range,
    out: Any,
    arrays: Sequence[Any],
) -> None:
    if isinstance(operation, ops.Sum) and operation.first_step_only and clock[STEP]:
        return
    sizes = step_sizes[clock[STEP] % LONGEST_STRETCH].tolist()
    for segment, part in parts_within(ops.segments_of(operation), tile):
        total = out[:, part]
        total[...] = 0
        for (term, weights), array in zip(operation.terms.items(), arrays, strict=True):
            if weight := weights[segment]:
                total += (weight * sizes[segment] if term.times_step_size else weight) * array[
                    :, part
                ]


@np.errstate(all="ignore")
def _arithmetic(library: Any, operation: ops.Operation, out: Any, *inputs: Any) -> None:
    match operation:
        case ops.Dot():
            out[:, 0] = (inputs[0] * inputs[1]).sum(1)
        case ops.Entrywise(function="where"):
            out[...] = library.where(inputs[0] != 0, *inputs[1:])
        case ops.Entrywise():
            out[...] = getattr(library, operation.function)(*inputs)
        case _:
            _exponentiate(library, ops.segments_of(operation), out, *inputs)


def _exponentiate(library: Any, segments: Segments, out: Any, iterates: Any) -> None:
    floor = math.log(library.finfo(out.dtype).tiny) / 2
    for segment in segments:
        part = iterates[:, segment.part]
        out[:, segment.part] = library.exp(part) * ~(part < floor) if segment.in_log_space else part
