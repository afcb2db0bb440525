"""Kernels for a chunk of rows under a linear model with one output or several.

x holds each output's weights and intercept in turn. `scores` and `slopes` have a line for each
output, and a column for each of the chunk's rows.
"""

import numpy as np

from dolmpi.data.rows import Rows
from dolmpi.engine.jit import compiled, inlined
from dolmpi.problems.linear import add_slope, row_score

_BLOCK = 4  # dense rows that share each read of the weights


@compiled
def write_scores(
    features: Rows, rows: np.ndarray, x: np.ndarray, intercept: bool, scores: np.ndarray
) -> None:
    size = features.width + intercept
    if _is_blocked(features, len(scores)):
        for at in range(0, len(rows), _BLOCK):
            for output in range(len(scores)):
                weights = x[output * size :]
                offset = weights[features.width] if intercept else 0.0
                found = _score_block(features, rows[at:], weights)
                for place in range(min(_BLOCK, len(rows) - at)):
                    scores[output, at + place] = found[place] + offset
        return
    for output in range(len(scores)):
        weights, line = x[output * size :], scores[output]
        for at in range(len(rows)):
            line[at] = row_score(features, rows[at], weights, intercept)


@compiled
def add_slopes(
    features: Rows, rows: np.ndarray, slopes: np.ndarray, intercept: bool, out: np.ndarray
) -> None:
    """Add the gradient in x of the sum of slope * score."""
    size = features.width + intercept
    blocked = len(rows) - len(rows) % _BLOCK if _is_blocked(features, len(slopes)) else 0
    for at in range(0, blocked, _BLOCK):
        for output in range(len(slopes)):
            own, line = out[output * size :], slopes[output, at:]
            _add_block(features, rows[at:], line, own)
            if intercept:
                own[features.width] += line[0] + line[1] + line[2] + line[3]
    for output in range(len(slopes)):
        own, line = out[output * size :], slopes[output]
        for at in range(blocked, len(rows)):
            if line[at]:
                add_slope(features, rows[at], line[at], own, intercept)


@inlined
def _is_blocked(features: Rows, outputs: int) -> bool:
    return outputs > 1 and len(features.values) > 0 and len(features.columns) == 0


@inlined
def _block(features: Rows, rows: np.ndarray) -> tuple[np.ndarray, ...]:
    """A short block repeats its last row, so that no score depends on where a rank's rows end."""
    values, starts, last = features.values, features.starts, len(rows) - 1
    a, b, c, d = rows[0], rows[min(1, last)], rows[min(2, last)], rows[min(3, last)]
    return values[starts[a] :], values[starts[b] :], values[starts[c] :], values[starts[d] :]


@inlined(fastmath={"reassoc", "contract"})
def _score_block(features: Rows, rows: np.ndarray, weights: np.ndarray) -> tuple[float, ...]:
    a, b, c, d = _block(features, rows)
    of_a = of_b = of_c = of_d = 0.0
    for at in range(features.width):
        of_a += a[at] * weights[at]
        of_b += b[at] * weights[at]
        of_c += c[at] * weights[at]
        of_d += d[at] * weights[at]
    return of_a, of_b, of_c, of_d


@inlined(fastmath={"contract"})
def _add_block(features: Rows, rows: np.ndarray, slopes: np.ndarray, out: np.ndarray) -> None:
    a, b, c, d = _block(features, rows)
    of_a, of_b, of_c, of_d = slopes[0], slopes[1], slopes[2], slopes[3]
    for at in range(features.width):
        out[at] = out[at] + of_a * a[at] + of_b * b[at] + of_c * c[at] + of_d * d[at]
