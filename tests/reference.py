"""Every algorithm as a dense recursion, written from its source and sharing no code with dolmpi."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp

NX, NY = 3, 2
X, Y = slice(0, NX), slice(NX, None)


def directed_matrix(agents=5, seed=1):
    """Left-stochastic and far from symmetric: a directed ring with two chords."""
    rng = np.random.default_rng(seed)
    pattern = np.eye(agents) + np.roll(np.eye(agents), 1, axis=1)
    pattern[0, 2] = pattern[agents - 2, 1] = 1
    matrix = pattern * rng.uniform(0.5, 1.5, pattern.shape)
    return matrix / matrix.sum(axis=0)


def balanced_matrix(agents=5):
    """The averaging rule on a path with one chord: balanced, with unequal Perron weights."""
    pattern = np.eye(agents) + np.eye(agents, k=1)
    pattern[0, 2] = 1
    pattern = np.maximum(pattern, pattern.T)
    return pattern / pattern.sum(axis=0)


def perron(matrix):
    values, vectors = np.linalg.eig(matrix)
    vector = vectors[:, values.real.argmax()].real
    return vector / vector.sum()


class Agent:
    """A strongly monotone objective that is not affine, with noise that depends on the point."""

    def __init__(self, index, noise):
        rng = np.random.default_rng(100 + index)
        self.coupling = rng.standard_normal((NX, NY))
        self.pull_x, self.pull_y = rng.standard_normal(NX), rng.standard_normal(NY)
        self.x0, self.y0 = rng.dirichlet(np.ones(NX)), rng.dirichlet(np.ones(NY))
        self.rows, self.noise = 10 + 7 * index, noise

    def sample(self, rng):
        return self.noise * rng.standard_normal((NX, NY))

    def grad_x(self, x, y, batch):
        coupling = self.coupling if batch is None else self.coupling + batch
        return coupling @ y + x + 0.3 * np.tanh(x) + self.pull_x

    def grad_y(self, x, y, batch):
        coupling = self.coupling if batch is None else self.coupling + batch
        return coupling.T @ x - y + self.pull_y


def onto_simplex(v):
    level = brentq(lambda t: np.maximum(v - t, 0).sum() - 1, v.min() - 2, v.max(), xtol=1e-15)
    return np.maximum(v - level, 0)


PROJECTIONS = {
    "free": lambda v: v,
    "box": lambda v: np.clip(v, -0.2, 1.0),
    "ball": lambda v: v / max(np.linalg.norm(v), 1),
    "projected": onto_simplex,
    "entropic": lambda v: v - logsumexp(v),
}


class Recursion:
    """Rows are agents. `mixes(step)` gives the matrices A that one exchange applies in turn."""

    def __init__(self, mixes, p, *, noise, sets=("free", "free"), seed=0, pooled=True, **options):
        self.mixes, self.sets, self.options = mixes, sets, options
        self.agents = [Agent(k, noise) for k in range(len(p))]
        self.generators = [
            np.random.default_rng(s) for s in np.random.SeedSequence(seed).spawn(len(p))
        ]
        rows = np.array([agent.rows for agent in self.agents])
        self.gains = rows / rows.sum() / p if pooled else np.ones(len(p))
        self.noise, self.step, self.past = noise, 0, {}
        self.z = np.array([np.r_[agent.x0, agent.y0] for agent in self.agents])
        for kind, part in zip(sets, (X, Y), strict=True):
            if kind == "entropic":
                self.z[:, part] = np.log(self.z[:, part])

    def points(self, z):
        z = z.copy()
        for kind, part in zip(self.sets, (X, Y), strict=True):
            if kind == "entropic":
                z[:, part] = np.exp(z[:, part])
        return z

    def sampled(self, players="xy"):
        """The field as a function, on one sample an agent and player."""
        batches = [
            {name: agent.sample(rng) if self.noise else None for name in players}
            for agent, rng in zip(self.agents, self.generators, strict=True)
        ]

        def field(z):
            out = np.zeros_like(z)
            for k, (agent, point) in enumerate(zip(self.agents, self.points(z), strict=True)):
                if "x" in players:
                    out[k, X] = agent.grad_x(point[X], point[Y], batches[k]["x"])
                if "y" in players:
                    out[k, Y] = -agent.grad_y(point[X], point[Y], batches[k]["y"])
            return self.gains[:, None] * out

        return field

    def last(self, name, value, first=None):
        old = self.past.get(name, value if first is None else first)
        self.past[name] = value
        return old

    def mix(self, values):
        for matrix in self.mixes(self.step):
            values = matrix.T @ values
        return values

    def estimate(self, z, tag="", players="xy"):
        field, beta = self.sampled(players), self.options.get("storm")
        g = field(z)
        if beta and self.step:
            g = g + (1 - beta) * (self.past[tag + "g"] - field(self.past[tag + "at"]))
        self.past[tag + "g"], self.past[tag + "at"] = g, z
        return g

    def track(self, g, tag=""):
        v = self.mix(self.past.get(tag + "v", 0) + g - self.last(tag + "tracked", g, 0))
        self.past[tag + "v"] = v
        return v

    def move(self, z, g, mu, tag=""):
        if self.options.get("tracking"):
            g = self.track(g, tag)
        psi = z - mu * g
        if self.options.get("exact_diffusion"):
            phi = psi + self.past.get(tag + "u", 0) - self.last(tag + "psi", psi, 0)
            new = self.past[tag + "u"] = (phi + self.mix(phi)) / 2
        else:
            new = self.mix(psi)
        first, second = (PROJECTIONS[kind] for kind in self.sets)
        return np.array([np.r_[first(row[X]), second(row[Y])] for row in new])

    def next(self, kind, mu):
        z = self.z
        if kind in ("dol", "omwu", "centralized") and not self.options.get("storm"):
            field = self.sampled()
            return self.move(z, 2 * field(z) - field(self.last("z", z)), mu)
        if kind in ("dol", "omwu", "centralized", "single-call"):
            g = self.estimate(z)
            return self.move(z, 2 * g - self.last("field", g), mu)
        if kind in ("dgda", "mwu", "dm-hsgd"):
            return self.move(z, self.estimate(z), mu)
        if kind == "extragradient":
            half = self.move(z, self.estimate(z, "half"), mu, "half")
            return self.move(z, self.estimate(half), mu)
        if kind == "optimistic-moves":  # an optimizer's, which is here a plain gradient step
            d = self.track(self.estimate(z))
            return self.mix(z - mu * (2 * d - self.last("d", d)))
        if kind == "adam":
            g, t = self.estimate(z), self.step + 1
            m = self.past["m"] = 0.5 * self.past.get("m", 0) + 0.5 * g
            v = self.past["square"] = self.mix(0.999 * self.past.get("square", 0) + 0.001 * g**2)
            d = m / (1 - 0.5**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
            return self.move(z, 2 * d - self.last("d", d), mu)
        assert kind in ("dagda", "dagdam")
        betas = np.repeat([self.options.get("beta_x", 0), self.options.get("beta_y", 0)], [NX, NY])
        pushed, new = z + betas * (z - self.last("z", z)), z.copy()
        new[:, X] = self.move(pushed, self.estimate(z, "x", "x"), mu, "x")[:, X]
        new[:, Y] = self.move(pushed, self.estimate(new.copy(), "y", "y"), mu, "y")[:, Y]
        return new

    def run(self, kind, sizes):
        """The agents' points after one step for each (mu_x, mu_y)."""
        for pair in sizes:
            self.z = self.next(kind, np.repeat(pair, [NX, NY]))
            self.step += 1
        return self.points(self.z)
