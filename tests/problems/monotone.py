"""Seeded monotone problems whose solutions are known without dolmpi, on networks of every kind.

A solution is planted, by choosing the linear terms that make a given point optimal, or comes from
a linear program. Problems are made in natural units, and then each player and the objective get
units of their own.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.optimize import linprog
from scipy.special import expit

import dolmpi as dm

GRAPHS = [
    *("ring", "path", "star", "grid", "complete", "directed-ring", "exponential"),
    *("one-peer-exponential", "random", "geometric", ["ring", "star"]),
]
CHANGES = [
    *[{}] * 5,
    {"link_failure": 0.2},
    {"sleep": 0.15},
    {"local_steps": 3},
    {"link_failure": 0.1, "sleep": 0.1},
]


@dataclass(frozen=True)
class Case:
    """`fields(z, k)` is (grad x, -grad y) of the agents k, an index or a slice, at z[k]."""

    fields: Callable
    start: np.ndarray
    solution: np.ndarray
    size_x: int
    sets: tuple = (None, None)
    name: str = ""
    rows: np.ndarray = field(default=None, repr=False)
    network: dm.Network = None
    units: tuple = (1.0, 1.0)  # of the players
    worth: float = 1.0  # the objective's unit

    def problem(self, dtype=float, **keys):
        split = self.size_x

        def agent(k):
            return dm.Local(
                lambda x, y, _: self.fields(np.concatenate([x, y]), k)[:split],
                lambda x, y, _: -self.fields(np.concatenate([x, y]), k)[split:],
                rows=self.rows[k],
            )

        x0, y0 = np.split(self.start.astype(dtype), [split])
        return dm.Custom(agent, x0, y0, x_set=self.sets[0], y_set=self.sets[1], **keys)

    def error(self, x, y):
        """The larger of the two players' relative errors."""
        pairs = zip((x, y), np.split(self.solution, [self.size_x]), strict=True)
        return max(np.linalg.norm(found - true) / np.linalg.norm(true) for found, true in pairs)


class _Draw:
    """The random parts of one problem."""

    def __init__(self, rng, agents):
        self.rng, self.agents = rng, agents
        self.rows = rng.integers(10, 100, agents).astype(float)
        self.spread = rng.choice([0.1, 0.5, 1.5])  # how much agents differ
        self.condition = 10 ** rng.uniform(0, 4)
        self.sizes = rng.integers(2, 13, 2)

    def centred(self, *shape):
        """A random array for each agent, which pool to zero."""
        values = self.spread * self.rng.standard_normal((self.agents, *shape))
        return values - np.average(values, 0, self.rows)

    def rotation(self, size):
        return np.linalg.qr(self.rng.standard_normal((size, size)))[0]

    def spectrum(self, size, condition):
        return condition ** -np.r_[0, self.rng.uniform(0, 1, size - 2), 1]

    def curvature(self, size, condition):
        """A positive definite matrix for each agent."""
        basis, unlike = self.rotation(size), np.exp(self.centred(1, size) / 2)
        return basis * self.spectrum(size, condition) * unlike @ basis.T

    def coupling(self, rows, columns, condition):
        rank = min(rows, columns)
        left, right = self.rotation(rows)[:, :rank], self.rotation(columns)[:rank]
        common = left * self.spectrum(rank, condition) @ right
        return common + self.centred(rows, columns) / np.sqrt(rows + columns)

    def linear(self, condition, strength):
        """Each agent's matrix for x'Px / 2 + strength x'By - y'Qy / 2."""
        P, Q = (self.curvature(size, condition) for size in self.sizes)
        return _joined(P, strength * self.coupling(*self.sizes, condition), Q)

    def plant(self, shape, distance=1.0, solution=None, pull=0.0):
        """The case with fields shape(z - solution, k) plus constants. At the solution they pool
        to `pull`, which constraints must bear."""
        size, everyone = self.sizes.sum(), slice(None)
        solution = self.rng.standard_normal(size) if solution is None else solution
        there = np.average(shape(np.zeros((self.agents, size)), everyone), 0, self.rows)
        offsets = self.centred(size) + pull - there
        start = solution + distance * self.rng.standard_normal(size)
        start *= distance != 1 or self.rng.integers(2)

        def fields(z, k):
            return shape(z - solution, k) + offsets[k]

        return Case(fields, start, solution, self.sizes[0])


def _joined(P, B, Q):
    return np.block([[P, B], [-B.transpose(0, 2, 1), Q]])


def _skew(B):
    agents, rows, columns = B.shape
    return _joined(np.zeros((agents, rows, rows)), B, np.zeros((agents, columns, columns)))


def _times(matrices, z):
    return (matrices @ z[..., None])[..., 0]


def quadratic(draw):
    M = draw.linear(draw.condition, 10 ** draw.rng.uniform(-3, 1))
    return draw.plant(lambda z, k: _times(M[k], z))


def bilinear(draw):
    draw.sizes[1] = draw.sizes[0]
    M = _skew(draw.coupling(*draw.sizes, draw.condition))
    return draw.plant(lambda z, k: _times(M[k], z))


def logistic(draw):
    """x fits 20 rows an agent with a ridge, against a quadratic opponent."""
    (size, other), rng = draw.sizes, draw.rng
    features = rng.standard_normal((draw.agents, 20, size)) + draw.centred(1, size)
    features = features * draw.spectrum(size, draw.condition**0.5) @ draw.rotation(size)
    features = np.pad(features, ((0, 0), (0, 0), (0, other)))
    margins, ridge = rng.standard_normal((draw.agents, 20)), np.eye(size) / draw.condition / 10
    M = _joined(
        np.tile(ridge, (draw.agents, 1, 1)),
        10 ** rng.uniform(-3, 0) * draw.coupling(size, other, 10),
        draw.curvature(other, 10),
    )

    def shape(z, k):
        chances = expit(_times(features[k], z) + margins[k])
        return _times(M[k], z) + _times(features[k].swapaxes(-1, -2), chances) / 20

    return draw.plant(shape, distance=rng.choice([1, 5]))


def _separable(draw, slope, distance):
    """Each player's objective sums a convex function, with this slope, over rotated axes."""
    size_x, size_y = draw.sizes
    axes = _joined(
        draw.rotation(size_x)[None], np.zeros((1, *draw.sizes)), draw.rotation(size_y)[None]
    )[0]
    weights = draw.spectrum(size_x + size_y, draw.condition**0.5)
    weights = weights * np.exp(draw.centred(size_x + size_y) / 2)
    shifts = draw.centred(size_x + size_y) / 2
    M = _skew(draw.rng.choice([0, 0.01, 1]) * draw.coupling(size_x, size_y, 10))

    def shape(z, k):
        return weights[k] * slope(z @ axes + shifts[k]) @ axes.T + _times(M[k], z)

    return draw.plant(shape, distance)


def flat(draw):
    slope = [np.tanh, np.arctan, lambda t: t / np.sqrt(1 + t * t)][draw.rng.integers(3)]
    return _separable(draw, slope, distance=10 ** draw.rng.uniform(0.5, 3))


def steep(draw):
    if draw.rng.integers(2):
        return _separable(draw, np.sinh, distance=draw.rng.uniform(2, 10))
    return _separable(draw, lambda t: t + t**3, distance=10 ** draw.rng.uniform(0.5, 3))


def constrained(draw):
    M = draw.linear(draw.condition, 10 ** draw.rng.uniform(-2, 1))
    sets, points, pulls = zip(*(_bound(draw.rng, size) for size in draw.sizes), strict=True)
    solution, pull = np.concatenate(points), np.concatenate(pulls)
    case = draw.plant(lambda z, k: _times(M[k], z), solution=solution, pull=pull)
    start = [
        np.full(len(part), 1 / len(part)) if isinstance(rule, dm.Simplex) else part
        for rule, part in zip(sets, np.split(case.start, [case.size_x]), strict=True)
    ]
    return replace(case, sets=sets, start=np.concatenate(start))


def _bound(rng, size):
    """A set, a point on its boundary, and a field that presses the point against it."""
    point, force = rng.standard_normal(size), 10 ** rng.uniform(-2, 0, size)
    match rng.integers(3):
        case 0:
            point = point.clip(-1, 1)
            return dm.Box(-1, 1), point, -force * np.trunc(point)
        case 1:
            radius = np.linalg.norm(point)
            return dm.Ball(radius), point, -force[0] * point / radius
    point = np.maximum(point - np.quantile(point, 0.3), 0)
    return dm.Simplex(bool(rng.integers(2))), point / point.sum(), force * (point == 0) + 1


def game(draw):
    payoffs = draw.rng.standard_normal(draw.sizes)
    M = _skew(payoffs + draw.centred(*draw.sizes))
    solution = np.concatenate([_minimiser(payoffs), _minimiser(-payoffs.T)])
    start, simplex = np.repeat(1 / draw.sizes, draw.sizes), dm.Simplex(bool(draw.rng.integers(2)))
    return Case(lambda z, k: _times(M[k], z), start, solution, draw.sizes[0], (simplex, simplex))


def _minimiser(payoffs):
    """The x that attains min over x of max over y of x' payoffs y."""
    positive = payoffs - payoffs.min() + 1
    x = linprog(-np.ones(len(positive)), positive.T, np.ones(positive.shape[1])).x
    return x / x.sum()


FAMILIES = [quadratic, bilinear, logistic, flat, steep, constrained, game]


def draw_case(seed):
    """Consecutive seeds go through the families, the graphs and the ways a network changes."""
    rng = np.random.default_rng(seed)
    family, graph = FAMILIES[seed % len(FAMILIES)], GRAPHS[seed % len(GRAPHS)]
    draw, change = _Draw(rng, int(rng.integers(3, 17))), CHANGES[seed % len(CHANGES)]
    case = _rescaled(family(draw), rng)
    name = " ".join([family.__name__, str(seed), "on", str(draw.agents), str(graph), *change])
    network = dm.Network(graph, agents=draw.agents, **change)
    return replace(case, name=name, rows=draw.rows, network=network)


def insoluble(case, seed):
    """A case whose x is free, with one more entry that runs down an endless slope."""
    rng = np.random.default_rng(seed)
    slope = [np.ones_like, np.exp, expit, lambda t: 2 + np.tanh(t)][rng.integers(4)]
    steepness, unit = 10 ** rng.uniform(-3, 0) * case.worth / case.units[0], case.units[0]

    def fields(z, k):
        return np.concatenate([steepness * slope(z[:1] / unit), case.fields(z[1:], k)])

    start, solution = np.r_[0, case.start], np.r_[np.nan, case.solution]
    return replace(case, fields=fields, start=start, solution=solution, size_x=case.size_x + 1)


def _rescaled(case, rng):
    """In half of the cases: players in units from 1e-7 to 1e7, and gradients likewise."""
    if rng.integers(2):
        return case
    units = [
        1.0 if isinstance(rule, dm.Simplex) else 10 ** rng.uniform(-7, 7) for rule in case.sets
    ]
    worth = 10 ** rng.uniform(np.log10(max(units)) - 7, np.log10(min(units)) + 7)
    unit = np.repeat(units, [case.size_x, len(case.start) - case.size_x])
    sets = tuple(map(_scaled_set, case.sets, units))
    return Case(
        lambda z, k: worth / unit * case.fields(z / unit, k),
        unit * case.start,
        unit * case.solution,
        case.size_x,
        sets,
        units=tuple(units),
        worth=worth,
    )


def _scaled_set(rule, unit):
    if isinstance(rule, dm.Box):
        return dm.Box(unit * rule.lower, unit * rule.upper)
    return dm.Ball(unit * rule.radius) if isinstance(rule, dm.Ball) else rule
