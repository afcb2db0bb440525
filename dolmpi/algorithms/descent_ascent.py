"""Gradient descent-ascent without optimism. F is the field (grad x, -grad y) and W = A.T."""

from dataclasses import dataclass

from dolmpi.algorithms.base import Algorithm
from dolmpi.engine.step import Step
from dolmpi.engine.vector import Vector
from dolmpi.errors import InputError
from dolmpi.network import Network
from dolmpi.options import option
from dolmpi.sets import ConstraintSet


def require_entropic(kind: str, sets: tuple[ConstraintSet | None, ...], instead: str) -> None:
    if not all(rule and rule.in_log_space for rule in sets):
        raise InputError(f"{kind} needs both players on entropic simplices; use {instead} here")


@dataclass(frozen=True)
class DGDA(Algorithm):
    """Diffusion gradient descent-ascent, a rival in Cai, Alghunaim and Sayed.

    z <- W (z - mu F(z; sample))

    Examples:
        >>> result = dm.solve(dm.NonconvexPL(), dm.DGDA(0.02), steps=500)
        >>> result.metrics["mse"] < 0.01
        True
    """

    kind = "dgda"

    def step(self, s: Step, z: Vector) -> Vector:
        return self.descend(s, z, self.estimate(s, z))


@dataclass(frozen=True)
class MWU(DGDA):
    """Multiplicative Weights, as in Daskalakis and Panageas: DGDA on entropic simplices.

    z <- z exp(-mu F(z)), normalised

    Examples:
        >>> result = dm.solve(dm.MatrixGame([[2, 0], [0, 1]]), dm.MWU(0.02), steps=5000)
        >>> result.y_average.round(1)  # the time average converges, and the iterates cycle
        array([0.3, 0.7])
    """

    kind = "mwu"

    def runs_on(self, network: Network, sets: tuple[ConstraintSet | None, ...]) -> Network:
        require_entropic(self.kind, sets, instead="dgda")
        return super().runs_on(network, sets)


@dataclass(frozen=True, kw_only=True)
class DMHSGD(DGDA):
    """DM-HSGD (Xian, Huang, Zhang and Huang, 2021): DGDA with STORM and tracking.

    g = F(z; sample) + (1 - beta) (g_old - F(z_old; sample))
    v = W (v + g - g_old),  z <- project(W (z - mu v))

    Examples:
        >>> result = dm.solve(dm.NonconvexPL(), dm.DMHSGD(0.02, storm=0.2), steps=500)
        >>> result.metrics["mse"] < 0.01
        True
    """

    kind = "dm-hsgd"
    tracking: bool = option(True, "track the pooled direction")
    storm: float | None = option(0.1, "the fresh gradient's weight beta", above=0, at_most=1)


@dataclass(frozen=True)
class DAGDA(Algorithm):
    """Diffusion alternating descent-ascent, after Yang, Kiyavash and He (2020).

    x <- W (x - mu_x grad_x(x, y)),  then with that x,  y <- W (y + mu_y grad_y(x, y))

    Examples:
        >>> result = dm.solve(dm.NonconvexPL(), dm.DAGDA(0.02), steps=500)
        >>> result.metrics["mse"] < 0.01
        True
    """

    kind = "dagda"

    def step(self, s: Step, z: Vector) -> Vector:
        return self.alternate(s, z, start=z)

    def alternate(self, s: Step, z: Vector, start: Vector) -> Vector:
        x = self.descend(s, start.x, self.estimate(s, z, "x"))
        y = self.descend(s, start.y, self.estimate(s, x + z.y, "y"))
        return x + y


@dataclass(frozen=True)
class DAGDAM(DAGDA):
    """DAGDA with heavy-ball momentum, after Gidel and others (2019). Negative momentum damps games.

    x <- W (x + beta_x (x - x_old) - mu_x grad_x(x, y)),  then y likewise, with that x

    Examples:
        >>> result = dm.solve(dm.NonconvexPL(), dm.DAGDAM(0.02, beta_x=-0.5), steps=500)
        >>> result.metrics["mse"] < 0.01
        True
    """

    kind = "dagdam"
    beta_x: float = option(-0.3, "the minimiser's momentum", above=-1, below=1)
    beta_y: float | None = option(None, "the maximiser's; beta_x if absent", above=-1, below=1)

    def step(self, s: Step, z: Vector) -> Vector:
        beta_y = self.beta_x if self.beta_y is None else self.beta_y
        momentum = (z - s.previous("previous", z)).scaled(self.beta_x, beta_y)
        return self.alternate(s, z, start=z + momentum)
