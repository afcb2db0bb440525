"""Sums of weight * row row^T over all agents' rows. Like the products of `PooledRows`, they are
collective and billed, and do not depend on the number of ranks."""

import math
from collections.abc import Iterable
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from dolmpi.data.rows import Rows
from dolmpi.engine.jit import compiled
from dolmpi.problems.pooled_rows import PooledRows

MOST_COLUMNS = 4096  # of a matrix that is held whole
_MOST_ENTRIES = 7e7  # of the classes' matrices together
_FREE_ENTRIES, _ENTRIES_A_DATUM = 5e6, 50  # of the agents' matrices together
_SKETCHED_WIDTH, _SKETCHED_ROWS = 100, 6  # the least width; and the rows kept for each column
_MOST_BOOST = 1024  # of a kept row's weight
_CHUNK_ROWS, _CACHED_ENTRIES = 2048, 30_000


def is_whole(rows: PooledRows) -> bool:
    """Whether the matrix repays what every agent spends on it at each step."""
    entries = rows.site.agents * rows.size**2
    fits = rows.size <= MOST_COLUMNS and rows.outputs * rows.size**2 <= _MOST_ENTRIES
    return fits and entries <= max(_FREE_ENTRIES, _ENTRIES_A_DATUM * rows.entries)


def passes(rows: PooledRows, sketched: bool = False) -> float:
    """About how many passes over the rows `gram` is worth."""
    share = _sketched_share(rows) if sketched else 1
    return 1 + is_whole(rows) * share * rows.entries / rows.count / 12


def gram(
    rows: PooledRows,
    weights: np.ndarray,
    *extra: np.ndarray,
    sketched: bool = False,
    whole: bool = False,
    diagonal: np.ndarray | None = None,
) -> np.ndarray:
    """For rows that end with the `extra` columns. Only its diagonal, unless it `is_whole`.

    If it is `sketched`, it may be estimated from the rows that add most to it. The `diagonal`
    may be given, where it is known.
    """
    if diagonal is None:
        squares = [weights * column**2 for column in extra]
        diagonal = np.append(rows.diagonal(weights), rows.sums(*squares) if extra else [])
    if not (whole or is_whole(rows)):
        return diagonal
    last = np.column_stack([np.ones((len(weights), int(rows.intercept))), *extra])
    lengths = np.append(rows.lengths, np.ones(len(extra)))
    sizes, shrink = np.sqrt(diagonal) * lengths, 1 / np.where(lengths > 0, lengths, np.inf)
    if sketched := sketched and _sketched_share(rows) < 1:
        weights, sizes = _thinned(rows, weights), sizes * math.sqrt(_MOST_BOOST)
    is_dense = len(rows.features.values) and not len(rows.features.columns)
    # Single precision resolves a sketch of columns near zero, and a matrix a class is slow without.
    is_rough = sketched and rows.outputs > 1 and rows.is_centred
    own = partial(_dense_gram, dtype="f" if is_rough else "d") if is_dense else _sparse_gram
    by_agent = (own(rows.features, weights, last, *span) for span in pairwise(rows.bounds))
    total = matrix_sum(rows, by_agent, sizes, sizes) * np.outer(shrink, shrink)
    if sketched:  # it may have missed a rare feature
        np.fill_diagonal(total, np.maximum(total.diagonal(), 0.7 * diagonal))
    return total


def matrix_sum(
    rows: PooledRows, by_agent: Iterable[np.ndarray], left: np.ndarray, right: np.ndarray
) -> np.ndarray:
    """Of the agents' matrices, whose entries [i, j] add up to at most left[i] right[j] in size.

    They are rounded to whole multiples of a power of two. Such sums are exact in any order, so a
    rank adds up its own agents' first, and holds a single matrix.
    """
    units = np.outer(*(np.ldexp(1.0, np.frexp(sizes)[1] - 26) for sizes in (left, right)))
    own, world = np.zeros(units.shape), rows.site.world
    with one_thread():
        for matrix in by_agent:
            matrix /= units
            own += np.rint(matrix, out=matrix)
    rows.costs += 1, own.nbytes * len(rows.site.hosted)
    return world.broadcast(sum(world.gather(own)) * units)


def one_thread() -> Any:
    """A context in which the last bits of numpy's BLAS do not depend on the cores of a rank."""
    return _thread_pools().limit(limits=1, user_api="blas")


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _sketched_share(rows: PooledRows) -> float:
    """Only long, dense rows are worth leaving out."""
    is_wide = rows.entries == rows.count * rows.width and rows.width >= _SKETCHED_WIDTH
    return min(_SKETCHED_ROWS * rows.size / rows.count, 1.0) if is_wide else 1.0


def _thinned(rows: PooledRows, weights: np.ndarray) -> np.ndarray:
    """Systematic sampling, with chances in proportion to a row's weight and squared length."""
    sizes = weights * rows.squared_lengths
    chances = sizes * (_sketched_share(rows) * rows.count / (rows.sums(sizes)[0] + 1e-300))
    chances = np.clip(chances, 1 / _MOST_BOOST, 1)
    marks = (np.floor(chances[slice(*span)].cumsum() + 0.5) for span in pairwise(rows.bounds))
    return np.concatenate([np.diff(own, prepend=0) > 0 for own in marks]) * weights / chances


def _dense_gram(
    rows: Rows, weights: np.ndarray, last: np.ndarray, first: int, stop: int, dtype: str
) -> np.ndarray:
    matrix, size = rows.values.reshape(-1, rows.width), rows.width + last.shape[1]
    kept, step = first + np.flatnonzero(weights[first:stop]), _CACHED_ENTRIES // size + 1
    total, scaled = np.zeros((size, size)), np.empty((min(_CHUNK_ROWS, len(kept)), size), dtype)
    for start in range(0, len(kept), _CHUNK_ROWS):
        part = kept[start : start + _CHUNK_ROWS]
        roots, chunk = np.sqrt(weights[part, None]), scaled[: len(part)]
        for own in (slice(at, at + step) for at in range(0, len(part), step)):
            np.multiply(matrix[part[own]], roots[own], out=chunk[own, : rows.width])
        np.multiply(last[part], roots, out=chunk[:, rows.width :])
        total += chunk.T @ chunk
    return total


def _sparse_gram(
    rows: Rows, weights: np.ndarray, last: np.ndarray, first: int, stop: int
) -> np.ndarray:
    half = np.zeros((rows.width + last.shape[1],) * 2)
    _add_pairs(rows, weights, last, first, stop, half)
    return half + half.T


@compiled
def _add_pairs(
    rows: Rows, weights: np.ndarray, last: np.ndarray, first: int, stop: int, half: np.ndarray
) -> None:
    """Each pair of a row's entries, in only one order."""
    for row in range(first, stop):
        start, end = np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])
        for at in range(start, end):
            scale, line = weights[row] * rows.values[at], half[rows.columns[at]]
            line[rows.columns[at]] += 0.5 * scale * rows.values[at]
            for other in range(start, at):
                line[rows.columns[other]] += scale * rows.values[other]
        for at in range(last.shape[1]):
            scale, line = weights[row] * last[row, at], half[rows.width + at]
            line[rows.width + at] += 0.5 * scale * last[row, at]
            for other in range(start, end):
                line[rows.columns[other]] += scale * rows.values[other]
            for before in range(at):
                line[rows.width + before] += scale * last[row, before]
