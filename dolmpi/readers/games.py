"""A game's payoffs and strategy names, from a file or from an object in memory."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dolmpi.errors import InputError
from dolmpi.readers.arrays import NPY, ZIP, read_one_array
from dolmpi.readers.matrix_market import is_matrix_market, read_matrix_market
from dolmpi.readers.nfg import read_nfg
from dolmpi.readers.numerals import is_total
from dolmpi.readers.opening import read
from dolmpi.readers.source import Source
from dolmpi.readers.text_matrix import read_matrix

MOST_STRATEGIES = 2_000_000  # for each player
MOST_PAYOFFS = 500_000_000  # stored ones: the zeros of a sparse matrix are free
LARGEST_PAYOFF = 1e150


class Game(NamedTuple):
    payoffs: Any  # the row player's: a float64 array, or a scipy.sparse.csr_array
    row_names: list[str] | None = None
    column_names: list[str] | None = None


def as_game(source: Any) -> Game:
    """From a path, an array, nested lists, a sparse matrix or a DataFrame."""
    if isinstance(source, str | os.PathLike):
        return read_game(source)
    if hasattr(source, "columns") and hasattr(source, "index"):
        names = (
            None if list(labels) == list(range(len(labels))) else list(map(str, labels))
            for labels in (source.index, source.columns)
        )
        return Game(_checked(source, "the game"), *names)
    return Game(_checked(source, "the game"))


def read_game(path: str | os.PathLike[str]) -> Game:
    """From delimited text, a workbook, .npy, Matrix Market or Gambit's .nfg."""
    payoffs, *names = read(Path(path), _parse)
    return Game(_checked(payoffs, str(path)), *names)


def _parse(source: Source) -> Game:
    words = source.start[:200].upper().split()
    if source.start.startswith((NPY, ZIP)):
        return Game(read_one_array(source))
    if is_matrix_market(source):
        return Game(read_matrix_market(source).matrix)
    if words[:2] == [b"EFG", b"2"]:
        raise InputError(f"{source} is a game tree; export its strategic form as .nfg")
    if words[:2] == [b"NFG", b"1"] or source.path.suffix.lower() == ".nfg":
        return Game(*read_nfg(source))
    payoffs, rows, columns = read_matrix(source, may_hold_pairs=True)
    if columns and len(columns) > 1 and is_total(columns[-1]):
        raise InputError(f"{source} ends in a column of totals; remove it, or give it another name")
    return Game(payoffs, rows, columns)


def _check_size(shape: tuple[int, ...], stored: int, source: str) -> None:
    if len(shape) != 2 or 0 in shape:
        raise InputError(
            f"{source} must be a matrix with at least one row and column, but has shape {shape}"
        )
    if max(shape) > MOST_STRATEGIES or stored > MOST_PAYOFFS:
        raise InputError(
            f"{source} is {shape[0]:,} x {shape[1]:,} with {stored:,} payoffs; the limits are "
            f"{MOST_STRATEGIES:,} strategies a player and {MOST_PAYOFFS:,} payoffs"
        )


def _checked(matrix: Any, source: str) -> Any:
    """The matrix in double precision, if it is a game."""
    sparse = hasattr(matrix, "tocsr")
    if not sparse:
        matrix = _rectangular(matrix, source)
    _check_size(matrix.shape, matrix.size, source)
    if matrix.dtype.kind in "cmMV":
        raise InputError(f"{source} must hold real numbers, not {matrix.dtype}")
    if sparse:
        from scipy.sparse import csr_array

        matrix = csr_array(matrix, dtype=float, copy=True)
        matrix.sum_duplicates()
        if 8 * matrix.nnz > matrix.shape[0] * matrix.shape[1]:  # dense products are faster
            matrix = matrix.toarray()
    else:
        try:
            matrix = np.ascontiguousarray(matrix, float)
        except (ValueError, TypeError, OverflowError) as error:
            raise InputError(f"{source} must hold only numbers: {error}") from None
    if not -LARGEST_PAYOFF <= matrix.min() <= matrix.max() <= LARGEST_PAYOFF:
        rows, columns = ((matrix != matrix) + (abs(matrix) > LARGEST_PAYOFF)).nonzero()
        payoff = matrix[rows[0], columns[0]]
        raise InputError(
            f"{source} has {'NaN' if np.isnan(payoff) else payoff} at row {rows[0] + 1}, "
            f"column {columns[0] + 1}; payoffs must be finite and within ±{LARGEST_PAYOFF:g}"
        )
    return matrix


def _rectangular(rows: Any, source: str) -> np.ndarray:
    if isinstance(rows, np.ndarray) and hasattr(rows, "filled"):  # masked payoffs are missing
        rows = np.ma.filled(rows.astype(float), np.nan)
    try:
        return np.asarray(rows)
    except ValueError:
        lengths = [len(row) if hasattr(row, "__len__") else 1 for row in rows]
        for number, length in enumerate(lengths, 1):
            if length != lengths[0]:
                raise InputError(
                    f"{source} is ragged: row {number} has {length} entries, "
                    f"but row 1 has {lengths[0]}"
                ) from None
        raise InputError(f"{source} must hold one number in each cell") from None
