"""The pass that centres and scales a table's numbers."""

from collections.abc import Callable

import numpy as np

from dolmpi.engine.jit import OBSTACLE, compiled, pointer
from dolmpi.readers.table import in_threads

LARGEST = 10.0  # no scaled training value is further from zero


def read_only(column: np.ndarray) -> np.ndarray:
    """As Arrow gives doubles, so that one compiled kernel serves every column."""
    values = np.ascontiguousarray(column, np.float64).view()
    values.flags.writeable = False
    return values


def block_rows(width: int, entries: int = 200_000) -> int:
    """Rows that hold about so many entries. An odd multiple of 8 spreads over a cache's sets."""
    return max(16, entries // max(width, 1)) // 16 * 16 + 8


def standardise(
    block: Callable[[slice], np.ndarray | list[np.ndarray]],
    centre: np.ndarray,
    scale: np.ndarray,
    places: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write each scaled row i to the start of out[places[i]], with 0 where a value is missing.

    `block` gives a range of rows, as a matrix or as its columns. Scaling, filling, transposing and
    sorting rows by agent take one pass over memory.
    """
    width = len(centre)
    step = block_rows(width, 4_000_000)

    def write(start: int) -> None:
        rows = slice(start, start + step)
        source = block(rows)
        rest = centre, 1 / scale, places[rows], out
        if isinstance(source, np.ndarray):
            return _place(source, *rest)
        if OBSTACLE:
            return _place(np.column_stack(source), *rest)
        columns = [read_only(column) for column in source]
        addresses = np.array([column.ctypes.data for column in columns])
        _place_columns(addresses, np.empty((width, block_rows(width, 30_000))), *rest)

    if width:
        in_threads(write, range(0, len(places), step), len(places) * width)


@compiled(nogil=True)
def _place_columns(
    columns: np.ndarray,
    tile: np.ndarray,
    centre: np.ndarray,
    factor: np.ndarray,
    places: np.ndarray,
    out: np.ndarray,
) -> None:
    """From the columns at these addresses, through a tile that fits the cache."""
    for start in range(0, len(places), tile.shape[1]):
        own = places[start : start + tile.shape[1]]
        for at in range(len(columns)):
            column = pointer(columns[at] + start * tile.itemsize, tile)
            for row in range(len(own)):
                tile[at, row] = column[row]
        _place(tile.T, centre, factor, own, out)


@compiled(nogil=True)
def _place(
    block: np.ndarray, centre: np.ndarray, factor: np.ndarray, places: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(places)):
        target = out[places[row]]
        for at in range(len(centre)):
            value = (block[row, at] - centre[at]) * factor[at]
            target[at] = value if np.isfinite(value) else 0.0
