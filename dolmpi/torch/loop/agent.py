"""The agent of a rank that runs its own loop: its program, its centroid and its state."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from dolmpi.algorithms.optimizers import OptimizerDiffusion
from dolmpi.asynchrony.gossip import LateCommunicator
from dolmpi.comm.world import World
from dolmpi.engine.machine import STEP, new_clock
from dolmpi.engine.program import Program
from dolmpi.errors import InputError
from dolmpi.network import Network
from dolmpi.problems.base import check_rows
from dolmpi.runtime.assembly import agreed_executor, build_communicator, build_program, prepare
from dolmpi.spec.spec import Settings, Spec
from dolmpi.torch.buffers import Buffers, modules_holding
from dolmpi.torch.loop.block import Loop, LoopBlock
from dolmpi.torch.loop.choosing import Choosing
from dolmpi.torch.loop.pace import Pace, refuse_simulated_gradients
from dolmpi.torch.model import synchronise
from dolmpi.torch.normalisation import fit_spectral_norms, recompute_weights
from dolmpi.torch.parameters import Parameters
from dolmpi.torch.rules import parameters_of

Centroid = tuple[np.ndarray, np.ndarray]  # the parameters' row, and the packed buffers

_REALIGN_EVERY = 1000  # exchanges, where agents exchange gradients alone


class Agent:
    """Every method is collective. From the first step on, the parameters are views of its
    iterate."""

    def __init__(
        self,
        world: World,
        network: Network,
        players: Sequence[Sequence[Optimizer]],
        rows: Any,
        is_game: bool,
    ) -> None:
        refuse_simulated_gradients(network)
        self.pace: Pace | None = None  # if its steps wait for no other rank's
        is_automatic = network.options.compression == "auto"
        self._network = network.changed(compression=None) if is_automatic else network
        self._world, self._players, self._is_game = world, players, is_game
        self._rows = check_rows(world.allgather(rows))
        self._cleanup, self._clock = ExitStack(), new_clock()
        self._program: Program | None = None
        self._saved: dict[str, Any] | None = None  # loaded, for the program that is yet to come
        self._lay_out()
        self.parameters.write(synchronise(self.parameters, self._buffers, world))
        self._views: dict[int, list[Tensor]] = {}  # of the buffers that the iterate takes in turn
        self.optimism = ""  # known from the first step
        self._rates_agree, self._stays_alike = True, False
        self.choosing = Choosing(network, self._block) if is_automatic else None

    @property
    def is_alike(self) -> bool:
        """Whether all ranks move by the same compressed gradient, and send nothing else."""
        return self._network.reaches_all

    @property
    def asks_rarely(self) -> bool:
        """Whether ranks should not have to meet for each batch."""
        return self.is_alike or self._calibrated.has_late_messages

    def settled_pace(self) -> Pace | None:
        """This rank's answer: its pace, unless all ranks must meet before the next step."""
        is_choosing = self.choosing and not self.choosing.state()
        return self.pace if self._program and not (self._saved or is_choosing) else None

    def next_is_local(self) -> bool:
        """This rank's answer: whether its next step needs no other rank."""
        if not (self._program and self.is_alike) or self._saved:
            return False
        return (self._program.steps + 1) % self._network.options.local_steps > 0

    def has_new_parameters(self) -> bool:
        """This rank's answer: whether any were added or unfrozen."""
        known = set(self.parameters.all)
        return any(own.requires_grad and own not in known for own in self._listed(0, 1))

    def gradients_were_changed(self) -> bool:
        """This rank's answer: whether they are other than autograd left them."""
        return self._block.gathered.were_changed()

    def prepare(self, optimism: str, has_new: bool, rates_agree: bool) -> None:
        """Build the program for this step, unless the last one serves."""
        needs_mixing = self._rates_agree and not rates_agree and self._calibrated.is_complete
        self._rates_agree &= not needs_mixing
        network = self._network
        if self.choosing:
            steps = self._program.steps if self._program else 0
            self._network = self.choosing.network(steps, self._block, self._saved)
        has_changed = has_new or self._network is not network
        if self._program and not (has_changed or needs_mixing or self._saved):
            return
        with self._world.together():
            if self._program or has_changed:
                earlier = self._block.gathered
                self._lay_out()
                self._block.gathered.follow(earlier)
            self.optimism = optimism
            self._build()

    def step(self, closure: Callable[[], Any] | None, scale: Any, may_have_unused: bool) -> Any:
        block, parameters, program = self._block, self.parameters, self._program
        assert program
        block.closure, block.scale, block.may_have_unused = closure, scale, may_have_unused
        parameters.collect(views := self._iterate())  # the user may have replaced a `.data`
        if closure:
            parameters.assign(views)
        program.run(np.full((1, len(block.segments)), self.pace.factor if self.pace else 1.0))
        parameters.assign(self._iterate())
        # An optimizer that draws, or rounds differently on each rank, would part the agents.
        local_steps = self._network.options.local_steps
        is_due = program.steps % (_REALIGN_EVERY * local_steps) == local_steps
        if self._stays_alike and self._world.size > 1 and is_due:
            parameters.write(self._pooled_parameters())
        loss, block.loss, block.closure = block.loss, None, None
        return loss

    def pooled(self) -> Centroid:
        world, buffers = self._world, self._buffers
        buffers.follow()
        packed = buffers.pack(buffers.assigned())
        if packed.size:
            rows = world.gather_rows(world.size, packed[None])
            pooled = None if rows is None else buffers.pooled(rows, self._block.weights)
            packed = world.broadcast(None if pooled is None else buffers.pack(pooled))
        return self._pooled_parameters(), packed

    @contextmanager
    def holding(self, centroid: Centroid) -> Iterator[None]:
        """Not collective. Inside, the modules have memory of their own with these values."""
        try:
            with self.parameters.preserved(), self._buffers.preserved():
                self.assign(centroid)
                yield
        finally:
            recompute_weights(self._buffers.player_of)
            torch.clear_autocast_cache()

    def assign(self, centroid: Centroid) -> None:
        parameters, buffers = self.parameters, self._buffers
        parameters.assign([view.clone() for view in parameters.views(centroid[0])])
        buffers.assign(buffers.unpack(centroid[1]))
        if self._world.size > 1:
            fit_spectral_norms(buffers.player_of)

    def state(self) -> dict[str, Any] | None:
        """Not collective. All that the next step reads, but for the parameters."""
        if self._saved or not (program := self._program):
            return self._saved
        names = sorted(set(program.names) - {"z"})
        return {
            "agent": self._world.rank,
            "weights": self._block.weights.tolist(),
            "perron": self._network.perron.tolist(),
            "steps": program.steps,
            "rates_agree": self._rates_agree,
            **(self.choosing.state() if self.choosing else {}),
            "memories": {name: torch.as_tensor(program.buffer(name)).clone() for name in names},
        }

    def load(self, state: dict[str, Any] | None) -> None:
        """Not collective: the next step takes it up."""
        self._saved = state or {"agent": None}

    def close(self) -> None:
        self._cleanup.close()
        self._program = None

    def _listed(self, *sides: int) -> list[Tensor]:
        optimizers = (own for side in sides for own in self._players[side])
        return [each for own in optimizers for each in parameters_of(own)]

    def _lay_out(self) -> None:
        self.close()
        self.parameters = Parameters((self._listed(0), self._listed(1) or None), may_pad=True)
        self._buffers = Buffers(self.parameters, modules_holding(self.parameters.all))
        optimizers = [each for own in self._players for each in own]
        loop = Loop(optimizers, self.parameters, self._buffers, self._rows, self._is_game)
        spec = Spec(loop, OptimizerDiffusion(), self._network, Settings(steps=1))
        self._spec, block, self._calibrated = prepare(spec, self._world)
        assert isinstance(block, LoopBlock)
        self._block = block
        self._cleanup.callback(block.close)

    def _build(self) -> None:
        world, block, saved = self._world, self._block, self._saved or {}
        if len(set(world.allgather(tuple(self.parameters.sizes)))) > 1:
            raise InputError("the ranks' optimizers train different parameters")
        self._rates_agree &= all(world.allgather(saved.get("rates_agree", True)))
        self._clock, self._views, executor = new_clock(), {}, agreed_executor(block)
        self.communicator = build_communicator(
            block, self._calibrated, self._clock, executor, self._cleanup
        )
        self.communicator.is_complete = self._calibrated.is_complete and self._rates_agree
        self.pace, block.decides_alone = None, self.is_alike
        if isinstance(late := self.communicator, LateCommunicator):
            block.decides_alone = True
            if not self._network.options.simulates_delays:
                self.pace = Pace(late, self._network)
        self._stays_alike = self.communicator.is_complete or self.is_alike
        algorithm = OptimizerDiffusion(optimism=self.optimism)  # type: ignore[arg-type]
        spec = replace(self._spec, algorithm=algorithm)
        self._program = build_program(spec, block, self.communicator, None, self._clock, executor)
        self._restore(self._program, saved)
        self._saved = None

    def _restore(self, program: Program, saved: dict[str, Any]) -> None:
        """The agents' corrections cancel only as a whole set. From any other, such as rank 0's on
        every rank, they would bias the answer for good, so then they start afresh."""
        fresh = {name: program.buffer(name).shape for name in program.names}
        memories = saved.get("memories", {})
        is_own = (
            not self._calibrated.has_late_messages  # those on their way were part of the set
            and saved.get("agent") == self._world.rank
            and saved["weights"] == self._block.weights.tolist()
            and saved["perron"] == self._network.perron.tolist()
            and fresh == {name: own.shape for name, own in memories.items()} | {"z": fresh["z"]}
        )
        steps = set(self._world.allgather(saved["steps"] if is_own else None))
        if len(steps) == 1 and is_own:
            self._clock[STEP] = saved["steps"]
            for name, values in memories.items():
                torch.as_tensor(program.buffer(name)).copy_(values)

    def _iterate(self) -> list[Tensor]:
        assert self._program
        rows = self._program.buffer("z")
        if id(rows) not in self._views:
            self._views[id(rows)] = self.parameters.views(rows[0])
        return self._views[id(rows)]

    def _pooled_parameters(self) -> np.ndarray:
        own, site = self.parameters.read(), self._block.site
        if self._stays_alike and len(set(self._world.allgather(zlib.crc32(own.data)))) == 1:
            return own
        centroid = site.pool(own[None], site.perron).astype(own.dtype)
        return np.require(self._world.broadcast(centroid), None, "W")
