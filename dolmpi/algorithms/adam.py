"""Optimistic Adam over a network. F is the field (grad x, -grad y) and W = A.T."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dolmpi.algorithms.base import Algorithm
from dolmpi.engine.jit import compiled
from dolmpi.engine.step import Step
from dolmpi.engine.vector import Vector
from dolmpi.errors import InputError
from dolmpi.network import Network
from dolmpi.options import option
from dolmpi.sets import ConstraintSet


@dataclass(frozen=True)
class OptimisticAdam(Algorithm):
    """Optimistic Adam (Daskalakis, Ilyas, Syrgkanis and Zeng, 2018), with diffusion.

        g = F(z; sample),  m = beta1 m + (1 - beta1) g,  v = W (beta2 v + (1 - beta2) g^2)
        d = m / (sqrt(v) + epsilon), with Adam's bias corrections
        z <- W (z - mu (2 d - d_old))

    Agents combine v as well: if each divided by its own, the network would not be solving the
    pooled problem.

    Examples:
        >>> result = dm.solve(dm.NonconvexPL(), dm.OptimisticAdam(0.05), steps=500)
        >>> result.metrics["mse"] < 0.01
        True
    """

    kind = "adam"
    beta1: float = option(0.5, "decay of the gradient's mean", at_least=0, below=1)
    beta2: float = option(0.999, "decay of its mean square", at_least=0, below=1)
    epsilon: float = option(1e-8, "added to the divisor", above=0)

    def step(self, s: Step, z: Vector) -> Vector:
        field = self.estimate(s, z)
        old_mean, old_square = s.memory("mean"), s.memory("mean_square")
        mean = s.copy(self.beta1 * old_mean + (1 - self.beta1) * field)
        s.keep(old_mean, s.copy(mean))
        gradient = field.scaled(1, -1)  # as the problem wrote it, so no copy is made
        fresh = s.compute(_square, gradient, entrywise=True, on_tensors=_square_tensors)
        square = s.combine(own := self.beta2 * old_square + (1 - self.beta2) * fresh)
        square = s.keep(old_square, s.maximum(square, own / 2) if s.is_lossy else square)
        constants = self.beta1, self.beta2, self.epsilon
        direction = s.compute(
            _normalise,
            mean,
            square,
            constants=constants,
            entrywise=True,
            on_tensors=_normalise_tensors,
        )
        old_direction = s.memory("direction", start=direction)
        following = self.descend(s, z, 2 * direction - old_direction)
        s.keep(old_direction, s.copy(direction))
        return following

    def runs_on(self, network: Network, sets: tuple[ConstraintSet | None, ...]) -> Network:
        if any(rule and rule.kind != "box" for rule in sets):
            raise InputError(
                "adam scales each entry by itself, so a ball or a simplex would move its "
                "solution; use dol, or a box"
            )
        return super().runs_on(network, sets)


@compiled
def _corrections(steps: int, beta1: float, beta2: float, epsilon: float) -> tuple[float, float]:
    """With Adam's bias corrections, d = scale m / (sqrt(v) + floor). Gives those two."""
    root = math.sqrt(1 - beta2**steps)
    return root / (1 - beta1**steps), epsilon * root


@compiled
def _square(out: np.ndarray, field: np.ndarray, clock: np.ndarray) -> None:
    for row in range(len(out)):
        for at in range(out.shape[1]):
            out[row, at] = field[row, at] * field[row, at]


@compiled
def _normalise(
    out: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    clock: np.ndarray,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> None:
    factors = _corrections(clock[0] + 1, beta1, beta2, epsilon)
    scale, floor = out.dtype.type(factors[0]), out.dtype.type(factors[1])
    for row in range(len(out)):
        for at in range(out.shape[1]):
            out[row, at] = scale * mean[row, at] / (np.sqrt(square[row, at]) + floor)


def _square_tensors(out: Any, field: Any, clock: np.ndarray) -> None:
    out.copy_(field).square_()


def _normalise_tensors(out: Any, mean: Any, square: Any, clock: Any, *constants: float) -> None:
    scale, floor = _corrections(int(clock[0]) + 1, *constants)
    out.copy_(square).sqrt_().add_(floor).reciprocal_().mul_(mean).mul_(scale)
