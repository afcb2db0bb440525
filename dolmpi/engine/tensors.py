"""The plain executor on torch's tensors, which stay on the problem's device."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dolmpi.engine import host
from dolmpi.engine import operations as ops
from dolmpi.engine.executor import Executor, Observer
from dolmpi.engine.jit.calls import Op
from dolmpi.engine.machine import Machine
from dolmpi.engine.plain import PlainExecutor, Steps
from dolmpi.engine.recording import Recording
from dolmpi.engine.segments import StepSizeOf


class TorchExecutor(PlainExecutor):
    """What has no form for tensors, such as a user's numpy function, works on host copies."""

    library = torch

    def __init__(self, recording: Recording, machine: Machine, observer: Observer | None) -> None:
        self._device = machine.problem.device or torch.device("cpu")
        self._dtype = getattr(torch, machine.problem.start.dtype.name)
        self._views: dict[Tensor, np.ndarray] = {}  # those given out since the last step
        super().__init__(recording, machine, observer)

    def zeros(self, shape: tuple[int, int]) -> Tensor:
        return torch.zeros(shape, dtype=self._dtype, device=self._device)

    def view(self, array: Tensor) -> np.ndarray:
        if array not in self._views:
            self._views[array] = array.to("cpu", copy=True).numpy()
        return self._views[array]

    def fill(self, array: Tensor, values: Any) -> None:
        array.copy_(torch.from_numpy(np.array(values)))

    def flush(self) -> None:
        while self._views:
            self.fill(*self._views.popitem())

    def gradient(self, operation: ops.Gradient, *arrays: Any) -> list[Op]:
        machine, count = self.machine, 2 * len(operation.outs)
        if machine.problem.device is None:
            return super().gradient(operation, *arrays)
        bind = partial(host.gradients, operation, machine, self.recording.holds_sleepers)
        calls = self._on_host(partial(bind, *arrays[:count]), [], *arrays[count:])
        gains = torch.tensor(machine.gains[:, None], dtype=self._dtype, device=self._device)
        columns = host.scaled_columns(operation, machine)
        parts = (out[:, columns.start : columns.stop] for out in arrays[: count // 2] if columns)
        return [*calls, *(partial(part.mul_, gains) for part in parts)]

    def call(self, operation: ops.Operation, arrays: Sequence[Any]) -> list[Op]:
        machine, bind = self.machine, super().call
        match operation:
            case ops.Adapt():
                return bind(operation, arrays)
            case ops.Compute() if operation.on_tensors:
                return [partial(operation.on_tensors, *arrays, machine.clock, *operation.constants)]
            case ops.Prox():
                return self._prox(operation, *arrays)
            case ops.Hold():
                return self._hold(operation, *arrays)
        count = len(operation.outs)
        return self._on_host(lambda *own: bind(operation, own), arrays[:count], *arrays[count:])

    def observe(self, observer: Observer, points: Tensor) -> list[Op]:
        def look() -> None:
            if observer.is_looking():
                for op in observer.observe(points.cpu().numpy()):
                    op()

        return [look]

    def cycle(self, steps: list[list[Op]]) -> Steps:
        return Steps([[self.flush, *step] for step in steps])

    def _prox(self, operation: ops.Prox, out: Tensor, source: Tensor) -> list[Op]:
        machine = self.machine
        segment = machine.problem.segments[operation.segment]
        rule, out, source = segment.prox, out[:, segment.part], source[:, segment.part]
        step = StepSizeOf(machine.step_sizes, machine.clock, operation.segment, operation.factor)
        assert rule
        if mapped := rule.on_tensors(source, step):
            return [lambda: out.copy_(mapped(source))]
        columns = range(len(segment.columns))
        return self._on_host(lambda new, old: rule.prox(old, new, columns, step), [out], source)

    def _hold(self, operation: ops.Hold, new: Tensor, old: Tensor) -> list[Op]:
        """The host finds the sleepers, by holding a flag for each agent."""
        asleep, ones = np.zeros((len(new), 1)), np.ones((len(new), 1))

        def hold() -> None:
            for row in np.flatnonzero(asleep).tolist():
                new[row] = old[row]

        return [partial(asleep.fill, 0), *super().call(operation, [asleep, ones]), hold]

    def _on_host(
        self, bind: Callable[..., list[Op]], outs: Sequence[Tensor], *inputs: Tensor
    ) -> list[Op]:
        """The ops of `bind(*outs, *inputs)`, which takes numpy arrays."""
        tensors = [*outs, *inputs]
        copies = [Executor.zeros(self, tuple(tensor.shape)) for tensor in tensors]  # type: ignore[arg-type]
        pairs = list(zip(map(torch.from_numpy, copies), tensors, strict=True))
        downloads = [partial(copy.copy_, tensor) for copy, tensor in pairs]
        uploads = [partial(tensor.copy_, copy) for copy, tensor in pairs[: len(outs)]]
        return [*downloads, *bind(*copies), *uploads]
