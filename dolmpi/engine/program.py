"""An algorithm's step, bound to one rank's buffers and ready to repeat."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from dolmpi.engine.jit import compiled
from dolmpi.engine.jit.calls import Call, Op
from dolmpi.engine.layout import lay_out
from dolmpi.engine.machine import LONGEST_STRETCH, Machine
from dolmpi.engine.step import Step
from dolmpi.engine.tape import Tape
from dolmpi.engine.vector import PLAYERS, Vector
from dolmpi.errors import InputError

_RUNS_A_TRIAL = 16


class Program:
    def __init__(
        self,
        machine: Machine,
        rule: Callable[[Step, Vector], Vector],
        observe: Callable[[np.ndarray], list[Op]],
    ) -> None:
        """`observe` makes the ops that see the agents' points after each step."""
        self._machine = machine
        tape, combiner = Tape(machine), machine.combiner
        self._tape = tape  # keeps the buffers alive, as sums know them only by their addresses
        step = Step(tape)
        iterate = step.memory("z")
        try:
            following = rule(step, iterate)
        except (TypeError, AttributeError) as error:
            error.add_note(
                "In step, vectors are not arrays: they add, subtract, and scale by a number or "
                "by s.mu. For anything else there is s.apply(function, *vectors)."
            )
            raise
        if not isinstance(following, Vector):
            raise InputError("an algorithm's step must return the next iterate")
        for player, constraint in zip(PLAYERS, machine.constraints, strict=True):
            if constraint and player not in step.projected:
                raise InputError(f"{player} has a constraint set, so step must s.project it")
        following = step.keep(iterate, following)
        self._memories = {name: memory.signal for name, memory in step.memories.items()}
        for name, signal in self._memories.items():
            if signal.delays is None:
                raise InputError(f"the algorithm never calls keep for its memory {name!r}")
            if combiner.may_sleep:
                tape.add(combiner.hold_sleepers, signal.delays, signal)
        tape.add(partial(combiner.count_gradients, step.gradient_calls))
        tape.add(lambda: Call(_tick, machine.clock))
        tape.add(observe, tape.points(tape.signal(following)))
        self._cycles = lay_out(tape, list(self._memories.values()))
        self.plan = 0  # which cycle runs next; ranks must agree on it
        self._step_seconds, self._runs = np.zeros(len(self._cycles)), 0

        self.state()["z"][:] = machine.problem.start
        for logarithms in self._in_log_space(self.state()["z"]):
            np.log(logarithms, out=logarithms)

    @property
    def steps(self) -> int:
        """How many steps are finished."""
        return int(self._machine.clock[0])

    def run(self, step_sizes: np.ndarray) -> None:
        """Take one step for each row (mu_x, mu_y), at most LONGEST_STRETCH of them."""
        first, stop = self.steps, self.steps + len(step_sizes)
        self._machine.step_sizes[np.arange(first, stop) % LONGEST_STRETCH] = step_sizes
        began = time.perf_counter()
        self._cycles[self.plan].run(first, stop)
        self._step_seconds[self.plan] = (time.perf_counter() - began) / max(len(step_sizes), 1)
        self._runs += 1

    def quickest_plan(self) -> int:
        """By their last runs; now and then another, as ranks may have moved to other cores."""
        is_trial = self._runs % _RUNS_A_TRIAL == 0
        return (int(self._step_seconds.argmin()) + is_trial) % len(self._cycles)

    def state(self) -> dict[str, np.ndarray]:
        """All that the next step reads, by name, as the live buffers: one row a hosted agent."""
        return {name: signal.at(self.steps) for name, signal in self._memories.items()}

    def points(self) -> np.ndarray:
        """The hosted agents' (x, y), until the next step."""
        points = self.state()["z"]
        points = points.copy() if self._in_log_space(points) else points
        for logarithms in self._in_log_space(points):
            np.exp(logarithms, out=logarithms)
        return points

    def _in_log_space(self, rows: np.ndarray) -> list[np.ndarray]:
        parts = np.hsplit(rows, [self._machine.problem.size_x])
        rules = self._machine.constraints
        return [part for part, rule in zip(parts, rules, strict=True) if rule and rule.in_log_space]


@compiled
def _tick(clock: np.ndarray) -> None:
    clock[0] += 1
