"""Weighted sums of rows: the arithmetic of both adapting and combining."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from dolmpi.engine.jit import compiled, inlined
from dolmpi.engine.jit.calls import Call
from dolmpi.engine.machine import LONGEST_STRETCH, Machine
from dolmpi.engine.vector import Vector


class _Terms(NamedTuple):
    """One player's part of a sum. The last row of each table is room for the kernel."""

    first: int
    stop: int
    places: np.ndarray  # by term: its first row's address, and the bytes to the next
    weights: np.ndarray  # by term: the constant part, and the part per unit of step size


def summation(
    machine: Machine,
    vector: Vector,
    slab: range,
    out: np.ndarray,
    *arrays: np.ndarray,
    first_step_only: bool = False,
) -> Call:
    """The op that evaluates the vector, given that slab of `out` and of each term's signal."""
    split = min(max(machine.problem.size_x - slab.start, 0), len(slab))
    places = np.array([(array.ctypes.data, array.strides[0], 0) for array in arrays])
    factors = np.array(
        [(not term.times_step_size, term.times_step_size, 0) for term in vector.terms]
    )
    players = []
    for weights, span in zip(
        np.array([*vector.terms.values()]).T, ((0, split), (split, len(slab))), strict=True
    ):
        used = (weights != 0) & (span[0] < span[1])
        tables = places[used], (factors * weights[:, None])[used]
        players.append(_Terms(*span, *(np.array(table.T, order="C") for table in tables)))
    return Call(_sum_rows, out, *players, machine.clock, machine.step_sizes, first_step_only)


@compiled
def _sum_rows(
    out: np.ndarray,
    x: _Terms,
    y: _Terms,
    clock: np.ndarray,
    step_sizes: np.ndarray,
    first_step_only: bool,
) -> None:
    if first_step_only and clock[0] > 0:
        return
    _weigh(x.weights, step_sizes[clock[0] % LONGEST_STRETCH, 0])
    _weigh(y.weights, step_sizes[clock[0] % LONGEST_STRETCH, 1])
    for row in range(len(out)):
        _sum_row(out, row, x)
        _sum_row(out, row, y)


@inlined
def _weigh(weights: np.ndarray, step_size: float) -> None:
    for term in range(weights.shape[1]):
        weights[2, term] = weights[0, term] + step_size * weights[1, term]


@inlined
def _sum_row(out: np.ndarray, row: int, terms: _Terms) -> None:
    places = terms.places
    for term in range(places.shape[1]):
        places[2, term] = places[0, term] + row * places[1, term]
    weighted_sum(out, row, terms.first, terms.stop, places[2], terms.weights[2])


@inlined
def weighted_sum(
    out: np.ndarray, row: int, first: int, stop: int, sources: np.ndarray, weights: np.ndarray
) -> None:
    """out[row, first:stop] = sum of weights[t] * term[first:stop], the term at address sources[t].

    Terms are added in order and without fused arithmetic, so the result is the same bits wherever
    the rows lie. Three terms share a pass over memory.
    """
    real, last = out.dtype.type, len(sources) - 1
    total = pointer(np.int64(out.ctypes.data) + row * out.strides[0], out)
    for term in range(0, last + 1, 3):
        second, third = min(term + 1, last), min(term + 2, last)
        a = pointer(sources[term], out)
        b = pointer(sources[second], out)
        c = pointer(sources[third], out)
        u = real(weights[term])
        v = real(weights[second] if second > term else 0.0)
        w = real(weights[third] if third > second else 0.0)
        if term == 0:
            for at in range(np.uint64(first), np.uint64(stop)):
                total[at] = u * a[at] + v * b[at] + w * c[at]
        else:
            for at in range(np.uint64(first), np.uint64(stop)):
                total[at] += u * a[at] + v * b[at] + w * c[at]


@intrinsic
def pointer(_: Any, address: Any, like: Any) -> Any:
    """To numbers of the array's type, at that address."""
    kind = types.CPointer(like.dtype)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(kind))

    return kind(address, like), codegen
