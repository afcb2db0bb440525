"""CSV and TSV tables: find the header, then let Arrow parse the rows."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from dolmpi.errors import InputError
from dolmpi.readers.arrow import from_arrow
from dolmpi.readers.extra_rows import drop_repeated_headers, trim_end
from dolmpi.readers.layout import Headings, Layout, find_layout
from dolmpi.readers.numerals import MISSING, decimal_evidence, is_number, is_value
from dolmpi.readers.source import SAMPLE_BYTES, Source
from dolmpi.readers.table import Table, name_key
from dolmpi.readers.text import Record, find_separator, first_lines, is_comment, records
from dolmpi.wording import counted, listed

_NULLS = sorted({form for na in MISSING - {"-"} for form in (na, na.upper(), na.title())} | {"NaN"})
_BLOCK_BYTES = 1 << 21  # larger blocks fall out of the cache while they are parsed


def read_delimited(source: Source, decimal: str | None, expected: Headings | None) -> Table:
    """Cells are separated by commas, semicolons, tabs, pipes or spaces.

    The file may have a `sep=` line, comments, titles, a row of units, empty rows and columns,
    repeats of the header, footnotes and a last row of totals. A row with too few or too many cells
    is refused by its line. With headings to expect, a blank line is a missing value if there is
    only one column.
    """
    source.require_room_for_cells()
    notes: list[str] = []
    lines = first_lines(source)
    separator = find_separator(lines)
    if expected and _is_one_column(lines, expected):
        source, separator = _with_blanks_as_missing(source, notes), "\t"
    with source.open_text() as file:
        head = list(islice(records(file, separator), len(lines)))
    if not head:
        raise InputError(f"{source} is empty")
    layout = find_layout(head, separator, expected)
    if not (body := layout.body):
        raise InputError(f"{source} has a header but no rows")
    width = max(len(cells) for _, cells in body)
    header = layout.header or _commented_header(source, separator, body[0].line, width)
    names = header.cells if header else [str(at + 1) for at in range(width)]
    row_names = {cells[0] for _, cells in body if len(cells) > len(names)}
    if separator != "," and len(names) == width - 1 and len(row_names) > 0.9 * len(body):
        names = ["", *names]  # R writes no heading above its row names

    proven = decimal or decimal_evidence(chain(*(cells for _, cells in body)), separator)[0]
    mark = proven or ("," if separator == ";" else ".")
    first = body[0]._replace(line=_first_line(source, separator, layout))
    arrays = _parse_in_place(source, separator, first.line, mark, width)
    while len(arrays) > len(names) and _is_empty(arrays[-1]):
        arrays.pop()
    if len(arrays) > len(names) and not header:
        names = [str(at + 1) for at in range(len(arrays))]
    if len(arrays) != len(names):
        try:
            tidied = _tidied(source, separator, first, len(names), notes)
            arrays = _parse(tidied, ",", 0, mark, width)
        except pa.ArrowInvalid as error:
            raise InputError(f"cannot read {source}: {error}") from None
    if any(pa.types.is_binary(array.type) for array in arrays):
        raise UnicodeError  # Arrow keeps other encodings as bytes
    headings = list(names)
    for at in reversed(range(len(names))):
        if not names[at] and _is_empty(arrays[at]):
            del arrays[at], headings[at]

    table = from_arrow(str(source), headings, arrays)
    table.named = header is not None
    table.subheadings = [cells for _, cells in layout.subheadings]
    table.notes += [*_layout_notes(source, layout._replace(header=header), expected), *notes]
    proven = proven or _proven_mark(table, separator, mark)
    for column in table.columns.values():
        column.decimal = proven
    trim_end(table, _empty_rows_at_end(source))
    if header and len(headings) > 1:
        drop_repeated_headers(table, headings)
    return table


def _is_one_column(lines: list[str], expected: Headings) -> bool:
    """Whether a line holds just the one name that is needed, or every line just a value."""
    cells = [line.strip().strip('"') for line in lines]
    return len(expected.names) == 1 and (
        name_key(expected.names[0]) in map(name_key, cells)
        or all(is_value(cell) and "," not in cell for cell in cells)
    )


def _with_blanks_as_missing(source: Source, notes: list[str]) -> Source:
    """In a single column, a spreadsheet writes an empty cell as a blank line."""
    text = re.sub(r'(?m)^""$', "NA", source.text().strip())
    marked, blanks = re.subn(r"(?m)^[ \t]*$", "NA", text)
    if blanks and 2 * blanks == text.count("\n"):
        notes.append(f"left out the blank lines of {source}, as every second line is one")
    elif blanks:
        text = marked
        notes.append(f"read {counted(blanks, 'blank line')} in {source} as missing values")
    return replace(source, content=text.encode() + b"\n")


def _first_line(source: Source, separator: str | None, layout: Layout) -> int:
    """Where the rows start. Below a header, the first may be empty or look like a comment."""
    if not layout.header:
        return layout.body[0].line
    above = max(row.line for row in (layout.header, *layout.subheadings))
    with source.open_text() as file:
        rows = records(file, separator, len(layout.header.cells))
        return next(row.line for row in rows if row.line > above)


def _layout_notes(source: Source, layout: Layout, expected: Headings | None) -> Iterator[str]:
    """The guesses that could have cost a row."""
    if not layout.header and not expected:
        yield "found no header, so the columns are numbered from 1"
    if layout.header and any(is_number(c) and not c.isdecimal() for c in layout.header.cells):
        yield f"took line {layout.header.line} of {source} for the header"
    if skipped := layout.subheadings if layout.header else layout.titles:
        yield f"left out headings in {source}, line {listed(row.line for row in skipped)}"


def _empty_rows_at_end(source: Source) -> int | None:
    """How many of the last rows hold only separators, and not even an NA. None for very many."""
    with source.open() as file:
        file.seek(max(source.size - SAMPLE_BYTES, 0))
        tail = file.read()
    filled = tail.rstrip(b' \t\r\n,;|"')
    return sum(map(bool, tail[len(filled) :].splitlines()[1:])) if filled else None


def _is_empty(array: pa.ChunkedArray) -> bool:
    return bool(array.null_count == len(array))


def _commented_header(
    source: Source, separator: str | None, first: int, width: int
) -> Record | None:
    """The names in a comment just above the rows, as numpy's savetxt writes them."""
    above = first_lines(source)[first - 2] if first > 1 else ""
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
    source: Source, separator: str | None, first: int, mark: str, width: int
) -> list[pa.ChunkedArray]:
    """The columns of a regular file; none for one whose rows need tidying first."""
    lines = first_lines(source)[first - 1 :]
    if separator is None or any(f'{separator} "' in line or is_comment(line) for line in lines):
        return []
    with source.open() as stream:
        try:
            arrays = _parse(stream, separator, first - 1, mark, width)
        except pa.ArrowInvalid:
            return []
    return [] if "\n" in str(arrays[-1][-1]) else arrays  # Arrow reads an open quote to the end


def _tidied(
    source: Source, separator: str | None, first: Record, width: int, notes: list[str]
) -> IO[bytes]:
    """The rows as regular CSV, without comments and footnotes. Refuses a row of another width."""
    starts_with_text = not is_number(first.cells[0])

    def misfit(row: Record) -> InputError:
        return InputError(f"{source}, line {row.line}: {len(row.cells)} cells, not {width}")

    def rows(file: IO[str]) -> Iterator[list[str]]:
        footnote, disabled = None, []
        for row in records(file, separator, width):
            is_note = row.cells[0].startswith("#") and not is_value(row.cells[0])
            if row.line < first.line:
                continue
            if is_note and not starts_with_text:
                disabled += [row.line] * (len(row.cells) == width)
            elif len(row.cells) == width and not footnote:
                yield row.cells
            elif len(row.cells) == 1 and not is_number(row.cells[0]):
                footnote = footnote or (None if is_note else row)
            elif any(row.cells) and not is_note:
                raise misfit(footnote or row)
        if disabled:
            notes.append(f"left out rows that start with # in {source}, line {listed(disabled)}")
        if footnote:
            notes.append(f"left out the footnotes of {source}, from line {footnote.line}")

    text = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="")
    with source.open_text() as file:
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
