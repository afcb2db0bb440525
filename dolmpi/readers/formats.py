"""Any supported file, data frame or array as a Table. The format is told from the content."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from dolmpi.errors import InputError
from dolmpi.readers.arff import is_arff, read_arff
from dolmpi.readers.arrays import NPY, ZIP, read_array_table
from dolmpi.readers.layout import Headings
from dolmpi.readers.libsvm import is_libsvm, read_libsvm
from dolmpi.readers.opening import read
from dolmpi.readers.source import Source
from dolmpi.readers.table import Table


def read_table(path: Path, decimal: str | None = None, expected: Headings | None = None) -> Table:
    """With the headings to expect, every other row of a text file is a row of the table."""
    notes: list[str] = []
    if path.is_dir():
        from dolmpi.readers.parquet import read_parquet_folder

        table = read_parquet_folder(path)
    else:
        table = read(path, lambda source: _parse(source, decimal, expected), notes)
    if not table.rows:
        raise InputError(f"{path} has no rows")
    table.notes[:0] = notes
    return table


def _parse(source: Source, decimal: str | None, expected: Headings | None) -> Table:
    if source.start.startswith(b"PAR1"):
        from dolmpi.readers.parquet import read_parquet

        return read_parquet(source)
    if source.start.startswith((NPY, ZIP)):
        return read_array_table(source)
    if re.match(rb'[\[\s]*\{\s*"', source.start):
        raise InputError(f"{source} is JSON; save it as CSV or Parquet")
    if is_arff(source):
        return read_arff(source)
    if is_libsvm(source):
        return read_libsvm(source)
    from dolmpi.readers.delimited import read_delimited

    return read_delimited(source, decimal, expected)


def as_table(data: Any, decimal: str | None = None, expected: Headings | None = None) -> Table:
    """From a path, a pandas DataFrame, a 2-D array or a scipy sparse matrix."""
    if isinstance(data, str | os.PathLike):
        return read_table(Path(data), decimal, expected)
    if hasattr(data, "tocsr"):
        return Table("the matrix", data.shape[0], {}, data.tocsr())
    if hasattr(data, "columns"):
        names, arrays = list(map(str, data.columns)), [cells for _, cells in data.items()]
        return _from_columns("the data frame", names, arrays, first=0)
    array = np.atleast_2d(data)
    if array.ndim != 2:
        raise InputError(f"rows must form a 2-D array, not one of shape {array.shape}")
    if array.dtype.kind in "biuf":
        return Table("the array", len(array), {}, array)
    names = [str(at + 1) for at in range(array.shape[1])]
    return _from_columns("the array", names, list(array.T), first=1)


def _from_columns(source: str, names: list[str], arrays: list[Any], first: int) -> Table:
    """Names that only count up from `first` are no names."""
    from dolmpi.readers.arrow import from_arrays

    table = from_arrays(source, names, arrays)
    table.named = names != [str(first + at) for at in range(len(names))]
    return table
