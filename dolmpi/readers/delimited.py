"""CSV and TSV tables: find the header, then let Arrow parse the rows."""

import csv
import io
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from dolmpi.errors import InputError
from dolmpi.readers.arrow import from_arrow
from dolmpi.readers.cells import Column
from dolmpi.readers.numerals import MISSING, decimal_evidence, is_number, is_total, is_value
from dolmpi.readers.table import Table
from dolmpi.readers.text import (
    Record,
    find_layout,
    first_lines,
    is_comment,
    open_bytes,
    open_text,
    records,
)

_NULLS = sorted({form for na in MISSING - {"-"} for form in (na, na.upper(), na.title())} | {"NaN"})
_BLOCK_BYTES = 1 << 21  # larger blocks fall out of the cache while they are parsed


def read_delimited(path: Path, decimal: str | None) -> Table:
    separator, head = find_layout(path)
    header, body = _split_header(head)
    if not body:
        raise InputError(f"{path} has a header but no rows")
    width = max(len(cells) for _, cells in body)
    header = header or _commented_header(path, separator, body[0].line, width)
    names = header.cells if header else [str(at + 1) for at in range(width)]
    row_names = {cells[0] for _, cells in body if len(cells) > len(names)}
    if separator != "," and len(names) == width - 1 and len(row_names) > 0.9 * len(body):
        names = ["", *names]  # R writes no heading above its row names

    proven = decimal or decimal_evidence(chain(*(cells for _, cells in body)), separator)[0]
    mark = proven or ("," if separator == ";" else ".")
    arrays = _parse_in_place(path, separator, body[0].line, mark, width)
    while len(arrays) > len(names) and _is_empty(arrays[-1]):
        arrays.pop()
    if len(arrays) > len(names) and not header:
        names = [str(at + 1) for at in range(len(arrays))]
    if len(arrays) != len(names):
        try:
            arrays = _parse(_tidied(path, separator, body[0], len(names)), ",", 0, mark, width)
        except pa.ArrowInvalid as error:
            raise InputError(f"cannot read {path}: {error}") from None
    if any(pa.types.is_binary(array.type) for array in arrays):
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8")
    headings = list(names)
    for at in reversed(range(len(names))):
        if not names[at] and _is_empty(arrays[at]):
            del arrays[at], headings[at]

    table = from_arrow(str(path), headings, arrays)
    table.named = header is not None
    if not header:
        table.notes.append("found no header, so the columns are numbered from 1")
    proven = proven or _proven_mark(table, separator, mark)
    for column in table.columns.values():
        column.decimal = proven
    _trim_end(table)
    if header and len(headings) > 1:
        _drop_repeated_headers(table, headings)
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
        words = [i for i, cell in enumerate(cells) if not is_value(cell)]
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
        over_classes = len(sample) > 20 and any(len(set(columns[i])) <= 3 for i in words)
        return over_numbers > 0 or ((counting or over_classes) and not recurring)

    if not is_heading(0):
        return None, head
    # In a single column, a row of units cannot be told from a mistyped cell.
    most = min(4, len(head) - 1) if any(len(cells) > 1 for _, cells in head) else 1
    count = next((at for at in range(1, most) if not is_heading(at)), 1)
    header = max(head[:count], key=lambda record: sum(not is_value(c) for c in set(record.cells)))
    return header, head[count:]


def _commented_header(path: Path, separator: str | None, first: int, width: int) -> Record | None:
    """The names in a comment just above the rows, as numpy's savetxt writes them."""
    above = first_lines(path)[first - 2] if first > 1 else ""
    names = [name.strip() for name in above.lstrip("#% ").split(separator)]
    fits = is_comment(above) and len(names) == width and not any(map(is_value, names))
    return Record(first - 1, names) if fits else None


def _parse(
    stream: IO[bytes], separator: str, skip: int, mark: str, width: int
) -> list[pa.ChunkedArray]:
    block_bytes = min(max(_BLOCK_BYTES, 256 * width), 1 << 30)  # a row must fit in a block
    return pyarrow.csv.read_csv(
        stream,
        pyarrow.csv.ReadOptions(
            skip_rows=skip, autogenerate_column_names=True, block_size=block_bytes
        ),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            null_values=_NULLS, true_values=[], false_values=[], decimal_point=mark
        ),
    ).columns


def _parse_in_place(
    path: Path, separator: str | None, first: int, mark: str, width: int
) -> list[pa.ChunkedArray]:
    """The columns of a regular file; none for one whose rows need tidying first."""
    lines = first_lines(path)[first - 1 :]
    if separator is None or any(f'{separator} "' in line or is_comment(line) for line in lines):
        return []
    with open_bytes(path) as stream:
        try:
            arrays = _parse(stream, separator, first - 1, mark, width)
        except pa.ArrowInvalid:
            return []
    return [] if "\n" in str(arrays[-1][-1]) else arrays  # Arrow reads an open quote to the end


def _tidied(path: Path, separator: str | None, first: Record, width: int) -> IO[bytes]:
    """The rows as regular CSV, without comments and footnotes. Refuses a row of another width."""
    starts_with_text = not is_number(first.cells[0])

    def misfit(row: Record) -> InputError:
        return InputError(f"{path}, line {row.line}: {len(row.cells)} cells, not {width}")

    def rows(file: IO[str]) -> Iterator[list[str]]:
        footnote = None
        for row in records(file, separator, width):
            is_note = row.cells[0].startswith("#") and not is_value(row.cells[0])
            if row.line < first.line or (is_note and not starts_with_text):
                continue
            if len(row.cells) == width and not footnote:
                yield row.cells
            elif len(row.cells) == 1 and not is_number(row.cells[0]):
                footnote = footnote or (None if is_note else row)
            elif any(row.cells) and not is_note:
                raise misfit(footnote or row)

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


def _drop_repeated_headers(table: Table, headings: list[str]) -> None:
    """Files that were joined end to end keep their headers."""
    is_header = np.ones(table.rows, bool)
    for heading, column in zip(headings, table.columns.values(), strict=True):
        if heading:
            if heading not in (column.texts or ()):
                return
            is_header &= column.values == (column.texts or []).index(heading)
    if is_header.any():
        table.notes.append(f"left out repeats of the header in {table.source}: {is_header.sum():,}")
        table.keep(~is_header)


def _trim_end(table: Table) -> None:
    """Leave out the empty rows and the row of totals that end a spreadsheet."""
    columns = list(table.columns.values())
    stop = table.rows
    while stop > 0:
        column, cell = next(
            ((c, cell) for c in columns if (cell := _cell(c, stop - 1))), (None, "")
        )
        if column and is_total(cell):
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
