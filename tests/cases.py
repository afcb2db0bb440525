"""The reference's problem and settings, as dolmpi takes them."""

from reference import Agent

import dolmpi as dm
from dolmpi.algorithms import ALGORITHMS

SETS = {
    "free": None,
    "box": dm.Box(-0.2, 1.0),
    "ball": dm.Ball(1.0),
    "projected": dm.Simplex(entropic=False),
    "entropic": dm.Simplex(),
}
OWN_OPTIONS = {
    "dagdam": {"beta_x": -0.3, "beta_y": 0.2},
    "dm-hsgd": {"tracking": True, "storm": 0.3},
}
SIZES = 0.04, 0.03


def problem(noise=0.2, sets=("free", "free")):
    def local(k):
        own = Agent(k, noise)
        sample = own.sample if noise else None
        return dm.Local(own.grad_x, own.grad_y, sample, rows=own.rows, x0=own.x0, y0=own.y0)

    first = Agent(0, noise)
    return dm.Custom(local, first.x0, first.y0, x_set=SETS[sets[0]], y_set=SETS[sets[1]])


def algorithm(kind, **options):
    return ALGORITHMS[kind](*SIZES, **OWN_OPTIONS.get(kind, {}) | options)


def natural_sets(kind):
    return ("entropic", "entropic") if kind in ("omwu", "mwu") else ("free", "free")
