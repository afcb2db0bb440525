"""One rank's agents: their batches, buffers and losses, and the passes that give gradients."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from dolmpi.algorithms.optimizers import OptimizerDiffusion
from dolmpi.engine.jit.calls import Op
from dolmpi.engine.machine import EXACT, FRESH, Query
from dolmpi.errors import InputError, blaming
from dolmpi.problems.base import Block, check_rows
from dolmpi.problems.site import Site
from dolmpi.torch.agent_optimizers import AgentOptimizers
from dolmpi.torch.batches import AgentData, Stream
from dolmpi.torch.evaluation import Evaluation
from dolmpi.torch.loss_scaling import FIRST_EXPONENT, GROWTH_INTERVAL, scaled_backward, uses_float16
from dolmpi.torch.model import LOSSES, Model, synchronise
from dolmpi.torch.objectives.base import objectives_among
from dolmpi.torch.parameters import PLAYERS, backward
from dolmpi.torch.problem import Torch
from dolmpi.torch.rules import momentum_of, scale_their_steps
from dolmpi.torch.state_dicts import state_dict_files

_LOSS_MEMORY = 20  # a reported loss is a running mean over about so many batches

_Call = tuple[list[Tensor], dict[Tensor, Tensor]]  # a point, and where its gradients go


class _Pass(NamedTuple):
    """One forward and one backward pass."""

    sides: tuple[int, ...]  # the players that it gives gradients for
    stream: int
    loss: int  # of LOSSES


class _Facts(NamedTuple):
    """What an agent's loader and first batch show."""

    rows: float | None
    has_gradients: list[bool]  # by player
    uses_float16: bool


@dataclass
class _Agent:
    number: int
    data: AgentData
    streams: list[Stream]
    buffers: list[Tensor] = field(default_factory=list)
    updated_in: list[int] = field(default_factory=lambda: [-1, -1])  # by player: the last step


class TorchBlock(Block):
    open_ended = False

    def __init__(self, problem: Torch, site: Site) -> None:
        self._problem, self._model = problem, Model(problem, site.seed)
        model, parameters = self._model, self._model.parameters
        self._players = (0,) if problem.maximiser is None else (0, 1)
        self._shares_batch = problem.shared_batch or problem.has_objective
        with model.preserved():
            with model.buffers.discovering():
                self._agents, hosted = zip(*map(self._set_up_agent, site.hosted), strict=True)
            facts = [each for own in site.world.allgather(hosted) for each in own]
            rows = self._checked(facts)
            start = synchronise(parameters, model.buffers, site.world)
            for agent in self._agents:
                agent.buffers = model.buffers.read()
            starts = np.broadcast_to(start, (len(site.hosted), len(start)))
            x0, y0 = np.hsplit(starts, parameters.sizes[:1])
            super().__init__(problem, site, x0, y0, rows)
            self.segments = parameters.described(self.segments)
            self._evaluation = Evaluation(problem, model, site, self._pooled_buffers)
        # By hosted agent and loss: the running mean, and how many batches it has seen.
        self._losses = np.zeros((len(site.hosted), 1 + bool(problem.maximiser_loss), 2))
        self.device = parameters.device
        self._optimizers: list[AgentOptimizers] = []  # by hosted agent, if the algorithm uses them
        self._is_scaled = any(each.uses_float16 for each in facts)
        self._exponents = np.full((len(site.hosted), 2), FIRST_EXPONENT)  # by agent and player
        sizes = (f"{parameters.sizes[side]:,} in the {PLAYERS[side]}" for side in self._players)
        self.notes = [f"parameters: {', '.join(sizes)}; {parameters.dtype} on {parameters.device}"]
        if self._is_scaled:
            self.notes.append("the loss uses float16, so it is scaled for the backward pass")
        if rows is None and site.objective == "pooled":
            self.notes.append("the loaders have no length, so agents weigh the same; see rows=")

    def gradients(self, queries: Sequence[Query]) -> list[Op]:
        first, parameters = queries[0], self._model.parameters
        passes = self._passes([s for s in self._players if (first.wants_x, first.wants_y)[s]])
        streams = sorted({each.stream for each in passes}) if first.sampling == FRESH else []

        def calls(row: int, job: _Pass) -> list[_Call]:
            return [
                (parameters.views(query.points[row]), parameters.targets(query.out[row], job.sides))
                for query in queries
            ]

        jobs = [[(job, calls(row, job)) for job in passes] for row in range(len(self._agents))]

        def answer() -> None:
            with self._model.preserved():
                for row, agent in enumerate(self._agents):
                    if not first.active[row]:
                        continue
                    with blaming(agent.number):
                        for stream in streams:
                            agent.streams[stream].draw()
                        for job, its_calls in jobs[row]:
                            self._run(row, job, its_calls, first)

        return [answer]

    def adapt(self, rows: Any, directions: Any, step_sizes: Callable[[], list[float]]) -> list[Op]:
        parameters = self._model.parameters
        self._optimizers = self._optimizers or self._new_optimizers()
        points = [parameters.views(row) for row in rows]
        fields = [parameters.targets(row, self._players) for row in directions]

        def step() -> None:
            with self._model.preserved():
                for row, agent in enumerate(self._agents):
                    position = agent.streams[0].epoch, agent.streams[0].drawn
                    self._model.randomness.seed(agent.number, "optimizer", *position)
                    parameters.assign(points[row])
                    self._optimizers[row].step(fields[row], step_sizes(), self.momentum)
                    parameters.collect(points[row])

        return [step]

    def leave_momentum(self) -> None:
        parameters = self._model.parameters
        made = AgentOptimizers(self._problem, parameters).optimizers
        self.momentum = momentum_of(made, set(parameters.sides[1]))

    def may_accumulate(self) -> bool:
        made = AgentOptimizers(self._problem, self._model.parameters).optimizers
        return not self._problem.is_game and scale_their_steps(made)

    def evaluate(self, centroid: np.ndarray) -> dict[str, float]:
        """Stationarity is taken on each agent's first batch: the monitor draws nothing."""
        stationarity = super().evaluate(centroid)
        losses = self.site.pool(self._losses[..., 0], self.weights).tolist()
        own = dict(zip(LOSSES, losses, strict=False))
        return own | self._evaluation.metrics(centroid, own | stationarity) | stationarity

    def stationarity(
        self, points: np.ndarray, gradients: np.ndarray, private: bool = False
    ) -> np.ndarray:
        """An objective's count of steps never comes to rest, so it is left out."""
        parameters = self._model.parameters
        if objectives := objectives_among(parameters.members[1]):
            gradients = gradients.copy()
            for row, objective in product(gradients, objectives):
                parameters.targets(row, [1])[objective.steps].zero_()
        return super().stationarity(points, gradients, private)

    def consider(self, step: int, centroid: np.ndarray, metrics: dict[str, float]) -> None:
        self._evaluation.consider(step, centroid, metrics)

    def best_step(self, last: int) -> int | None:
        if not (best := self._evaluation.best):
            return None
        return best.step if self._evaluation.ends_with_earlier else last

    def by_site(self) -> dict[str, np.ndarray]:
        losses = np.concatenate(self.site.world.allgather(self._losses[..., 0]))
        own = dict(zip(LOSSES, losses.T, strict=False))
        return {"share": self.weights} | own | self._evaluation.by_site

    def state(self) -> dict[str, np.ndarray]:
        positions = [
            [n for each in a.streams for n in (each.epoch, each.drawn)] for a in self._agents
        ]
        state = {
            "places": np.array(positions, np.int64),
            "losses": self._losses.reshape(len(positions), -1).copy(),
        }
        if self._is_scaled:
            state["loss_scale_exponents"] = self._exponents.copy()
        if self._optimizers:
            packed = [each.pack() for each in self._optimizers]
            state["optimizer_bytes"] = np.array([[len(each)] for each in packed])
            width = max(self.site.world.allgather(max(map(len, packed))))
            state["optimizers"] = np.stack([np.pad(own, (0, width - len(own))) for own in packed])
        if self._evaluation.best:
            state |= self._evaluation.best.state()
        return state | ({"buffers": self._packed_buffers()} if self._agents[0].buffers else {})

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self._losses[:] = state["losses"].reshape(self._losses.shape)
        self._exponents[:] = state.get("loss_scale_exponents", FIRST_EXPONENT)
        if self._evaluation.best:
            self._evaluation.best.restore(state)
        for row, agent in enumerate(self._agents):
            positions = state["places"][row].reshape(2, 2).tolist()
            agent.streams = [Stream(agent.data, side, *positions[side]) for side in (0, 1)]
            agent.updated_in = [-1, -1]
            if agent.buffers:
                agent.buffers = self._model.buffers.unpack(state["buffers"][row])
        for row, optimizers in enumerate(self._optimizers):
            optimizers.unpack(state["optimizers"][row, : state["optimizer_bytes"][row, 0]])

    def fingerprints(self) -> list[str]:
        common, shares = self._model.checksum(), self.site.own(self.weights)
        if self._optimizers:
            common = zlib.crc32(self._optimizers_made.encode(), common)
        sums = [agent.data.checksums() for agent in self._agents]
        held_out = self._evaluation.fingerprints()
        return [
            f"{common:08x}-{zlib.crc32(held.encode(), plain):08x}-{share:.9g}"
            + (f"+{other:08x}" if other else "")
            for (plain, other), share, held in zip(sums, shares, held_out, strict=True)
        ]

    def finish(self, centroid: np.ndarray) -> None:
        self._evaluation.finish(centroid, self.evaluate)

    def files(self) -> dict[str, bytes]:
        return state_dict_files(self._model.parameters, self._model.buffers.player_of)

    def close(self) -> None:
        for agent in self._agents:
            agent.streams.clear()  # ends the loaders' workers
        self._model.restore_threads()

    def split(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, padded = super().split(z)
        return x, padded[: self._model.parameters.sizes[1]]

    def _new_optimizers(self) -> list[AgentOptimizers]:
        problem, parameters = self._problem, self._model.parameters
        first, second, *rest = (
            AgentOptimizers(problem, parameters) for _ in range(max(len(self._agents), 2))
        )
        if not set(first.optimizers).isdisjoint(second.optimizers):
            raise InputError("optimizer() must make a new optimizer each time: each agent has one")
        self._optimizers_made = first.description()
        return [first, second, *rest][: len(self._agents)]

    def check_algorithm(self, algorithm: Any) -> None:
        brings_own = self._problem.optimizer or self._problem.has_objective
        if brings_own and not isinstance(algorithm, OptimizerDiffusion):
            raise InputError(
                "this problem has its own optimizer, or an objective that brings one, so name no "
                "algorithm: solve(problem, network=network)"
            )

    def _passes(self, sides: Sequence[int]) -> list[_Pass]:
        has_own_loss, shares = bool(self._problem.maximiser_loss), self._shares_batch
        if sides and shares and not has_own_loss:
            return [_Pass(tuple(sides), 0, 0)]
        return [_Pass((side,), 0 if shares else side, side * has_own_loss) for side in sides]

    def _run(self, row: int, job: _Pass, calls: Sequence[_Call], query: Query) -> None:
        """Every call sees the same batch, noise and buffers. Only the first updates state."""
        model, agent, step = self._model, self._agents[row], int(query.clock[0])
        stream, buffers = agent.streams[job.stream], agent.buffers
        batch, position = stream.batch, (stream.epoch, stream.drawn)
        if query.sampling == EXACT:
            batch, position = agent.data.first_batch, (0, 0)

        def forward(views: list[Tensor]) -> Tensor:
            model.parameters.assign(views)
            model.buffers.assign(buffers)
            model.randomness.seed(agent.number, "loss", job.stream, job.loss, *position)
            loss = model.loss(job.loss, batch)
            return -loss if job.loss else loss

        side, record = job.sides[0], self._losses[row, job.loss]
        for views, targets in calls:
            is_first = query.sampling == FRESH and agent.updated_in[side] != step
            exponent = int(self._exponents[row, side])
            if self._is_scaled:
                grow = query.sampling == EXACT or (is_first and step % GROWTH_INTERVAL == 0)
                loss, exponent = scaled_backward(partial(forward, views), targets, exponent, grow)
            else:
                backward(loss := forward(views), targets)
            mean, count = record.tolist()
            value = -loss.item() if job.loss else loss.item()
            if query.sampling == EXACT and not count:
                record[0] = value
            if is_first:
                agent.updated_in[side], self._exponents[row, side] = step, exponent
                agent.buffers = model.buffers.updated(buffers, job.sides)
                record[:] = mean + (value - mean) / min(count + 1, _LOSS_MEMORY), count + 1

    def _set_up_agent(self, number: int) -> tuple[_Agent, _Facts]:
        model, problem = self._model, self._problem
        has_gradients, is_float16 = [], False
        with blaming(number):
            data = AgentData(problem.loader, number, model.randomness)
            rows = problem.rows(number) if problem.rows else data.rows()
            for side in self._players:
                loss = model.loss(self._passes([side])[0].loss, data.first_batch)
                is_float16 = is_float16 or uses_float16(loss)
                has_gradients.append(model.has_gradient(side, loss))
        agent = _Agent(number, data, [Stream(data, side) for side in (0, 1)])
        return agent, _Facts(rows, has_gradients, is_float16)

    def _checked(self, facts: Sequence[_Facts]) -> np.ndarray | None:
        """Every agent's rows, from what `_set_up_agent` found on all ranks."""
        rows, has_gradients, _ = zip(*facts, strict=True)
        for side in np.flatnonzero(~np.any(has_gradients, axis=0)).tolist():
            raise InputError(
                f"{LOSSES[self._passes([side])[0].loss]} has no gradient for the {PLAYERS[side]}; "
                "look for .detach(), torch.no_grad() or a copy of the module in it"
            )
        if None in rows and any(rows):
            raise InputError(
                f"agent {rows.index(None)}'s loader has no length, while others have; "
                "give every agent's share as rows=lambda k: ..."
            )
        return check_rows(rows)

    def _packed_buffers(self) -> np.ndarray:
        return np.stack([self._model.buffers.pack(agent.buffers) for agent in self._agents])

    def _pooled_buffers(self, centroid: np.ndarray) -> list[Tensor]:
        """Collective: the buffers that go with the centroid. Empty off rank 0."""
        if not self._agents[0].buffers:
            return []
        rows = self.site.world.gather_rows(self.site.agents, self._packed_buffers())
        if rows is None:
            return []
        return self._model.fitted(centroid, self._model.buffers.pooled(rows, self.weights))
