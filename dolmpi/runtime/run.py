"""One rank's parts of a run, put together."""

import dataclasses
import math
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from dolmpi.algorithms import step_sizes
from dolmpi.comm.communicator import Communicator
from dolmpi.comm.world import World
from dolmpi.engine.machine import LONGEST_STRETCH, Machine
from dolmpi.engine.program import Program
from dolmpi.errors import InputError
from dolmpi.network import Network
from dolmpi.problems.base import Block
from dolmpi.problems.site import Site
from dolmpi.runtime import monitor
from dolmpi.runtime.recorder import Recorder
from dolmpi.runtime.result import Result, Status
from dolmpi.spec import identity
from dolmpi.spec.spec import Spec

_STRETCH_SECONDS = 0.1


def prepare(spec: Spec, world: World) -> tuple[Spec, Block, Network]:
    """Collective: load the problem, and fill in everything that the spec leaves to be chosen.

    The network is the one that the algorithm combines over.
    """
    network, settings = spec.network, spec.settings
    if world.size > 1:
        identity.refuse_disagreement(world, identity.spec_facts(spec))
    if world.size > network.agents:
        raise InputError(
            f"there are more ranks ({world.size}) than agents ({network.agents}); "
            "each rank needs an agent, so start fewer ranks or add agents"
        )
    block = spec.problem.build(Site(world, network.perron, settings.objective, settings.seed))
    if world.size > 1:
        identity.refuse_disagreement(world, identity.dimensions(block))
    network = spec.algorithm.runs_on(network, block.sets)
    algorithm = step_sizes.complete(spec.algorithm, block, network, settings.steps, settings.tol)
    options = monitor.complete(spec.monitor, block, settings)
    return dataclasses.replace(spec, algorithm=algorithm, monitor=options), block, network


class Run:
    def __init__(self, spec: Spec, world: World, cleanup: ExitStack) -> None:
        """Collective. `cleanup` frees the MPI objects and closes the block."""
        self.world = world
        self.stretch = 1  # steps between two returns to Python
        self.spec, self.block, self._network = spec, block, network = prepare(spec, world)
        cleanup.callback(block.close)
        site, seed = block.site, spec.settings.seed
        self.clock = clock = np.zeros(1, np.int64)
        self.communicator = Communicator(world, network, block.start, clock, seed, cleanup)
        self.monitor = monitor.Monitor(block, spec.monitor, spec.settings)
        self.recorder = Recorder(block, self.monitor.every, clock, self.communicator.costs)
        gains = site.own(block.weights / site.perron)
        machine = Machine(
            problem=block,
            constraints=block.sets,
            combiner=self.communicator,
            gains=np.where(np.abs(gains - 1) < 1e-15, 1.0, gains),
            seed=seed,
            first_agent=site.hosted.start,
            clock=clock,
            step_sizes=np.zeros((LONGEST_STRETCH, 2)),
        )
        with world.root_first():
            self.program = Program(machine, spec.algorithm.record, self.recorder.observe)

    @property
    def step(self) -> int:
        """How many steps are finished."""
        return self.program.steps

    def advance(self, most: float = math.inf) -> Status | None:
        """Collective: take a stretch of up to `most` steps, and monitor them.

        Only rank 0's verdict counts, and ranks must agree on `stretch` before the next one.
        """
        first, began = self.step, time.perf_counter()
        status = self._advance(int(min(most, self.stretch)))
        pace = (self.step - first) / max(time.perf_counter() - began, 1e-9)
        self.stretch = min(max(int(_STRETCH_SECONDS * pace), 1), 32 * self.stretch)
        return status

    def look(self) -> Status | None:
        """Collective: record and evaluate the present iterates."""
        self.recorder.record_now(self.program.points())
        return self._verdict(is_check=True)

    def close(self) -> None:
        """Collective: end the history with a full row for the present step."""
        if self.monitor.checked_at != self.step:
            self.monitor.forget(self.step)
            self.look()

    def locate(self) -> None:
        """Collective: find the centroid of restored iterates, adding nothing to the history."""
        self.recorder.record_now(self.program.points())
        records = self.recorder.hand_in()
        self.monitor.centroid, self.monitor.average = records.centroids[0], records.averages[0]

    def result(self, status: Status, seconds_per_step: float, folder: Path | None) -> Result:
        """Collective."""
        block, watched = self.block, self.monitor
        shared: Any = None
        if self.world.rank == 0:
            points = [watched.centroid, watched.average][: 1 + block.averaged]
            shared = seconds_per_step, watched.history.latest, watched.history.columns(), points
        seconds_per_step, metrics, history, points = self.world.broadcast(shared)
        centroid = points[0].astype(block.start.dtype)
        x, y = block.split(centroid)
        x_average, y_average = block.split(points[1].copy()) if block.averaged else (None, None)
        iterates = self.program.points().copy()
        if status is Status.DIVERGED:
            iterates[:] = np.nan  # ranks have stepped past the record at which it was found
        else:
            block.finish(centroid)
        return Result(
            status=status,
            steps=int(history["step"][-1]),
            metrics=metrics,
            seconds_per_step=seconds_per_step,
            x=x,
            y=y,
            x_average=x_average,
            y_average=y_average,
            history=history,
            algorithm=self.spec.algorithm,
            hosted=block.site.hosted,
            iterates=iterates,
            folder=folder,
            tol=self.spec.settings.tol,
        )

    def _advance(self, most: int) -> Status | None:
        first, every, last = self.step, self.monitor.every, self.spec.settings.steps
        check = min(self.monitor.next_check(first), last)
        buffer_full = (first // every + self.recorder.capacity) * every
        stop = int(min(first + most, first + LONGEST_STRETCH, buffer_full, check))
        algorithm = self.spec.algorithm
        gap = self._network.spectral_gap if algorithm.schedule == "theorem1" else 1.0
        self.program.run(algorithm.step_sizes(first, stop, gap))
        if stop == last and stop % every:
            self.recorder.record_now(self.program.points())
        return self._verdict(stop == check) if len(self.recorder) else None

    def _verdict(self, is_check: bool) -> Status | None:
        status = self.monitor.take(self.recorder.hand_in(), is_check)
        return status or (Status.FINISHED if self.step == self.spec.settings.steps else None)
