"""The list of what one step does, in terms of signals, and the arithmetic that goes on it."""

import math
from collections.abc import Callable

import numpy as np

from dolmpi.compiled import compiled
from dolmpi.engine.calls import Call, Op
from dolmpi.engine.machine import LONGEST_STRETCH, Machine
from dolmpi.engine.sums import weighted_sum
from dolmpi.engine.vector import Signal, Term, Vector


class Tape:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self._entries: list[tuple[Callable[..., Op | list[Op]], tuple[Signal, ...]]] = []
        self._evaluated: dict[tuple[object, ...], Signal] = {}
        self._points: dict[Signal, Signal] = {}

    def add(self, bind: Callable[..., Op | list[Op]], *signals: Signal) -> None:
        """Append the ops that `bind` makes from the signals' buffers."""
        self._entries.append((bind, signals))

    def signal(self, vector: Vector) -> Signal:
        """A signal that holds the vector, evaluating it if none does yet."""
        terms = tuple(vector.terms.items())
        if len(terms) == 1 and terms[0][1] == (1, 1) and not terms[0][0].times_step_size:
            return terms[0][0].signal
        if terms not in self._evaluated:
            self._evaluated[terms] = self.evaluate(vector, Signal())
        return self._evaluated[terms]

    def evaluate(
        self, vector: Vector, out: Signal, first_step_only: bool = False, slab: range | None = None
    ) -> Signal:
        """Write the vector into `out`, or only a slab of its columns into the first of `out`."""
        slab = slab or self.machine.columns("xy")
        for side, player in enumerate("xy"):
            weights = {term: pair[side] for term, pair in vector.terms.items() if pair[side]}
            own = self.machine.columns(player)
            columns = range(max(own.start, slab.start), min(own.stop, slab.stop))
            if weights and columns:
                bind = self._sum(weights, side, columns, slab.start, first_step_only)
                self.add(bind, out, *(term.signal for term in weights))
        return out

    def points(self, iterates: Signal) -> Signal:
        """The iterates as the problem sees them: out of log space where they are in it."""
        in_logs = [bool(rule and rule.in_log_space) for rule in self.machine.constraints]
        if not any(in_logs):
            return iterates
        if iterates not in self._points:
            players = "x" * in_logs[0] + "y" * in_logs[1]
            columns, out = self.machine.columns(players), Signal()
            self.add(
                lambda *arrays: Call(_exp, *arrays, columns.start, columns.stop), iterates, out
            )
            self._points[iterates] = out
        return self._points[iterates]

    def bind(self, memories: list[Signal]) -> list[list[Op]]:
        """Allocate every buffer, and give the ops of each step until the rings come round."""
        shape, dtype = self.machine.problem.start.shape, self.machine.problem.start.dtype
        period = 1
        for signal in [*memories, *(each for _, signals in self._entries for each in signals)]:
            origin, lag = signal.origin()
            origin.ring += [_aligned_zeros(shape, dtype) for _ in range(len(origin.ring), lag + 1)]
            period = math.lcm(period, len(origin.ring))
        return [self._ops(step) for step in range(period)]

    def _ops(self, step: int) -> list[Op]:
        ops: list[Op] = []
        for bind, signals in self._entries:
            made = bind(*(signal.at(step) for signal in signals))
            ops += made if isinstance(made, list) else [made]
        return ops

    def _sum(
        self,
        weights: dict[Term, float],
        side: int,
        columns: range,
        shift: int,
        first_step_only: bool,
    ) -> Callable[..., Op]:
        table = np.zeros((3, len(weights)))
        for at, (term, weight) in enumerate(weights.items()):
            table[int(term.times_step_size), at] = weight
        clock, sizes = self.machine.clock, self.machine.step_sizes

        def bind(out: np.ndarray, *arrays: np.ndarray) -> Op:
            sources = np.array([array.ctypes.data + shift * out.itemsize for array in arrays])
            span = columns.start - shift, columns.stop - shift, arrays[0].strides[0]
            return Call(_sum_rows, out, *span, sources, table, clock, sizes, side, first_step_only)

        return bind


def _aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """On a cache line, since BLAS libraries round differently at different alignments."""
    size = math.prod(shape) * dtype.itemsize
    room = np.full(size + 64, 0, np.uint8)  # written, so that no step waits for a new page
    return np.ndarray(shape, dtype, room, offset=-room.ctypes.data % 64)


@compiled
def _sum_rows(
    out: np.ndarray,
    first: int,
    stop: int,
    row_bytes: int,
    sources: np.ndarray,
    table: np.ndarray,
    clock: np.ndarray,
    step_sizes: np.ndarray,
    side: int,
    first_step_only: bool,
) -> None:
    """The table's rows: constant weights, weights per unit of step size, and room for their sum."""
    if first_step_only and clock[0] > 0:
        return
    step_size = step_sizes[clock[0] % LONGEST_STRETCH, side]
    weights = table[2]
    for term in range(len(sources)):
        weights[term] = table[0, term] + step_size * table[1, term]
    for row in range(len(out)):
        weighted_sum(out[row], first, stop, sources, row * row_bytes, weights)


@compiled
def _exp(source: np.ndarray, out: np.ndarray, first: int, stop: int) -> None:
    # Vanishing probabilities become zero, well before denormals would slow every later product.
    floor = math.log(np.finfo(out.dtype).tiny) / 2
    for row in range(len(out)):
        for at in range(out.shape[1]):
            value = source[row, at]
            if first <= at < stop:
                value = 0.0 if value < floor else math.exp(value)
            out[row, at] = value
