"""Optimistic methods. F is the field (grad x, -grad y) and W = A.T."""

from dataclasses import dataclass

from dolmpi.algorithms.adaptive.step import steered_step
from dolmpi.algorithms.base import Algorithm
from dolmpi.algorithms.controller import Controller, Controls
from dolmpi.algorithms.descent_ascent import require_entropic
from dolmpi.algorithms.sampled.step import sampled_step
from dolmpi.engine.step import Step
from dolmpi.engine.vector import Vector
from dolmpi.network import Network
from dolmpi.sets import ConstraintSet


@dataclass(frozen=True)
class SingleCallOptimistic(Algorithm):
    """Optimistic diffusion that reuses last step's gradient, and so its noise.

        g = F(z; sample),  z <- W (z - mu (2 g - g_old))

    Popov (1980), in the form of Daskalakis, Ilyas, Syrgkanis and Zeng (2018).

    Examples:
        >>> result = dm.solve(dm.NonconvexPL(), dm.SingleCallOptimistic(0.02), steps=500)
        >>> result.metrics["mse"] < 0.01
        True
    """

    kind = "single-call"

    def step(self, s: Step, z: Vector) -> Vector:
        field = self.estimate(s, z)
        return self.descend(s, z, 2 * field - s.previous("field", field))


@dataclass(frozen=True)
class DOL(SingleCallOptimistic):
    """Diffusion Optimistic Learning: Algorithm 1 of Cai, Alghunaim and Sayed.

        z <- W (z - mu (2 F(z; sample) - F(z_old; sample)))

    Both calls see one fresh sample. Without noise the second is last step's first, and is reused;
    with `storm`, the estimator has already made it.

    Examples:
        >>> ring = dm.Network("ring", agents=10)
        >>> dm.solve(dm.Bilinear(), dm.DOL(0.2), ring, steps=3000).metrics["mse"] < 1e-3
        True
    """

    kind = "dol"

    @property
    def may_adapt(self) -> bool:
        named = self.mu_x, self.mu_y, self.horizon, self.hold_x_after, self.storm
        is_open = all(value is None for value in named) and self.schedule in (None, "adaptive")
        is_tracking = self.tracking is not False and not self.exact_diffusion
        return type(self) in (DOL, CentralizedOptimistic) and is_open and is_tracking

    def controller(self, controls: Controls) -> Controller:
        if self.mu_x is None:
            from dolmpi.algorithms.adaptive.solver import Solver
            from dolmpi.algorithms.sampled.solver import SampledSolver

            return SampledSolver(controls) if controls.block.noisy else Solver(controls)
        return super().controller(controls)

    def step(self, s: Step, z: Vector) -> Vector:
        if self.schedule == "adaptive" and self.mu_x is None:
            return sampled_step(s, z) if s.noisy else steered_step(s, z)
        if not s.noisy or self.storm is not None:
            return super().step(s, z)
        return self.descend(s, z, s.field((2, z), (-1, s.previous("previous", z))))


@dataclass(frozen=True)
class OMWU(DOL):
    """Optimistic Multiplicative Weights (Daskalakis and Panageas): DOL on entropic simplices.

    z <- z exp(-mu (2 F(z) - F(z_old))), normalised

    Examples:
        >>> dm.solve(dm.MatrixGame([[2, 0], [0, 1]]), dm.OMWU(0.1), tol=1e-6).row.round(3)
        array([0.333, 0.667])
    """

    kind = "omwu"

    def runs_on(self, network: Network, sets: tuple[ConstraintSet | None, ...]) -> Network:
        require_entropic(self.kind, sets, instead="dol")
        return super().runs_on(network, sets)


@dataclass(frozen=True)
class CentralizedOptimistic(DOL):
    """The yardstick: optimistic gradient on all agents' samples, as if one server held them.

        z <- 1 p^T (z - mu (2 F(z; sample) - F(z_old; sample)))

    It is the fully connected DOL of Cai, Alghunaim and Sayed, with the network's own p.

    Examples:
        >>> ring = dm.Network("ring", agents=10)
        >>> result = dm.solve(dm.Bilinear(), dm.CentralizedOptimistic(0.2), ring, steps=100)
        >>> result.metrics["consensus"] < 1e-20
        True
    """

    kind = "centralized"

    def runs_on(self, network: Network, sets: tuple[ConstraintSet | None, ...]) -> Network:
        return super().runs_on(network.centralized(), sets)
