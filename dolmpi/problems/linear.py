"""A linear model's scores, losses and curvature on rows of features."""

import math

import numpy as np

from dolmpi.data.rows import Rows, row_add, row_dot
from dolmpi.engine.draws import uniform
from dolmpi.engine.jit import compiled, inlined

# The logistic loss bends by 1/4 at a margin of zero, and by about this at a trained model's.
# Steps from it are stable even at the start, since descent tolerates twice what rotation does.
LOGISTIC_BEND = 0.14

_MEASURED_ROWS, _ITERATIONS = 4096, 10  # of the power iteration, for each agent


@inlined
def row_score(features: Rows, row: int, z: np.ndarray, intercept: bool) -> float:
    return row_dot(features, row, z) + (z[features.width] if intercept else 0.0)


@inlined
def add_slope(features: Rows, row: int, slope: float, out: np.ndarray, intercept: bool) -> None:
    """Add the gradient of slope * `row_score`."""
    row_add(features, row, slope, out)
    if intercept:
        out[features.width] += slope


@inlined
def logistic_loss(margin: float) -> float:
    return max(-margin, 0.0) + math.log1p(math.exp(-abs(margin)))


@inlined
def logistic_slope(margin: float) -> float:
    return -1 / (1 + math.exp(margin))


@compiled(allocates=True)
def score_curvatures(
    features: Rows, bounds: np.ndarray, weights: np.ndarray, intercept: bool
) -> np.ndarray:
    """For each agent, the top eigenvalue of the mean of weight * row row^T; and one row's own,
    averaged with itself as the weight, so that the rare large rows that upset a step count."""
    found, width = np.zeros((2, len(bounds) - 1)), features.width + 1
    direction, image = np.empty(width), np.empty(width)
    for agent in range(len(bounds) - 1):
        first, stop = bounds[agent], bounds[agent + 1]
        total, squares = 1e-300, 0.0
        for row in range(first, stop):
            size = 1.0 * intercept
            for at in range(features.starts[row], features.starts[row + 1]):
                size += features.values[at] * features.values[at]
            size *= weights[row]
            total, squares = total + size, squares + size * size
        found[1, agent] = squares / total
        for at in range(width):
            image[at] = uniform(np.uint64(0), at) - 0.25
        stride, norm = (stop - first) // _MEASURED_ROWS + 1, 1.0
        for _ in range(_ITERATIONS):
            for at in range(width):
                direction[at], image[at] = image[at] / norm, 0.0
            for row in range(first, stop, stride):
                slope = weights[row] * row_score(features, row, direction, intercept)
                add_slope(features, row, slope * stride / (stop - first), image, intercept)
            square = 1e-300
            for at in range(width):
                square += image[at] * image[at]
            found[0, agent] = norm = math.sqrt(square)
    return found


@compiled
def ordered_pairs(positives: np.ndarray, negatives: np.ndarray) -> float:
    """Of two sorted lists of scores: in how many pairs the first is higher. Ties count half."""
    below = not_above = total = 0
    for score in positives:
        while below < len(negatives) and negatives[below] < score:
            below += 1
        not_above = max(not_above, below)
        while not_above < len(negatives) and negatives[not_above] <= score:
            not_above += 1
        total += below + not_above
    return total / 2
