"""Kernels for a chunk of rows under a linear model with one output or several.

x holds each output's weights and intercept in turn. `scores` and `slopes` have a line for each
output, and a column for each of the chunk's rows.
"""

import numpy as np

from dolmpi.data.rows import Rows
from dolmpi.engine.jit import compiled, inlined, prefetch
from dolmpi.problems.linear import add_slope, row_score

_BLOCK = 4  # dense rows that are taken together, with two outputs at a time, to save reads


@compiled
def write_scores(
    features: Rows, rows: np.ndarray, x: np.ndarray, intercept: bool, scores: np.ndarray
) -> None:
    size, outputs = features.width + intercept, len(scores)
    if not _is_blocked(features, outputs):
        for output in range(outputs):
            weights, line = x[output * size :], scores[output]
            for at in range(len(rows)):
                line[at] = row_score(features, rows[at], weights, intercept)
        return
    for at in range(0, len(rows), _BLOCK):
        for pair in range(0, outputs, 2):
            first = min(pair, outputs - 2)
            _prefetch_block(features, rows[at + _BLOCK :], pair, outputs)
            found = _score_block(features, rows[at:], x[first * size :], x[(first + 1) * size :])
            for output in range(first, first + 2):
                offset = x[output * size + features.width] if intercept else 0.0
                for place in range(min(_BLOCK, len(rows) - at)):
                    scores[output, at + place] = found[2 * place + output - first] + offset


@compiled
def add_slopes(
    features: Rows, rows: np.ndarray, slopes: np.ndarray, intercept: bool, out: np.ndarray
) -> None:
    """Add the gradient in x of the sum of slope * score."""
    size, outputs = features.width + intercept, len(slopes)
    blocked = len(rows) - len(rows) % _BLOCK if _is_blocked(features, outputs) else 0
    for at in range(0, blocked, _BLOCK):
        for pair in range(0, outputs, 2):
            first = min(pair, outputs - 2)  # an odd output out is paired with one that is done
            of_u, of_v = _four(slopes[first, at:], first == pair), _four(slopes[first + 1, at:], 1)
            u, v = out[first * size :], out[(first + 1) * size :]
            _add_block(features, rows[at:], of_u, of_v, u, v)
            if intercept:
                u[features.width] += of_u[0] + of_u[1] + of_u[2] + of_u[3]
                v[features.width] += of_v[0] + of_v[1] + of_v[2] + of_v[3]
    for output in range(outputs):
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


@inlined
def _prefetch_block(features: Rows, rows: np.ndarray, pair: int, outputs: int) -> None:
    """A part of the next rows with each pair of outputs."""
    for row in rows[:_BLOCK]:
        first = features.starts[row] + features.width * pair // outputs
        for at in range(first, first + 2 * features.width // outputs, 8):
            prefetch(features.values, at)


@inlined(fastmath={"reassoc", "contract"})
def _score_block(
    features: Rows, rows: np.ndarray, u: np.ndarray, v: np.ndarray
) -> tuple[float, ...]:
    a, b, c, d = _block(features, rows)
    au = av = bu = bv = cu = cv = du = dv = 0.0
    for at in range(features.width):
        au, av = au + a[at] * u[at], av + a[at] * v[at]
        bu, bv = bu + b[at] * u[at], bv + b[at] * v[at]
        cu, cv = cu + c[at] * u[at], cv + c[at] * v[at]
        du, dv = du + d[at] * u[at], dv + d[at] * v[at]
    return au, av, bu, bv, cu, cv, du, dv


@inlined
def _four(line: np.ndarray, factor: float) -> tuple[float, ...]:
    return factor * line[0], factor * line[1], factor * line[2], factor * line[3]


@inlined(fastmath={"contract"})
def _add_block(
    features: Rows, rows: np.ndarray, of_u: tuple, of_v: tuple, u: np.ndarray, v: np.ndarray
) -> None:
    block = _block(features, rows)
    for at in range(features.width):
        a, b, c, d = block[0][at], block[1][at], block[2][at], block[3][at]
        u[at] = u[at] + of_u[0] * a + of_u[1] * b + of_u[2] * c + of_u[3] * d
        v[at] = v[at] + of_v[0] * a + of_v[1] * b + of_v[2] * c + of_v[3] * d
