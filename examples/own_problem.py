"""A problem of your own: least squares, as the saddle form of |A w - b|^2 / 2 for the pooled rows.

    J_k(w, y) = y.(A_k w - b_k) - |y|^2 / 2 + ridge |w|^2 / 2,    A_k = E[u u^T],  b_k = E[t u]

Run `dolmpi run own_problem.toml -n 2`, or `python own_problem.py`. The three functions are
numba's, so steps need no Python; without `@njit` they give the same answer more slowly.
"""

import numpy as np
from numba import njit

import dolmpi as dm

BATCH = 16


@njit
def sample(rng, data):
    features, targets, ridge = data
    rows = rng.integers(0, len(targets), BATCH)
    return features[rows], targets[rows], ridge


@njit
def grad_w(w, y, batch):
    features, _, ridge = batch
    return (features @ y) @ features / BATCH + ridge * w


@njit
def grad_y(w, y, batch):
    features, targets, _ = batch
    return (features @ w - targets) @ features / BATCH - y


def problem(size=5, ridge=0.001):
    """The keys of the spec's [problem] section arrive here."""
    truth = np.linspace(-1, 1, size)

    def agent(k):
        rng = np.random.default_rng(k)  # stands in for reading agent k's file
        features = rng.standard_normal((100 * (k + 1), size))
        targets = features @ truth + 0.1 * rng.standard_normal(len(features))
        data = features, targets, ridge
        return dm.Local(grad_w, grad_y, sample, data=data, rows=len(targets))

    def metrics(w, y):
        return {"error": np.linalg.norm(w - truth)}

    return dm.Custom(agent, x0=np.zeros(size), y0=np.zeros(size), metrics=metrics)


if __name__ == "__main__":
    dm.solve(problem(), network=dm.Network("ring", agents=4))
