"""Extragradient. F is the field (grad x, -grad y) and W = A.T."""

from dataclasses import dataclass

from dolmpi.algorithms.base import Algorithm
from dolmpi.engine.step import Step
from dolmpi.engine.vector import Vector


@dataclass(frozen=True)
class Extragradient(Algorithm):
    """Korpelevich's (1976) look-ahead, with a diffusion and an independent sample in each half.

        h = W (z - mu F(z; sample)),  z <- W (z - mu F(h; another sample))

    Each half has its own estimator and correction. On entropic simplices it is mirror-prox.

    Examples:
        >>> result = dm.solve(dm.NonconvexPL(), dm.Extragradient(0.02), steps=500)
        >>> result.metrics["mse"] < 0.01
        True
    """

    kind = "extragradient"

    def step(self, s: Step, z: Vector) -> Vector:
        ahead = self.descend(s, z, self.estimate(s, z))
        return self.descend(s, z, self.estimate(s, ahead))
