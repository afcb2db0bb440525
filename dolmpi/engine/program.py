"""An algorithm's step, bound to one rank's buffers and ready to repeat."""

import os
import time
from typing import Any

import numpy as np

from dolmpi.engine.executor import Executor, Observer
from dolmpi.engine.jit import OBSTACLE
from dolmpi.engine.machine import STEP, Gradients, Machine
from dolmpi.engine.recording import Rule, record
from dolmpi.engine.segments import LONGEST_STRETCH
from dolmpi.errors import unknown

EXECUTOR = "DOLMPI_EXECUTOR"
EXECUTORS = "compiled", "numpy", "torch"
_RUNS_A_TRIAL = 16


def choose_executor(problem: Gradients) -> str:
    """One of EXECUTORS: the quickest that suits the problem, unless the user names another."""
    name = os.environ.get(EXECUTOR, "").lower()
    if name and name not in EXECUTORS:
        raise unknown(EXECUTOR, name, EXECUTORS)
    if not name:
        name = "compiled" if problem.device is None or problem.device.type == "cpu" else "torch"
    return "numpy" if name == "compiled" and OBSTACLE else name


class Program:
    def __init__(
        self, machine: Machine, rule: Rule, observer: Observer | None, executor: str
    ) -> None:
        self._machine, self.recording = machine, record(rule, machine.setting)
        # It keeps the buffers alive, as compiled sums know them only by their addresses.
        self._executor = _executor_class(executor)(self.recording, machine, observer)
        self.plan = 0  # which of the executor's runs next; ranks must agree on it
        self._step_seconds, self._runs = np.zeros(len(self._executor.plans)), 0

        start = machine.problem.start
        self._executor.fill(self.buffer(self.recording.reported), start)
        start = start.copy() if self._in_log_space(start) else start
        for logarithms in self._in_log_space(start):
            np.log(logarithms, out=logarithms)
        self._executor.fill(self.buffer("z"), start)

    @property
    def steps(self) -> int:
        """How many steps are finished."""
        return int(self._machine.clock[STEP])

    def run(self, step_sizes: np.ndarray) -> None:
        """Take one step for each row of sizes by segment, at most LONGEST_STRETCH of them."""
        first, stop = self.steps, self.steps + len(step_sizes)
        self._machine.step_sizes[np.arange(first, stop) % LONGEST_STRETCH] = step_sizes
        began = time.perf_counter()
        self._executor.plans[self.plan].run(first, stop)
        self._step_seconds[self.plan] = (time.perf_counter() - began) / max(len(step_sizes), 1)
        self._runs += 1

    def quickest_plan(self) -> int:
        """By their last runs; now and then another, as ranks may have moved to other cores."""
        is_trial = self._runs % _RUNS_A_TRIAL == 0
        return (int(self._step_seconds.argmin()) + is_trial) % len(self._step_seconds)

    def state(self) -> dict[str, np.ndarray]:
        """All that the next step reads, by name: one row a hosted agent. What is written into
        these arrays before that step counts."""
        memories = {name: self._memory(name) for name in self.recording.memories}
        return memories | self._machine.combiner.channel_state()

    @property
    def names(self) -> list[str]:
        """Of the parts of the state."""
        return [*self.recording.memories, *self._machine.combiner.channel_state()]

    def points(self) -> np.ndarray:
        """The hosted agents' points as the algorithm reports them, until the next step."""
        points = self._memory(self.recording.reported)
        if self.recording.reported == "z" and self._in_log_space(points):
            points = points.copy()
            for logarithms in self._in_log_space(points):
                np.exp(logarithms, out=logarithms)
        return points

    def buffer(self, name: str) -> Any:
        """The buffer that now holds a memory: an array, or a tensor on the problem's device."""
        if name not in self.recording.memories:
            return self._machine.combiner.channel_state()[name]
        self._executor.flush()
        return self.recording.memories[name].at(self.steps)

    def _memory(self, name: str) -> np.ndarray:
        return self._executor.view(self.recording.memories[name].at(self.steps))

    def _in_log_space(self, rows: np.ndarray) -> list[np.ndarray]:
        return [rows[:, each.part] for each in self._machine.problem.segments if each.in_log_space]


def _executor_class(name: str) -> type[Executor]:
    if name == "compiled":
        from dolmpi.engine.replay import CompiledExecutor

        return CompiledExecutor
    if name == "torch":
        from dolmpi.engine.tensors import TorchExecutor

        return TorchExecutor
    from dolmpi.engine.plain import PlainExecutor

    return PlainExecutor
