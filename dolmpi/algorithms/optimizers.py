"""PyTorch's optimizers over a network. F is the field (grad x, -grad y) and W = A.T."""

import math
from dataclasses import dataclass
from typing import Literal

from dolmpi.algorithms.base import Algorithm
from dolmpi.engine.step import Step
from dolmpi.engine.vector import Vector
from dolmpi.errors import InputError
from dolmpi.network import Network
from dolmpi.network.compression import FINE
from dolmpi.options import option
from dolmpi.sets import ConstraintSet


@dataclass(frozen=True, kw_only=True)
class OptimizerDiffusion(Algorithm):
    """Diffusion in which each agent adapts by its own optimizers.

        g = F(z; sample),  v = W (v_old + g - g_old),  d = the optimizers' move from z, given v
        z <- W (z + d)

    The gradient is tracked before an optimizer scales it. Otherwise each agent would scale by its
    own data, and the network would not be solving the pooled problem.

    Optimism in one call moves by 2 d - d_old (Daskalakis, Ilyas, Syrgkanis and Zeng, 2018). In two
    it takes g = 2 F(z; sample) - F(z_old; sample), which with plain gradient steps is DOL.

    Where messages may be late, Adam's momentum is taken of g, and not of v. Otherwise its divisor
    would grow with the noise that no neighbour has yet averaged, and its steps would shrink.

    With compression on a complete graph, agents stay alike and send only gradients. Each adds
    those of H = `local_steps` steps to e, and then all make one move, at sqrt(H) times the rates
    (Malladi, Lyu, Panigrahi and Arora, 2022), with error feedback (Karimireddy and others, 2019):

        q = decode(encode(e)),  e <- e - q,  v = W q / H,  z <- z + d
    """

    kind = "optimizer"
    mu_x: float | None = option(1.0, "a factor on the minimiser's learning rates", at_least=0)
    tracking: bool = option(True, "track the pooled gradient, which removes the bias")
    optimism: Literal["none", "one-call", "two-call"] = option("none", "against cycling")

    def step(self, s: Step, z: Vector) -> Vector:
        if s.reaches_all:
            return self._step_alike(s, z)
        if self.optimism == "two-call":
            field = s.field((2, z), (-1, s.previous("previous", z)))
        else:
            field = self.estimate(s, z)
        if any(s.momentum):
            mean = s.memory("momentum")
            field = s.keep(mean, field + (mean - field).scaled(*s.momentum))
        # Agents that start alike and all get the pooled gradient stay alike.
        stay_alike = self.tracking and s.is_complete
        if self.tracking:
            field = s.copy(s.combine(field) if stay_alike else self.track(s, field), over=field)
        adapted = s.adapt(z, field, overwrite=self.optimism == "none")
        if self.optimism == "one-call":
            move = adapted - z
            old_move = s.memory("move", start=move)
            adapted = s.copy(adapted + move - old_move)
            s.keep(old_move, s.copy(move))
        if not stay_alike:
            return s.project(s.combine(adapted))
        return s.project(adapted if self.optimism == "none" else s.copy(adapted))

    def record(self, s: Step, z: Vector) -> Vector:
        return self.step(s, z)  # on a complete network, tracking needs no memory

    def runs_on(self, network: Network, sets: tuple[ConstraintSet | None, ...]) -> Network:
        network = super().runs_on(network, sets)
        if network.reaches_all:  # with weights that are equal to the last bit
            network = network.changed(damping=1.0)
            network.turns = network.centralized().turns
        return network

    def check_codec(self, network: Network) -> None:
        if network.uses_channels and network.codec_error > FINE and not network.reaches_all:
            raise InputError(
                "an optimizer such as Adam would magnify each agent's own errors from so coarse a "
                'compression; use "4bit", "auto", or a complete graph whose links do not fail'
            )

    def _step_alike(self, s: Step, z: Vector) -> Vector:
        due = s.is_due(s.delay)
        if self.optimism == "two-call":
            previous = s.memory("previous", start=z)
            field = s.field((2, z), (-1, previous))
            s.keep(previous, s.where(due, z, previous))
        else:
            field = self.estimate(s, z)
        channel = s.channel(field, feedback=True)
        if not s.delay:
            channel.send(field)
        pooled = channel.mixed() / s.local_steps
        if s.delay:
            channel.send(field)
        adapted = s.adapt(z, pooled, self.optimism == "none", math.sqrt(s.local_steps) * due)
        if self.optimism == "one-call":
            old_move = s.memory("move")
            change = due * (adapted - z - old_move)
            s.keep(old_move, old_move + change)
            adapted = adapted + change
        return s.project(adapted)
