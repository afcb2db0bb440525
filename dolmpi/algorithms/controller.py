"""A controller steers a run between steps: it sets step sizes, and may say that the run is over."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from dolmpi.algorithms.schedules import Schedule
from dolmpi.comm.communicator import COSTS
from dolmpi.engine.machine import EXACT
from dolmpi.engine.program import Program
from dolmpi.engine.segments import Segments, by_segment
from dolmpi.network import Network
from dolmpi.problems.base import Block

Rows = dict[str, np.ndarray]  # each with a row for each hosted agent
Common = dict[str, Any]  # arrays, or what JSON can hold; the same on every rank


class Verdict(NamedTuple):
    outcome: Literal["solved", "stalled", "no solution", "diverged", "near"]
    reason: str  # for the user: what was seen, and what to try


NEAR = Verdict("near", "")  # it ends nothing, but has `tol` tested now


@dataclass(frozen=True)
class Controls:
    """What a controller works with. At a pause it may change the arrays of `program.state()`."""

    block: Block
    network: Network
    program: Program
    costs: np.ndarray  # this rank's part of the network's totals
    steps: int  # the most that the run takes; a resume may change this and `tol`
    tol: float | None
    is_fixed: bool  # the user asked for these steps and no accuracy: only divergence ends the run
    is_open: bool  # the user gave no `steps`, so those above are the budget
    may_give_up: bool  # whether slow progress may end it

    def gradients(self, points: np.ndarray, sampling: int = EXACT, key: int = 0) -> np.ndarray:
        """Each hosted agent's (grad x, grad y) at its row of `points`, billed as a call each."""
        self.bill(gradient_calls=self.network.agents)
        return self.block.answer(self.block.query(points, sampling, key))

    def reduce(self, rows: np.ndarray, operation: np.ufunc = np.add) -> np.ndarray:
        """Collective: all agents' small rows, reduced in agent order, on every rank.

        It is billed as one round, up and down a spanning tree.
        """
        self.bill(rounds=1, bytes=2 * (self.network.agents - 1) * rows[:1].nbytes)
        world, is_slow = self.block.site.world, self.network.uses_channels
        parts = world.gather(rows) if is_slow else world.allgather(rows)  # fewer bytes, or sooner
        total = operation.reduce(np.ascontiguousarray(np.concatenate(parts))) if parts else None
        return np.array(world.broadcast(total)) if is_slow else total  # type: ignore[return-value]

    def bill(self, **spent: float) -> None:
        """Add to the network's `gradient_calls`, `rounds` or `bytes`. Rank 0's call counts."""
        if self.block.site.world.rank == 0:
            for name, amount in spent.items():
                self.costs[COSTS.index(name)] += amount


class Controller(Protocol):
    """Its answers depend on the step and on its own state, never on the clock or the rank."""

    def step_sizes(self, first: int, stop: int) -> np.ndarray:
        """By step and segment, from `first` finished steps up to `stop`, with no pause between."""

    def next_pause(self, step: int) -> float:
        """The first step after `step` at which to pause, or infinity. A run asks first with -1."""

    def pause(self, step: int) -> Verdict | None:
        """Collective, once `step` steps are finished, and before that step is recorded."""

    def state(self) -> tuple[Rows, Common]:
        """All that it must remember after a resume. The arrays may be its own."""

    def restore(self, rows: Rows, common: Common) -> None:
        """Take back what `state` gave. The arrays are its to keep."""


class FixedSchedule:
    """The controller that follows the algorithm's schedule, and never pauses."""

    def __init__(self, schedule: Schedule, network: Network, segments: Segments) -> None:
        self._schedule, self._segments, self._factor = schedule, segments, network.step_factor
        self._gap = network.spectral_gap if schedule.schedule == "theorem1" else 1.0

    def step_sizes(self, first: int, stop: int) -> np.ndarray:
        sizes = self._schedule.step_sizes(first, stop, self._gap)
        return by_segment(sizes, self._segments) * self._factor

    def next_pause(self, step: int) -> float:
        return math.inf

    def pause(self, step: int) -> Verdict | None:
        return None

    def state(self) -> tuple[Rows, Common]:
        return {}, {}

    def restore(self, rows: Rows, common: Common) -> None:
        pass
