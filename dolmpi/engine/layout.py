"""Giving a tape's signals their buffers, and its entries their order, so that little memory moves.

Neighbouring entries that treat each column by itself form a group. A group finishes one slab of
columns before it starts the next, so what passes between its entries stays in the cache.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from dolmpi.engine.jit.calls import Cycle, Op
from dolmpi.engine.tape import Entry, Tape
from dolmpi.engine.vector import Signal

_CACHE_LINE = 64


def lay_out(tape: Tape, memories: Sequence[Signal]) -> list[Cycle]:
    """Allocate every buffer. For each plan, give the steps' ops until the rings come round."""
    start, combiner = tape.machine.problem.start, tape.machine.combiner
    width = combiner.slab_width
    slabs = [tape.machine.columns("xy")[at : at + width] for at in range(0, start.shape[1], width)]
    groups = [list(group) for _, group in groupby(tape.entries, lambda e: e.columns is None)]
    fleeting, period = _fleeting(groups), combiner.period
    for signal, length in _ring_lengths(tape.entries, memories).items():
        shape = (len(start), width) if signal in fleeting else start.shape
        signal.ring = [aligned_zeros(shape, start.dtype) for _ in range(length)]
        period = math.lcm(period, length)

    def bound(group: list[Entry], step: int) -> Iterator[Op | list[Op]]:
        for slab in slabs if group[0].columns else slabs[:1]:
            for bind, signals, columns in group:
                if columns is None:
                    yield bind(*(signal.at(step) for signal in signals))
                elif part := range(max(columns.start, slab.start), min(columns.stop, slab.stop)):
                    firsts = [part.start - slab.start * (each in fleeting) for each in signals]
                    pairs = zip(signals, firsts, strict=True)
                    yield bind(part, *(each.at(step)[:, at : at + len(part)] for each, at in pairs))

    def ops(step: int) -> list[Op]:
        made = (each for group in groups for each in bound(group, step))
        return [op for each in made for op in (each if isinstance(each, list) else [each])]

    return [Cycle([ops(step) for step in range(period)]) for _ in combiner.plans()]


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """On a cache line, since BLAS libraries round differently at different alignments."""
    size = math.prod(shape) * dtype.itemsize
    room = np.full(size + _CACHE_LINE, 0, np.uint8)  # written, so that no step waits for a page
    return np.ndarray(shape, dtype, room, offset=-room.ctypes.data % _CACHE_LINE)


def _ring_lengths(entries: Sequence[Entry], memories: Sequence[Signal]) -> dict[Signal, int]:
    """A buffer for a signal and for each of its past values; but a new value takes the oldest
    one's place if the step has finished with that."""
    uses: dict[Signal, list[tuple[int, int]]] = defaultdict(list)  # the lag, and the entry
    for at, signals in enumerate([memories, *(entry.signals for entry in entries)]):
        for origin, lag in map(Signal.origin, signals):
            uses[origin].append((lag, at))
    lengths = {}
    for origin, own in uses.items():
        oldest, last_read = max(own)
        is_in_the_way = any(lag == 0 and at <= last_read for lag, at in own)
        lengths[origin] = oldest + is_in_the_way
    return lengths


def _fleeting(groups: Sequence[Sequence[Entry]]) -> set[Signal]:
    """The signals that need only one slab of room: one group writes all that it reads of them."""
    written: dict[Signal, tuple[int, range | None]] = {}
    lasting = set()
    for place, group in enumerate(groups):
        for _, signals, columns in group:
            for signal in signals:
                home, whole = written.setdefault(signal, (place, columns))
                is_within = columns and whole and columns[0] in whole and columns[-1] in whole
                if signal.is_kept or signal.delays or home != place or not is_within:
                    lasting.add(signal)
    return written.keys() - lasting
