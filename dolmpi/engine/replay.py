"""The compiled executor: each operation is a call of a kernel, and one compiled loop makes them."""

import math
from typing import Any

import numpy as np

from dolmpi.engine import operations as ops
from dolmpi.engine.executor import Executor
from dolmpi.engine.jit import compiled
from dolmpi.engine.jit.calls import Call, Op
from dolmpi.engine.jit.frames import Cycle, frame_of, join_calls
from dolmpi.engine.jit.intrinsics import enter
from dolmpi.engine.machine import INDEX, PASS, begin_pass
from dolmpi.engine.norms import dot
from dolmpi.engine.sums import summation

_MULTIPLY, _DIVIDE, _LESS, _LESS_EQUAL, _MAXIMUM, _MINIMUM, _SQRT, _WHERE = range(
    len(ops.ENTRYWISE)
)


class CompiledExecutor(Executor):
    def sum(self, operation: ops.Sum | ops.Send, tile: range, out: Any, *terms: Any) -> list[Op]:
        return [summation(self.machine, operation, tile, out, *terms)]

    def arithmetic(self, operation: ops.Operation, out: Any, *inputs: Any) -> list[Op]:
        if isinstance(operation, ops.Dot):
            return [Call(_dots, out, *inputs)]
        if isinstance(operation, ops.Entrywise):
            code = ops.ENTRYWISE.index(operation.function)
            return [Call(_entrywise, code, out, *(inputs * 3)[:3])]
        segments = ops.segments_of(operation)
        parts = [(each.columns.start, each.columns.stop, each.in_log_space) for each in segments]
        return [Call(_exponentiate, out, inputs[0], np.array(parts, np.int64))]

    def control(self, is_loop: bool, count: Any, body: list[Op]) -> Op:
        op: Any
        if all(isinstance(each, Call) for each in body):
            frames = np.array([frame_of(each) for each in body], np.int64)  # type: ignore[arg-type]
            op = Call(_run_body, is_loop, count, frames, self.machine.clock)
        else:
            op = super().control(is_loop, count, join_calls(body))
        op.needs = body
        return op

    def cycle(self, steps: list[list[Op]]) -> Cycle:
        return Cycle(steps)


@compiled
def _run_body(is_loop: bool, count: np.ndarray, frames: np.ndarray, clock: np.ndarray) -> None:
    outer_pass, outer_index, times = clock[PASS], clock[INDEX], int(count[0, 0]) * is_loop
    for row in range(0 if is_loop else len(count)):
        times |= count[row, 0] != 0
    for index in range(times):
        if is_loop:
            begin_pass(clock, outer_pass, index)
        for frame in frames:
            enter(frame)
    clock[PASS], clock[INDEX] = outer_pass, outer_index


@compiled
def _dots(out: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    for row in range(len(out)):
        out[row, 0] = dot(first[row], second[row])


@compiled
def _entrywise(
    code: int, out: np.ndarray, first: np.ndarray, second: np.ndarray, third: np.ndarray
) -> None:
    strides = int(first.shape[1] > 1), int(second.shape[1] > 1), int(third.shape[1] > 1)
    for row in range(len(out)):
        for at in range(out.shape[1]):
            a, b = first[row, at * strides[0]], second[row, at * strides[1]]
            if code == _MULTIPLY:
                out[row, at] = a * b
            elif code == _DIVIDE:
                out[row, at] = a / b
            elif code == _LESS:
                out[row, at] = a < b
            elif code == _LESS_EQUAL:
                out[row, at] = a <= b
            elif code == _MAXIMUM:
                out[row, at] = a if a > b or a != a else b
            elif code == _MINIMUM:
                out[row, at] = a if a < b or a != a else b
            elif code == _SQRT:
                out[row, at] = math.sqrt(a)
            else:
                out[row, at] = b if a != 0 else third[row, at * strides[2]]


@compiled
def _exponentiate(out: np.ndarray, source: np.ndarray, segments: np.ndarray) -> None:
    # Vanishing probabilities become zero, well before denormals would slow every later product.
    floor = math.log(np.finfo(out.dtype).tiny) / 2
    for row in range(len(out)):
        for segment in range(len(segments)):
            for at in range(segments[segment, 0], segments[segment, 1]):
                value = source[row, at]
                if segments[segment, 2]:
                    value = 0.0 if value < floor else math.exp(value)
                out[row, at] = value
