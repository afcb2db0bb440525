"""Weighted sums of rows: the arithmetic of both adapting and combining."""

import numpy as np

from dolmpi.engine import operations as ops
from dolmpi.engine.jit import compiled, inlined, pointer
from dolmpi.engine.jit.calls import Call
from dolmpi.engine.machine import STEP, Machine
from dolmpi.engine.segments import LONGEST_STRETCH, parts_within

_SEGMENT, _FIRST, _STOP, _FIRST_TERM, _STOP_TERM = range(5)  # of a part


def summation(
    machine: Machine,
    operation: ops.Sum | ops.Send,
    tile: range,
    out: np.ndarray,
    *arrays: np.ndarray,
) -> Call:
    """The op that evaluates the sum, given that tile of `out` and of each term's signal."""
    parts: list[tuple[int, ...]] = []
    places: list[tuple[int, int, int]] = []
    weights: list[tuple[float, float, float]] = []
    for segment, part in parts_within(ops.segments_of(operation), tile):
        first_term = len(places)
        for (term, by_segment), array in zip(operation.terms.items(), arrays, strict=True):
            if weight := by_segment[segment]:
                places.append((array.ctypes.data, array.strides[0], 0))
                weights.append((0, weight, 0) if term.times_step_size else (weight, 0, 0))
        parts.append((segment, part.start, part.stop, first_term, len(places)))
    tables = (
        np.array(parts, np.int64),
        np.array(places, np.int64).reshape(-1, 3).T.copy(),
        np.array(weights, float).reshape(-1, 3).T.copy(),
    )
    is_once = isinstance(operation, ops.Sum) and operation.first_step_only
    return Call(_sum_rows, rows_of(out), *tables, machine.clock, machine.step_sizes, is_once)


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
    constant part and that per unit of step size. The last row of each is room for the kernel."""
    if first_step_only and clock[STEP] > 0:
        return
    for part in range(len(parts)):
        size = step_sizes[clock[STEP] % LONGEST_STRETCH, parts[part, _SEGMENT]]
        for term in range(parts[part, _FIRST_TERM], parts[part, _STOP_TERM]):
            weights[2, term] = weights[0, term] + size * weights[1, term]
    sources, factors = places[2], weights[2]
    for row in range(out[1]):
        for term in range(len(sources)):
            sources[term] = places[0, term] + row * places[1, term]
        for part in range(len(parts)):
            columns = parts[part, _FIRST], parts[part, _STOP]
            terms = parts[part, _FIRST_TERM], parts[part, _STOP_TERM]
            weighted_sum(out, row, columns, terms, sources, factors)


@inlined
def weighted_sum(
    out: tuple[np.ndarray, int, int],
    row: int,
    columns: tuple[int, int],
    terms: tuple[int, int],
    sources: np.ndarray,
    weights: np.ndarray,
) -> None:
    """In that range of a row's columns, the sum over that range of t of weights[t] times the row
    at the address sources[t].

    Terms are added in order and without fused arithmetic, so the result is the same bits wherever
    the rows lie. Three terms share a pass over memory.
    """
    like, last = out[0], terms[1] - 1
    real, first, stop = like.dtype.type, np.uint64(columns[0]), np.uint64(columns[1])
    total = pointer(np.int64(like.ctypes.data) + row * out[2], like)
    if last < terms[0]:
        for at in range(first, stop):
            total[at] = 0
    for term in range(terms[0], terms[1], 3):
        second, third = term + (term < last), term + (term < last) + (term + 1 < last)
        a = pointer(sources[term], like)
        b = pointer(sources[second], like)
        c = pointer(sources[third], like)
        u = real(weights[term])
        v = real(weights[second] if second > term else 0.0)
        w = real(weights[third] if third > second else 0.0)
        if term == terms[0]:
            for at in range(first, stop):
                total[at] = u * a[at] + v * b[at] + w * c[at]
        else:
            for at in range(first, stop):
                total[at] += u * a[at] + v * b[at] + w * c[at]
