"""Seeded tables, and quiet runs on them."""

import networkx as nx
import numpy as np
import pandas as pd

import dolmpi as dm
from dolmpi.comm.world import World
from dolmpi.problems.site import Site

# Agent 0 speaks to everyone, so its Perron weight is far above the others'.
IRREGULAR = nx.DiGraph([(0, 1), (1, 2), (2, 3), (3, 0), (0, 2), (0, 3), (1, 3)])


def saved(frame, folder, name="table.csv"):
    frame.to_csv(folder / name, index=False)
    return folder / name


def customers(rows=400, seed=0, towns=2):
    """Unscaled, correlated numbers; many towns make the features sparse. The regions, which are
    of very unequal sizes, follow different rules."""
    rng = np.random.default_rng(seed)
    region = rng.choice(4, rows, p=[0.04, 0.06, 0.15, 0.75])
    numbers = rng.normal(size=(rows, 3)) + region[:, None] / 2
    rules = np.array([[2.0, -1, 0], [1, 1, -1], [0, 2, 1], [1, 0, 2]])
    signal = (numbers * rules[region]).sum(axis=1) - region
    return pd.DataFrame(
        {
            "age": 40 + 10 * numbers[:, 0],
            "tenure": 5 + numbers[:, 0] + 0.1 * numbers[:, 1],
            "income": 5e4 + 1e4 * numbers[:, 2],
            "town": [f"town {chr(97 + at)}" for at in rng.integers(towns, size=rows)],
            "region": np.array(["east", "north", "south", "west"])[region],
            "bought": np.where(signal + rng.logistic(size=rows) > 1, "yes", "no"),
            "spent": 300 + 20 * (signal + rng.normal(size=rows)),
        }
    )


def walk(rows=600, seed=0, states=6):
    """A random walk on a line, which ends at its top, logged under another policy."""
    rng = np.random.default_rng(seed)
    state, is_up = rng.integers(states, size=rows), rng.random(rows) < 0.5
    following = np.maximum(state + np.where(is_up, 1, -1), 0)
    return pd.DataFrame(
        {
            "episode": np.arange(rows) // 10,
            "state": state,
            "next_state": np.where(following < states, following, np.nan),
            "reward": np.cos(state) - 2 + 0.1 * rng.normal(size=rows),
            "done": following == states,
            "rho": np.where(is_up, 1.4, 0.6),
        }
    )


def solve(problem, network=4, algorithm=None, **keys):
    network = dm.Network("ring", agents=network) if isinstance(network, int) else network
    keys = {"verbose": False, "every": 1000, "evaluate_every": 3000} | keys
    return dm.solve(problem, algorithm, network, **keys)


def build(problem, agents=3):
    return problem.build(Site(World(), np.full(agents, 1 / agents), "pooled", 0))


def check_restarts(problem):
    """A default run that is restored early, or just before its end, is the unbroken run."""
    whole = dm.solve(problem, network=IRREGULAR, verbose=False)
    assert whole.status == "converged"
    for steps in (2, 7, whole.steps - 1):
        with (
            dm.start(problem, network=IRREGULAR) as first,
            dm.start(problem, network=IRREGULAR) as second,
        ):
            first.step(steps)
            second.restore(first.state())
            second.step(10_000)
            result = second.result()
        assert (result.steps, result.metrics) == (whole.steps, whole.metrics)
        assert (result.x == whole.x).all()
        np.testing.assert_equal(result.history, whole.history)
