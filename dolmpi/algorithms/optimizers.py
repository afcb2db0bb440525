"""PyTorch's optimizers over a network. F is the field (grad x, -grad y) and W = A.T."""

from dataclasses import dataclass
from typing import Literal

from dolmpi.algorithms.base import Algorithm
from dolmpi.engine.step import Step
from dolmpi.engine.vector import Vector
from dolmpi.options import option


@dataclass(frozen=True, kw_only=True)
class OptimizerDiffusion(Algorithm):
    """Diffusion in which each agent adapts by its own optimizers.

        g = F(z; sample),  v = W (v_old + g - g_old),  d = the optimizers' move from z, given v
        z <- W (z + d)

    The gradient is tracked before an optimizer scales it. Otherwise each agent would scale by its
    own data, and the network would not be solving the pooled problem.

    Optimism in one call moves by 2 d - d_old (Daskalakis, Ilyas, Syrgkanis and Zeng, 2018). In two
    it takes g = 2 F(z; sample) - F(z_old; sample), which with plain gradient steps is DOL.
    """

    kind = "optimizer"
    mu_x: float | None = option(1.0, "a factor on the minimiser's learning rates", at_least=0)
    tracking: bool = option(True, "track the pooled gradient, which removes the bias")
    optimism: Literal["none", "one-call", "two-call"] = option("none", "against cycling")

    def step(self, s: Step, z: Vector) -> Vector:
        if self.optimism == "two-call":
            field = s.field((2, z), (-1, s.previous("previous", z)))
        else:
            field = self.estimate(s, z)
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
