"""Any supported file, data frame or array as a Table. The format is told from the content."""

import os
import re
from pathlib import Path
from typing import Any

from dolmpi.errors import InputError
from dolmpi.readers.arff import is_arff, read_arff
from dolmpi.readers.arrays import NPY, ZIP, read_array_table
from dolmpi.readers.frames import from_memory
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
    """From a path, or from what `from_memory` takes."""
    if isinstance(data, str | os.PathLike):
        return read_table(Path(data), decimal, expected)
    table = from_memory(data)
    if decimal:
        table.set_decimal(decimal)
    return table
