"""The plain executor: array code, for numpy and for torch. It is what a debugger sees."""

import math
from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from dolmpi.engine import operations as ops
from dolmpi.engine.executor import Executor
from dolmpi.engine.jit.calls import Op
from dolmpi.engine.machine import STEP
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

    def cycle(self, steps: list[list[Op]]) -> "Steps":
        return Steps(steps)


class Steps:
    """The ops of each step, until the buffers come round."""

    def __init__(self, steps: list[list[Op]]) -> None:
        self._steps = steps

    def run(self, first: int, stop: int) -> None:
        for step in range(first, stop):
            for op in self._steps[step % len(self._steps)]:
                op()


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
