"""How much room each signal needs, so that little memory moves.

Neighbouring operations that treat each column by itself form a group. A group finishes one tile of
columns before it starts the next, so what passes between its operations stays in the cache.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np

from dolmpi.engine.operations import Branch, Operation, flattened
from dolmpi.engine.signal import Signal

_CACHE_LINE = 64


def groups(operations: Sequence[Operation]) -> list[list[Operation]]:
    alike = groupby(operations, lambda each: each.columns and each.signals[0].width)
    return [list(group) for _, group in alike]


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """On a cache line, since BLAS libraries round differently at different alignments."""
    size = math.prod(shape) * dtype.itemsize
    room = np.full(size + _CACHE_LINE, 0, np.uint8)  # written, so that no step waits for a page
    return np.ndarray(shape, dtype, room, offset=-room.ctypes.data % _CACHE_LINE)


def ring_lengths(
    operations: Sequence[Operation], memories: Iterable[Signal], observed: Signal
) -> dict[Signal, int]:
    """A buffer for a signal and for each of its past values; but a new value takes the oldest
    one's place if the step has finished with that."""
    uses: dict[Signal, list[tuple[int, int]]] = defaultdict(list)  # the lag, and the operation
    in_order = [memories, *(each.signals for each in flattened(operations)), [observed]]
    for at, signals in enumerate(in_order):
        for origin, lag in map(Signal.origin, signals):
            uses[origin].append((lag, at))
    lengths = {}
    for origin, own in uses.items():
        oldest, last_read = max(own)
        is_in_the_way = any(lag == 0 and at <= last_read for lag, at in own)
        lengths[origin] = oldest + is_in_the_way
    return lengths


def temporaries(operations: Sequence[Operation]) -> set[Signal]:
    """The signals that need only one tile of room: one group writes all that it reads of them."""
    written: dict[Signal, tuple[int, range | None]] = {}
    lasting = set()
    for place, group in enumerate(_all_groups(operations)):
        for operation in group:
            for signal in operation.signals:
                columns = operation.columns
                home, whole = written.setdefault(signal, (place, columns))
                is_within = columns and whole and columns[0] in whole and columns[-1] in whole
                if signal.is_kept or signal.delays or home != place or not is_within:
                    lasting.add(signal)
    outputs = {signal for operation in flattened(operations) for signal in operation.outs}
    return outputs - lasting


def _all_groups(operations: Sequence[Operation]) -> Iterator[list[Operation]]:
    for group in groups(operations):
        yield group
        for operation in group:
            if isinstance(operation, Branch):
                yield from _all_groups(operation.body)
