"""Kernels that map a range of each row's columns from `source` into `out`."""

import math

import numpy as np

from dolmpi.engine.jit import compiled
from dolmpi.engine.norms import squared_norm
from dolmpi.engine.segments import StepSizeOf, present_step_size


@compiled
def clip(
    source: np.ndarray, out: np.ndarray, first: int, stop: int, lower: np.ndarray, upper: np.ndarray
) -> None:
    for row in range(len(out)):
        given, nearest = source[row, first:stop], out[row, first:stop]
        for at in range(len(given)):
            nearest[at] = np.minimum(np.maximum(given[at], lower[at]), upper[at])


@compiled
def onto_ball(source: np.ndarray, out: np.ndarray, first: int, stop: int, radius: float) -> None:
    for row in range(len(out)):
        given, nearest = source[row, first:stop], out[row, first:stop]
        factor = radius / max(math.sqrt(squared_norm(given)), radius)
        for at in range(len(given)):
            nearest[at] = factor * given[at]


@compiled
def soft_threshold(
    source: np.ndarray,
    out: np.ndarray,
    first: int,
    stop: int,
    weights: np.ndarray,
    step: StepSizeOf,
) -> None:
    size = present_step_size(step)
    for row in range(len(out)):
        given, shrunk = source[row, first:stop], out[row, first:stop]
        for at in range(len(given)):
            reach = size * weights[at]
            shrunk[at] = given[at] - np.minimum(np.maximum(given[at], -reach), reach)


@compiled(fastmath={"reassoc"})
def onto_simplices(source: np.ndarray, out: np.ndarray, edges: np.ndarray) -> None:
    """Michelot's method: raise the level until the entries above it exceed it by 1 in all."""
    for place in range(len(out) * (len(edges) - 1)):
        row, simplex = place // (len(edges) - 1), place % (len(edges) - 1)
        first, stop = edges[simplex], edges[simplex + 1]
        given, nearest = source[row, first:stop], out[row, first:stop]
        level, above = -np.inf, len(given) + 1
        while True:
            total, count = 0.0, 0
            for at in range(len(given)):
                total += given[at] if given[at] > level else 0.0
                count += given[at] > level
            if count >= above or count == 0:
                break
            level, above = (total - 1) / count, count
        for at in range(len(given)):
            nearest[at] = np.maximum(given[at] - level, 0.0)


@compiled
def normalise_logarithms(source: np.ndarray, out: np.ndarray, edges: np.ndarray) -> None:
    for place in range(len(out) * (len(edges) - 1)):
        row, simplex = place // (len(edges) - 1), place % (len(edges) - 1)
        first, stop = edges[simplex], edges[simplex + 1]
        given, normalised = source[row, first:stop], out[row, first:stop]
        top, total = -np.inf, 0.0
        for value in given:
            top = max(top, value)
        for value in given:
            total += math.exp(value - top)
        shift = math.log(total)
        for at in range(len(given)):
            normalised[at] = given[at] - top - shift
