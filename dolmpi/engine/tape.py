"""The list of what one step does, in terms of signals."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from dolmpi.engine.jit import compiled
from dolmpi.engine.jit.calls import Call, Op
from dolmpi.engine.machine import Machine
from dolmpi.engine.sums import summation
from dolmpi.engine.vector import Signal, Vector


class Entry(NamedTuple):
    """`bind(*buffers)` makes the ops, from the signals' buffers.

    Ops that treat each column by itself name their `columns`. They can then run on a slab of these
    at a time, and `bind(slab, *buffers)` sees that slab alone.

    `bind` must not refer to the tape: a cycle would keep a finished run's buffers in memory.
    """

    bind: Callable[..., Op | list[Op]]
    signals: tuple[Signal, ...]
    columns: range | None


class Tape:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.entries: list[Entry] = []
        self._evaluated: dict[tuple[object, ...], Signal] = {}
        self._points: dict[Signal, Signal] = {}

    def add(
        self, bind: Callable[..., Op | list[Op]], *signals: Signal, columns: range | None = None
    ) -> None:
        self.entries.append(Entry(bind, signals, columns))

    def signal(self, vector: Vector) -> Signal:
        """A signal that holds the vector, evaluating it if none does yet."""
        terms = tuple(vector.terms.items())
        if len(terms) == 1 and terms[0][1] == (1, 1) and not terms[0][0].times_step_size:
            return terms[0][0].signal
        if terms not in self._evaluated:
            self._evaluated[terms] = self.evaluate(vector, Signal())
        return self._evaluated[terms]

    def evaluate(self, vector: Vector, out: Signal, first_step_only: bool = False) -> Signal:
        if vector.terms:
            bind = partial(summation, self.machine, vector, first_step_only=first_step_only)
            self.add(bind, out, *vector.signals, columns=self.machine.columns(vector.players))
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
