"""CSV and TSV tables: find the header, then let Arrow parse the rows."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, dropwhile
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from dolmpi.data.arrow import from_arrow
from dolmpi.data.cells import Column
from dolmpi.data.numerals import MISSING, decimal_evidence, is_number
from dolmpi.data.table import Table
from dolmpi.data.text import Record, find_layout, first_lines, open_bytes, open_text, records
from dolmpi.errors import InputError

_NULLS = sorted({form for na in MISSING - {"-"} for form in (na, na.upper(), na.title())} | {"NaN"})
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_BLOCK_BYTES = 1 << 23


def read_delimited(path: Path, decimal: str | None) -> Table:
    separator, head = find_layout(path)
    header, body = _split_header(head)
    if not body:
        raise InputError(f"{path} has a header but no rows")
    width = max(len(cells) for _, cells in body)
    names = header.cells if header else [str(at + 1) for at in range(width)]
    if header and separator is None and len(names) == width - 1:
        names = ["", *names]  # R's row names

    proven = decimal or decimal_evidence(chain(*(cells for _, cells in body)), separator)[0]
    mark = proven or ("," if separator == ";" else ".")
    arrays = _parse_in_place(path, separator, header, body[0], mark)
    if arrays is None:
        tidied = _tidied(path, separator, body[0].line, names, header is not None)
        arrays = _parse(tidied, ",", 0, mark)
    while len(arrays) > len(names) and pa.types.is_null(arrays[-1].type):
        arrays.pop()
    if header and len(arrays) > len(names):
        _tidied(path, separator, body[0].line, names, True)  # names a row with a cell too many
    padding = [str(at + 1) if not header else "" for at in range(len(names), len(arrays))]
    headings = (names + padding)[: len(arrays)]
    spacers = [at for at, name in enumerate(headings) if not name and _is_empty(arrays[at])]
    for at in reversed(spacers):
        del arrays[at], headings[at]

    table = from_arrow(str(path), headings, arrays)
    table.named = header is not None
    proven = proven or _proven_mark(table, separator, mark)
    for column in table.columns.values():
        column.decimal = proven
    _trim_end(table)
    return table


def _is_empty(array: pa.ChunkedArray) -> bool:
    return bool(array.null_count == len(array))


def _split_header(head: list[Record]) -> tuple[Record | None, list[Record]]:
    """The row of names, if there is one, and the rows of data. Rows of units are neither."""
    width = len(head[0].cells)
    sample = [cells + [""] * width for _, cells in head[1:40]]
    columns = [[cells[at] for cells in sample] for at in range(width)]
    numeric = [
        2 * sum(map(is_number, filled)) > len(filled)
        for filled in ([cell for cell in cells if cell.lower() not in MISSING] for cells in columns)
    ]

    def is_heading(at: int) -> bool:
        cells = head[at].cells[:width]
        words = [i for i, cell in enumerate(cells) if not _is_datum(cell)]
        numerals = [cell for cell in cells if is_number(cell)]
        later = [other for _, other in head[at + 1 :]]
        recurring = sum(any(cells[i : i + 1] == row[i : i + 1] for row in later) for i in words)
        over_numbers = sum(numeric[i] for i in words)
        if at:
            return over_numbers > 0 and not numerals and not recurring
        counting = all(map(str.isdecimal, numerals)) and len(numerals) > 1
        counting = counting and bool((np.diff([float(cell) for cell in numerals]) == 1).all())
        if not words:
            return counting and numerals[0] == "0" and len(numerals) > 2 and cells not in later
        if not numerals:
            return over_numbers > 0 or 2 * recurring <= len(words)
        return over_numbers > 0 or (counting and not recurring)

    if not is_heading(0):
        return None, head
    count = next((at for at in range(1, min(4, len(head) - 1)) if not is_heading(at)), 1)
    header = max(head[:count], key=lambda record: len(set(record.cells) - {""}))
    return header, head[count:]


def _is_datum(cell: str) -> bool:
    return cell.lower() in MISSING or is_number(cell)


def _parse(stream: IO[bytes], separator: str, skip: int, mark: str) -> list[pa.ChunkedArray]:
    return pyarrow.csv.read_csv(
        stream,
        pyarrow.csv.ReadOptions(
            skip_rows=skip, autogenerate_column_names=True, block_size=_BLOCK_BYTES
        ),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            null_values=_NULLS, true_values=[], false_values=[], decimal_point=mark
        ),
    ).columns


def _parse_in_place(
    path: Path, separator: str | None, header: Record | None, first: Record, mark: str
) -> list[pa.ChunkedArray] | None:
    """The columns of a regular file, or None for one whose rows need tidying first."""
    lines = first_lines(path)[first.line - 1 :]
    if separator is None or any(f'{separator} "' in line or line[0] == "#" for line in lines):
        return None
    with open_bytes(path) as stream:
        try:
            arrays = _parse(stream, separator, first.line - 1, mark)
        except pa.ArrowInvalid:
            return None
    return None if header and len(arrays) < len(header.cells) else arrays


def _tidied(
    path: Path, separator: str | None, first: int, names: list[str], has_header: bool
) -> IO[bytes]:
    """The rows as regular CSV, without comments. Refuses one that does not fit the header."""
    width = len(names)

    def rows(file: IO[str]) -> Iterator[list[str]]:
        for line, cells in dropwhile(lambda row: row.line < first, records(file, separator)):
            if len(cells) < width and cells[0].startswith(("#", "```")):
                continue
            if len(cells) > width or (separator is None and len(cells) < width):
                where = "the header" if has_header else "the first rows"
                raise InputError(f"{path}, line {line}: {len(cells)} cells, but {width} in {where}")
            yield cells + [""] * (width - len(cells))

    text = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="")
    with open_text(path) as file:
        csv.writer(text).writerows(rows(file))
    stream = text.detach()
    stream.seek(0)
    return stream


def _proven_mark(table: Table, separator: str | None, mark: str) -> str | None:
    """The decimal mark that rows further down prove, where the first rows did not."""
    columns = table.columns.values()
    texts = chain(*(column.texts[:10_000] for column in columns if column.texts))
    proven, doubtful = decimal_evidence(texts, separator)
    if proven or not doubtful:
        return proven or mark
    floats = (c.values for c in columns if c.values.dtype.kind == "f" and not c.is_date)
    fractions = (np.round(values[np.isfinite(values)] % 1, 6) for values in floats)
    return mark if any(part.any() for part in fractions) and separator != ";" else None


def _trim_end(table: Table) -> None:
    """Leave out the empty rows and the row of totals that end a spreadsheet."""
    columns = list(table.columns.values())
    stop = table.rows
    while stop > 0:
        column, cell = next(
            ((c, cell) for c in columns if (cell := _cell(c, stop - 1))), (None, "")
        )
        if column and _TOTAL.fullmatch(cell):
            if np.count_nonzero(column.values == column.values[stop - 1]) > 1:
                break
            table.notes.append(f"left out the row of totals at the end of {table.source}")
        elif column:
            break
        stop -= 1
    if stop < table.rows:
        table.keep(slice(stop))


def _cell(column: Column, row: int) -> str:
    value = column.values[row]
    return column.texts[value].strip() if column.texts else ("" if np.isnan(value) else str(value))
