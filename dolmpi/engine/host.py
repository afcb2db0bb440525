"""The operations that need numpy arrays, as they call the problem, the network or users' code."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dolmpi.engine import operations as ops
from dolmpi.engine.draws import normal, root_key, subkey, uniform
from dolmpi.engine.jit import compiled
from dolmpi.engine.jit.calls import Call, Op
from dolmpi.engine.machine import FRESH, STEP, Combiner, Machine, Query, pass_key
from dolmpi.engine.segments import StepSizeOf, span
from dolmpi.errors import InputError


def bind(
    operation: ops.Operation, machine: Machine, holds_sleepers: bool, *arrays: Any
) -> list[Op]:
    """`arrays` are the buffers of `operation.signals`."""
    clock = machine.clock
    match operation:
        case ops.Gradient():
            calls = gradients(operation, machine, holds_sleepers, *arrays)
            columns = scaled_columns(operation, machine)
            outs = arrays[: len(operation.outs) * bool(columns)]
            gains = machine.gains, columns.start, columns.stop
            return [*calls, *(Call(_scale_rows, out, *gains) for out in outs)]
        case ops.Adapt():
            sizes = partial(machine.present_step_sizes, *arrays[2:])
            return machine.problem.adapt(arrays[0], arrays[1], sizes)
        case ops.Prox():
            segment = machine.problem.segments[operation.segment]
            assert segment.prox
            step = StepSizeOf(machine.step_sizes, clock, operation.segment, operation.factor)
            return segment.prox.prox(arrays[1], arrays[0], segment.columns, step)
        case ops.Draw():
            first = -1 if operation.outs[0].is_common else machine.first_agent
            key, is_normal = root_key(machine.seed, operation.stream), operation.distribution
            return [Call(_draw, arrays[0], key, first, clock, is_normal == "normal")]
        case ops.Compute():
            parts: Any = [arrays]
            if not all(array.flags.c_contiguous for array in arrays):  # a tile goes row by row
                parts = ([row[None] for row in rows] for rows in zip(*arrays, strict=True))
            return [Call(operation.kernel, *part, clock, *operation.constants) for part in parts]
        case ops.Post() | ops.Collect():
            return [machine.combiner.on_channel(operation, *arrays)]
        case ops.Apply():
            return [partial(_apply, operation.function, *arrays)]
        case ops.Aggregate() | ops.Reduce():
            shared = [array[:, operation.shared.start : operation.shared.stop] for array in arrays]
            if isinstance(operation, ops.Reduce):
                return [partial(_reduce, machine.combiner, operation.how, *shared)]
            return [partial(_aggregate, machine.combiner, operation.function, *shared)]
    assert isinstance(operation, ops.Hold)
    return [machine.combiner.hold_sleepers(*arrays)]


def gradients(
    operation: ops.Gradient, machine: Machine, holds_sleepers: bool, *arrays: Any
) -> list[Op]:
    """The ops that call the problem and bill the calls. Only the condition must be on the host."""
    count, active = len(operation.outs), np.ones(len(machine.gains), bool)
    wants = "x" in operation.players, "y" in operation.players
    key = root_key(machine.seed, operation.stream)
    details = *wants, operation.constant, FRESH, key, machine.first_agent, machine.clock, active
    queries = [Query(arrays[count + at], arrays[at], *details) for at in range(count)]
    return [
        *([Call(_activate, active, arrays[-1])] if operation.condition else []),
        *machine.problem.gradients(queries),
        *machine.combiner.count_gradients(operation.calls, active, holds_sleepers),
    ]


def scaled_columns(operation: ops.Gradient, machine: Machine) -> range:
    """Those that the agents' gains apply to."""
    wanted = (each for each in machine.problem.segments if each.player in operation.players)
    return span(each for each in wanted if not each.private and (machine.gains != 1).any())


def _apply(function: Callable[..., Any], out: np.ndarray, *arrays: np.ndarray) -> None:
    result = function(*(array.copy() for array in arrays))  # it may work in place
    if np.shape(result) not in (out.shape, (len(out), 1)):
        raise InputError(
            f"the function given to apply must return a row for each agent, here "
            f"{out.shape}, not {np.shape(result)}; reduce with axis=1, keepdims=True"
        )
    np.copyto(out, result)


def _aggregate(
    combiner: Combiner,
    function: Callable[..., Any],
    out: np.ndarray,
    own: np.ndarray,
    by_link: np.ndarray,
) -> None:
    for row in range(len(out)):
        links, weights = combiner.heard(row)
        result = function(own[row].copy(), by_link[links], weights)
        if np.shape(result) != out[row].shape:
            raise InputError(
                f"the function given to aggregate must return one row, of shape {out[row].shape}, "
                f"not {np.shape(result)}; reduce the messages with axis=0"
            )
        out[row] = result


def _reduce(combiner: Combiner, how: str, out: np.ndarray, rows: np.ndarray) -> None:
    out[:] = combiner.reduce(rows, how)


@compiled
def _activate(active: np.ndarray, condition: np.ndarray) -> None:
    for row in range(len(active)):
        active[row] = condition[row, 0] != 0


@compiled
def _scale_rows(rows: np.ndarray, gains: np.ndarray, first: int, stop: int) -> None:
    for row in range(len(rows)):
        gain = rows.dtype.type(gains[row])
        for at in range(np.uint64(first), np.uint64(stop)):
            rows[row, at] *= gain


@compiled
def _draw(
    out: np.ndarray, key: np.uint64, first_agent: int, clock: np.ndarray, is_normal: bool
) -> None:
    """With no first agent, all rows are alike."""
    for row in range(len(out)):
        agent = 0 if first_agent < 0 else first_agent + row
        own = subkey(subkey(pass_key(key, clock), agent), clock[STEP])
        for at in range(out.shape[1]):
            out[row, at] = normal(own, at) if is_normal else uniform(own, at)
