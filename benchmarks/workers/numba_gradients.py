"""Ten agents with their own dense matrices, built in or as the user's numba gradients:
numba_gradients.py built-in|in-place|returning SIZE STEPS."""

import sys

import numpy as np
from numba import njit
from reporting import report

import dolmpi as dm

form, size, steps = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
matrices = np.eye(size) + np.random.default_rng(0).standard_normal((10, size, size)) / size


@njit(fastmath=True)
def grad_x(x, y, matrix, out):
    for i in range(len(x)):
        total = 0.0
        for j in range(len(y)):
            total += matrix[i, j] * y[j]
        out[i] = total


@njit(fastmath=True)
def grad_y(x, y, matrix, out):
    out[:] = 0
    for i in range(len(x)):
        for j in range(len(y)):
            out[j] += x[i] * matrix[i, j]


if form == "built-in":
    problem = dm.Bilinear(matrices=matrices, var_a=0, var_x=0, var_y=0)
else:
    returning = njit(lambda x, y, matrix: matrix @ y), njit(lambda x, y, matrix: x @ matrix)
    pair = returning if form == "returning" else (grad_x, grad_y)
    problem = dm.Custom(lambda k: dm.Local(*pair, data=matrices[k]), np.ones(size), np.ones(size))
result = dm.solve(problem, dm.DOL(0.01), dm.Network("ring", agents=10), steps=steps, verbose=False)
report(seconds_per_step=result.seconds_per_step)
