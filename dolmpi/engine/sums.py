"""Weighted sums of rows: the arithmetic of both adapting and combining."""

from typing import Any

import numpy as np

from dolmpi.engine import operations as ops
from dolmpi.engine.jit import compiled, inlined, pointer
from dolmpi.engine.jit.calls import Call
from dolmpi.engine.machine import STEP, Machine
from dolmpi.engine.segments import LONGEST_STRETCH, parts_within

_SEGMENT, _FIRST, _STOP, _FIRST_TERM, _STOP_TERM = range(5)  # of a part
_CACHED_ENTRIES = 1024  # short rows are summed so many entries at a time


def summation(
    machine: Machine,
    operation: ops.Sum | ops.Send,
    tile: range,
    out: np.ndarray,
    *arrays: np.ndarray,
) -> Call:
    """The op that evaluates the sum, given that tile of `out` and of each term's signal."""
    parts: list[tuple[int, ...]] = []
    places: list[tuple[int, int]] = []
    weights: list[tuple[float, float, float]] = []
    zeros = []  # the one term of each segment that has no other
    for segment, part in parts_within(ops.segments_of(operation), tile):
        first_term = len(places)
        for (term, by_segment), array in zip(operation.terms.items(), arrays, strict=True):
            if weight := by_segment[segment]:
                places.append((array.ctypes.data, array.strides[0]))
                weights.append((0, weight, 0) if term.times_step_size else (weight, 0, 0))
        if len(places) == first_term:
            zeros.append(np.zeros(part.stop, out.dtype))
            places.append((zeros[-1].ctypes.data, 0))
            weights.append((1, 0, 0))
        parts.append((segment, part.start, part.stop, first_term, len(places)))
    tables = (
        np.array(parts, np.int64),
        np.array(places, np.int64).T.copy(),
        np.array(weights, float).T.copy(),
    )
    is_once = isinstance(operation, ops.Sum) and operation.first_step_only
    call = Call(_sum_rows, rows_of(out), *tables, machine.clock, machine.step_sizes, is_once)
    call.needs = zeros
    return call


def rows_of(tile: np.ndarray) -> tuple[np.ndarray, int, int]:
    """Its first row, the number of rows, and the bytes from one to the next. A kernel that takes
    these is compiled once for whole buffers and their tiles."""
    return tile[0], len(tile), tile.strides[0]


@compiled
def _sum_rows(
    out: tuple[np.ndarray, int, int],
    parts: np.ndarray,
    places: np.ndarray,
    weights: np.ndarray,
    clock: np.ndarray,
    step_sizes: np.ndarray,
    first_step_only: bool,
) -> None:
    """By term, `places` has its first row's address and the bytes to the next, and `weights` its
    constant part and that per unit of step size. Its last row is room for the kernel."""
    if first_step_only and clock[STEP] > 0:
        return
    like, rows, stride = out
    for part in range(len(parts)):
        size = step_sizes[clock[STEP] % LONGEST_STRETCH, parts[part, _SEGMENT]]
        for term in range(parts[part, _FIRST_TERM], parts[part, _STOP_TERM]):
            weights[2, term] = weights[0, term] + size * weights[1, term]
    at_once = 1 + _CACHED_ENTRIES // len(like)
    for first_row in range(0, rows, at_once):
        for part in range(len(parts)):
            columns, first = (parts[part, _FIRST], parts[part, _STOP]), parts[part, _FIRST_TERM]
            for term in range(first, parts[part, _STOP_TERM], 3):
                (a, b, c), factors = _next_three(term, parts[part, _STOP_TERM], weights[2], like)
                starts = places[0, a], places[0, b], places[0, c]
                strides = places[1, a], places[1, b], places[1, c]
                for row in range(
                    first_row, rows if rows < first_row + at_once else first_row + at_once
                ):
                    sources = (
                        starts[0] + row * strides[0],
                        starts[1] + row * strides[1],
                        starts[2] + row * strides[2],
                    )
                    _add_three(like, row * stride, columns, sources, factors, term == first)


@inlined
def weighted_sum(
    out: tuple[np.ndarray, int, int],
    row: int,
    terms: tuple[int, int],
    sources: np.ndarray,
    weights: np.ndarray,
) -> None:
    """The sum over that range of t of weights[t] times the row at the address sources[t]."""
    for term in range(terms[0], terms[1], 3):
        (a, b, c), factors = _next_three(term, terms[1], weights, out[0])
        three = sources[a], sources[b], sources[c]
        _add_three(out[0], row * out[2], (0, len(out[0])), three, factors, term == terms[0])


@inlined
def _next_three(term: int, stop: int, weights: np.ndarray, like: np.ndarray) -> Any:
    """Their numbers and weights. Past the last term, that stands in with a weight of zero."""
    real, second = like.dtype.type, term + (term + 1 < stop)
    third = second + (term + 2 < stop)
    v, w = weights[second] if second > term else 0.0, weights[third] if third > second else 0.0
    return (term, second, third), (real(weights[term]), real(v), real(w))


@inlined
def _add_three(
    like: np.ndarray,
    offset: int,
    columns: tuple[int, int],
    sources: Any,
    weights: Any,
    is_first: bool,
) -> None:
    """To the row that lies so many bytes after `like`, in one pass over memory.

    Terms are added in order and without fused arithmetic, so the result is the same bits wherever
    the rows lie.
    """
    total, (u, v, w) = pointer(np.int64(like.ctypes.data) + offset, like), weights
    a, b, c = pointer(sources[0], like), pointer(sources[1], like), pointer(sources[2], like)
    if is_first:
        for at in range(np.uint64(columns[0]), np.uint64(columns[1])):
            total[at] = u * a[at] + v * b[at] + w * c[at]
    else:
        for at in range(np.uint64(columns[0]), np.uint64(columns[1])):
            total[at] += u * a[at] + v * b[at] + w * c[at]
