"""Squared norms that need no temporary array, and give a row the same bits wherever it lies."""

import numpy as np

from dolmpi.engine.jit import compiled, inlined


@inlined(fastmath={"reassoc"})
def squared_norm(vector: np.ndarray) -> float:
    total = 0.0
    for at in range(len(vector)):
        total += np.float64(vector[at]) ** 2
    return total


@inlined(fastmath={"reassoc"})
def dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for at in range(len(first)):
        total += np.float64(first[at]) * second[at]
    return total


def squared_norms(rows: np.ndarray) -> np.ndarray:
    squares = np.empty(len(rows))
    _squared_norms(np.require(rows, requirements=["C", "W"]), squares)
    return squares


@compiled
def _squared_norms(rows: np.ndarray, squares: np.ndarray) -> None:
    for row in range(len(rows)):
        squares[row] = squared_norm(rows[row])
