"""Writing CSV in which users' text stays text."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

_ROWS_AT_ONCE = 10_000


def csv_text(text: str) -> str:
    """The user's text, marked so that no spreadsheet takes it for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def csv_line(values: Iterable[Any]) -> bytes:
    cells = (csv_text(value) if isinstance(value, str) else value for value in values)
    csv.writer(text := io.StringIO()).writerow(cells)  # only this dialect quotes a lone CR
    return text.getvalue().removesuffix("\r\n").encode(errors="replace") + b"\n"


def csv_rows(columns: Mapping[str, np.ndarray]) -> Iterator[bytes]:
    """The rows of columns of numbers, many at a time, with all their digits."""
    line = ",".join(["%r"] * len(columns)) + "\n"
    for first in range(0, len(next(iter(columns.values()))), _ROWS_AT_ONCE):
        cells = (column[first : first + _ROWS_AT_ONCE].tolist() for column in columns.values())
        yield "".join(line % row for row in zip(*cells, strict=True)).encode()
