"""Seeded problems with sampled gradients, each built around a solution that it is not told."""

from typing import NamedTuple

import numpy as np
from numba import njit

import dolmpi as dm

KINDS = ("quadratic", "bilinear", "multiplying", "lopsided", "flat", "steep", "boxed", "slow")
GRAPHS = ("ring", "path", "star", "directed-ring", "one-peer-exponential", "complete")


class Data(NamedTuple):
    """With u = (z - solution) / units, the field in those units is

    matrix u + offset + weights . (exp(u) - 1, tanh(u), u^3) + (noise + growth |u|) * normal
    """

    solution: np.ndarray
    units: np.ndarray
    matrix: np.ndarray
    offset: np.ndarray
    weights: np.ndarray
    noise: float
    growth: float
    strength: float  # the objective's unit


@njit
def sample(rng, data):
    return rng.standard_normal(len(data.solution) // 2), data


@njit
def field(x, y, batch, first, sign):
    normal, data = batch
    u, square, out = np.empty(2 * len(x)), 0.0, np.empty(len(x))
    for at in range(len(u)):
        u[at] = ((x[at] if at < len(x) else y[at - len(x)]) - data.solution[at]) / data.units[at]
        square += u[at] ** 2 / len(u)
    for at in range(len(x)):
        row, own = first + at, u[first + at]
        value = data.offset[row] + (data.noise + data.growth * square**0.5) * normal[at]
        for column in range(len(u)):
            value += data.matrix[row, column] * u[column]
        value += data.weights[1] * np.tanh(own) + data.weights[2] * own**3
        value += data.weights[0] * np.expm1(own) if data.weights[0] else 0.0
        out[at] = sign * data.strength * value / data.units[row]
    return out


@njit
def grad_x(x, y, batch):
    return field(x, y, batch, 0 * len(x), 1.0)


@njit
def grad_y(x, y, batch):
    return field(x, y, batch, len(x), -1.0)


class Case(NamedTuple):
    problem: dm.Custom
    network: dm.Network
    solution: np.ndarray

    def error(self, result):
        found = np.r_[result.x, result.y]
        return np.linalg.norm(found - self.solution) / np.linalg.norm(self.solution)


def draw(kind, seed, noise=0.05):
    """Agents pull apart far more than the noise does, and each player has its own unit."""
    rng = np.random.default_rng([KINDS.index(kind), seed])
    size, agents = rng.choice([1, 2, 5]), int(rng.integers(2, 7))
    *units, strength = 10.0 ** rng.integers(-6, 7, 3)
    units = np.repeat(units, size)
    solution = rng.choice([-1, 1], 2 * size) * rng.uniform(1, 2, 2 * size)
    own = {"quadratic": 1, "boxed": 1, "slow": np.geomspace(0.02, 1, size)}.get(kind, 0)
    coupling = {"flat": 0, "slow": 0.02}.get(kind, 1) * np.linalg.qr(rng.normal(size=(size,) * 2))[
        0
    ]
    own = np.diag(own * np.ones(size))
    matrices = np.block([[own, coupling], [-coupling.T, own]]) * _around(rng, 1, 0.5, agents, 1, 1)
    offsets, sets = _around(rng, 0, 2, agents, 2 * size), {}
    if kind == "boxed":  # every other bound binds, some of them only just
        binds = np.arange(2 * size) % 2 == 0
        offsets -= binds * rng.choice([0, 0.02, 1], 2 * size)
        uppers = np.split(np.where(binds, solution, 5) * units, 2)
        sets = {"x_set": dm.Box(upper=uppers[0]), "y_set": dm.Box(upper=uppers[1])}
    weights = np.array([kind == name for name in ("lopsided", "flat", "steep")], float)
    noise, growth = noise * (0.05 if kind == "slow" else 1), 3.0 * (kind == "multiplying")
    start = (
        solution + rng.choice([-1, 1], 2 * size) * {"flat": 20, "steep": 8}.get(kind, 2)
    ) * units

    def agent(k):
        data = Data(
            solution * units, units, matrices[k], offsets[k], weights, noise, growth, strength
        )
        return dm.Local(grad_x, grad_y, sample, data=data)

    failures = float(rng.choice([0, 0, 0.2]))
    network = dm.Network(str(rng.choice(GRAPHS)), agents=agents, link_failure=failures)
    return Case(dm.Custom(agent, *np.split(start, 2), **sets), network, solution * units)


def _around(rng, mean, spread, *shape):
    """Values for each agent that average to `mean`."""
    values = spread * rng.uniform(-1, 1, shape)
    return mean + values - values.mean(axis=0)
