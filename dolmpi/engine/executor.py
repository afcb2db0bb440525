"""What both executors share: giving a recorded step its buffers, and its operations their order."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from dolmpi.engine import host, layout
from dolmpi.engine import operations as ops
from dolmpi.engine.jit import compiled
from dolmpi.engine.jit.calls import Call, Op
from dolmpi.engine.machine import INDEX, PASS, STEP, Machine, Transfer, begin_pass
from dolmpi.engine.recording import Recording
from dolmpi.engine.signal import Signal
from dolmpi.memory import require_memory


class Observer(Protocol):
    def observe(self, points: np.ndarray) -> list[Op]:
        """The ops that see the agents' points after each step."""

    def is_looking(self) -> bool:
        """Whether they need those of the step that has just finished."""


class Runnable(Protocol):
    def run(self, first: int, stop: int) -> None: ...


class Executor:
    """Subclasses do the arithmetic. Operations that need numpy arrays are in `host`."""

    def __init__(self, recording: Recording, machine: Machine, observer: Observer | None) -> None:
        self.recording, self.machine = recording, machine
        self._temporaries = layout.temporaries(recording.operations)
        period = math.lcm(machine.combiner.period, *self._allocate())
        self.plans = [  # each has the steps' ops until the rings come round
            self.cycle([self._step(step, observer) for step in range(period)])
            for _ in machine.combiner.plans()
        ]

    def zeros(self, shape: tuple[int, int]) -> Any:
        return layout.aligned_zeros(shape, self.machine.problem.start.dtype)

    def view(self, array: Any) -> np.ndarray:
        """The buffer as a numpy array. What is written to it counts from the next step."""
        return array

    def fill(self, array: Any, values: Any) -> None:
        array[:] = values

    def flush(self) -> None:
        """Make what was written to views count now. They are then out of date."""

    def sum(self, operation: ops.Sum | ops.Send, tile: range, out: Any, *terms: Any) -> list[Op]:
        raise NotImplementedError

    def arithmetic(self, operation: ops.Operation, out: Any, *inputs: Any) -> list[Op]:
        """For `Entrywise`, `Dot` and `Exponentiate`."""
        raise NotImplementedError

    def gradient(self, operation: ops.Gradient, *arrays: Any) -> list[Op]:
        """With the buffers of `operation.signals`."""
        return self.call(operation, arrays)

    def call(self, operation: ops.Operation, arrays: Sequence[Any]) -> list[Op]:
        """For those that call the problem, the network or users' code."""
        return host.bind(operation, self.machine, self.recording.holds_sleepers, *arrays)

    def observe(self, observer: Observer, points: Any) -> list[Op]:
        return observer.observe(points)

    def control(self, is_loop: bool, count: Any, body: list[Op]) -> Op:
        clock = self.machine.clock

        def branch() -> None:
            if count.any():
                for op in body:
                    op()

        def loop() -> None:
            outer = clock.tolist()
            for index in range(int(count[0, 0])):
                begin_pass(clock, outer[PASS], index)
                branch()
            clock[PASS], clock[INDEX] = outer[PASS], outer[INDEX]

        return loop if is_loop else branch

    def cycle(self, steps: list[list[Op]]) -> Runnable:
        raise NotImplementedError

    def _allocate(self) -> list[int]:
        """Give every signal its ring, and return the rings' lengths."""
        machine, recording, start = self.machine, self.recording, self.machine.problem.start
        memories = recording.memories.values()
        lengths = layout.ring_lengths(recording.operations, memories, recording.points)
        shapes = {signal: self._shape(signal) for signal in lengths}
        entries = sum(length * math.prod(shapes[signal]) for signal, length in lengths.items())
        require_memory(entries * start.itemsize, "the algorithm's vectors", on_every_rank=True)
        agents = machine.first_agent + np.arange(len(start))
        named = {"agent": agents[:, None], "perron": machine.perron[:, None]}
        for signal, length in lengths.items():
            signal.ring = [self.zeros(shapes[signal]) for _ in range(length)]
            if (value := signal.constant) is not None:
                self.fill(signal.ring[0], named[value] if isinstance(value, str) else value)
        return list(lengths.values())

    def _shape(self, signal: Signal) -> tuple[int, int]:
        combiner = self.machine.combiner
        rows = combiner.most_links if signal.by_link else len(self.machine.problem.start)
        is_tile = signal in self._temporaries
        return rows, min(signal.width, combiner.tile_width) if is_tile else signal.width

    def _step(self, step: int, observer: Observer | None) -> list[Op]:
        body = list(self._bind(self.recording.operations, step, is_nested=False))
        seen = [] if observer is None else self.observe(observer, self.recording.points.at(step))
        return [*body, Call(_tick, self.machine.clock), *seen]

    def _bind(self, operations: list[ops.Operation], step: int, is_nested: bool) -> Iterator[Op]:
        for group in layout.groups(operations):
            if group[0].columns:
                width, most = group[0].signals[0].width, self.machine.combiner.tile_width
                for first in range(0, width, most):
                    yield from self._bind_tile(group, range(first, first + most), step, is_nested)
                continue
            for operation in group:
                arrays = [signal.at(step) for signal in operation.signals]
                match operation:
                    case ops.Branch():
                        body = list(self._bind(operation.body, step, is_nested=True))
                        yield self.control(isinstance(operation, ops.Repeat), arrays[0], body)
                    case ops.Gradient():
                        yield from self.gradient(operation, *arrays)
                    case ops.Entrywise() | ops.Dot() | ops.Exponentiate():
                        yield from self.arithmetic(operation, *arrays)
                    case _:
                        yield from self.call(operation, arrays)

    def _bind_tile(
        self, group: list[ops.Operation], tile: range, step: int, is_nested: bool
    ) -> Iterator[Op]:
        transfer: Transfer
        for operation in group:
            columns = operation.columns or range(0)
            if not (part := range(max(columns.start, tile.start), min(columns.stop, tile.stop))):
                continue
            arrays = []
            for signal in operation.signals:
                first = part.start - tile.start * (signal in self._temporaries)
                arrays.append(signal.at(step)[:, first : first + len(part)])
            match operation:
                case ops.Sum():
                    yield from self.sum(operation, part, *arrays)
                case ops.Send():
                    details = len(part), part.start == columns.start, is_nested
                    transfer = self.machine.combiner.transfer(operation.route, *details)
                    yield from self.sum(operation, part, transfer.message, *arrays)
                    yield from transfer.start
                case ops.Receive():
                    yield from transfer.finish(arrays[0], not operation.outs[0].by_link)
                case _:
                    yield from self.call(operation, arrays)


@compiled
def _tick(clock: np.ndarray) -> None:
    clock[STEP] += 1
