"""The lasso as a saddle problem: min over x, max over y, of y.(A x - b) - |y|^2 / 2 + 0.1 |x|_1.

Each of five agents has its own noisy measurement of A and b.
"""

import numpy as np

import dolmpi as dm

AGENTS, WEIGHT = 5, 0.1
rng = np.random.default_rng(0)
A = rng.standard_normal((20, 12)) / 4 + 0.1 * rng.standard_normal((AGENTS, 20, 12))
b = A @ np.r_[2.0, -1.5, 1.0, np.zeros(9)] + 0.1 * rng.standard_normal((AGENTS, 20))


def agent(k):
    return dm.Local(lambda x, y, _: A[k].T @ y, lambda x, y, _: A[k] @ x - b[k] - y)


problem = dm.Custom(agent, np.zeros(12), np.zeros(20), x_set=dm.L1(WEIGHT))


def solve(**options):
    network = dm.Network("ring", agents=AGENTS)
    return dm.solve(problem, network=network, **options)


if __name__ == "__main__":
    print(solve().x.round(3))
