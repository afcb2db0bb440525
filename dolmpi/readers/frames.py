"""Data frames, arrays and sparse matrices in memory, as Tables. Numbers are not copied."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dolmpi.errors import InputError
from dolmpi.readers.spellings import tidy
from dolmpi.readers.table import MAX_FEATURES, Table, distinct_names


def from_memory(data: Any, source: str | None = None) -> Table:
    """From a pandas, Polars or Arrow table, a dict of columns, a 2-D array or a sparse matrix; or
    from a pair of one of these and the label, or a table of further columns."""
    if isinstance(data, tuple) and len(data) == 2 and is_table(data[0]):
        table = _joined(from_memory(data[0], source), data[1])
    else:
        table = _from_one(data, source)
    if not table.rows:
        raise InputError(f"{table.source} has no rows")
    return table


def is_table(data: Any) -> bool:
    """Whether it has rows and columns. A list of lists does not say so itself."""
    shape = getattr(data, "shape", None)
    if shape is not None:
        return len(shape) == 2
    return isinstance(data, Mapping | Table) or hasattr(data, "__arrow_c_stream__")


def add_column(table: Table, name: str, cells: Any) -> Table:
    """The table with one more column, which is last. It gets a name that no other has."""
    from dolmpi.readers.arrow import from_arrays

    if len(getattr(cells, "shape", ())) == 2 and cells.shape[1] == 1:
        cells = np.ravel(cells)
    if not hasattr(cells, "__len__") or len(getattr(cells, "shape", [0])) != 1:
        raise InputError(f"{name} must have one value for each row of {table.source}")
    if len(cells) != table.rows:
        raise InputError(f"{table.source} has {table.rows:,} rows, but {name} has {len(cells):,}")
    name = tidy(name)
    while table.parts_of(name):
        name += "'"
    added = from_arrays(table.source, [name], [cells])
    if list(added.columns) != [name]:  # intervals or tuples, each of which is one value here
        added = from_arrays(table.source, [name], [list(map(str, cells))])
    return replace(table, columns=table.columns | added.columns)


def _from_one(data: Any, source: str | None) -> Table:
    if isinstance(data, Table):
        return data.copy()
    if hasattr(data, "tocsr"):
        return _from_matrix(source or "the matrix", data.tocsr())
    if type(data).__name__ == "LazyFrame":
        raise InputError("a LazyFrame holds no rows yet; pass its collect()")
    if is_table(data) and hasattr(data, "items"):
        names, columns = [str(name) for name, _ in data.items()], [own for _, own in data.items()]
        return _from_columns(source or "the data frame", names, columns, first=0)
    if is_table(data) and hasattr(data, "__arrow_c_stream__"):
        import pyarrow as pa

        arrow = data.to_arrow() if hasattr(data, "to_arrow") else pa.table(data)
        return _from_columns(source or "the data frame", arrow.column_names, arrow.columns, first=0)
    source = source or "the array"
    try:
        array = np.atleast_2d(data)
    except ValueError:
        raise InputError(f"the rows of {source} are not equally long") from None
    if array.ndim != 2:
        raise InputError(f"rows must form a 2-D array, not one of shape {array.shape}")
    if np.ma.isMaskedArray(array):
        array = np.where(array.mask, np.nan if array.dtype.kind in "biuf" else None, array)  # type: ignore[attr-defined, arg-type]
    if array.dtype.kind in "biufc":
        return _from_matrix(source, np.asarray(array))
    names = [str(at + 1) for at in range(array.shape[1])]
    return _from_columns(source, names, list(array.T), first=1)


def _from_matrix(source: str, matrix: Any) -> Table:
    if matrix.dtype.kind not in "biuf":
        raise InputError(f"{source} must hold real numbers, not {matrix.dtype}")
    if matrix.shape[1] > MAX_FEATURES:
        raise InputError(
            f"{source} has shape {matrix.shape}; the limit is {MAX_FEATURES:,} features"
        )
    return Table(source, matrix.shape[0], {}, matrix)


def _from_columns(source: str, names: list[str], columns: list[Any], first: int) -> Table:
    """Names that only count up from `first` are no names."""
    from dolmpi.readers.arrow import from_arrays

    for name, cells in zip(names, columns, strict=True):
        is_flat = hasattr(cells, "__len__") and len(getattr(cells, "shape", [0])) == 1
        if not is_flat or isinstance(cells, str) or len(cells) != len(columns[0]):
            raise InputError(f"{source}, column {name!r} must have one value for each row")
    table = from_arrays(source, names, columns)
    for name, cells in zip(distinct_names(names), columns, strict=True):
        kind = str(getattr(cells, "dtype", getattr(cells, "type", "")))
        if name in table.columns and kind.lower().startswith(("categor", "dictionary")):
            table.columns[name].is_nominal = True  # even if they are numbers
    table.named = names != [str(first + at) for at in range(len(names))]
    return table


def _joined(table: Table, more: Any) -> Table:
    if not is_table(more) or isinstance(more, np.ndarray):
        name = getattr(more, "name", None)
        table = add_column(table, name if isinstance(name, str) and name else "label", more)
        return replace(table, label=list(table.columns)[-1])
    added = _from_one(more, table.source)
    if added.rows != table.rows or not added.columns or any(map(table.find, added.columns)):
        raise InputError(
            f"the second of a pair must hold the label, or further columns, of the {table.rows:,} "
            f"rows of {table.source}; give tables for several agents as a list"
        )
    label = next(iter(added.columns)) if len(added.columns) == 1 else None
    return replace(table, columns=table.columns | added.columns, label=label)
