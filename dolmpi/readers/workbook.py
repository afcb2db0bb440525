"""A spreadsheet's sheet as CSV, so that it is read by the same rules."""

import csv
import io
import re
import zipfile
from dataclasses import replace
from datetime import timedelta
from typing import Any

from dolmpi.errors import InputError
from dolmpi.memory import require_memory
from dolmpi.readers.source import Source
from dolmpi.wording import listed

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_BYTES_A_CELL = 64  # calamine holds a sheet's whole rectangle, and then we do


def is_workbook(source: Source) -> bool:
    if source.start.startswith(b"PK\x03\x04"):
        with source.open() as file, zipfile.ZipFile(file) as archive:
            return not {"[Content_Types].xml", "mimetype"}.isdisjoint(archive.namelist())
    return source.start.startswith(b"\xd0\xcf\x11\xe0")


def sheet_as_csv(source: Source) -> Source:
    """The first visible sheet that holds a table: a cover with one column of notes does not."""
    import python_calamine as calamine

    if source.start.startswith(b"PK"):
        require_memory(2 * source.unzipped_size(), f"the unzipped sheets of {source}")
        _require_room_for_sheets(source)
    try:
        with source.open() as file, calamine.CalamineWorkbook.from_filelike(file) as book:
            sheets = [
                book.get_sheet_by_name(about.name, load_merged_cells=False)
                for about in book.sheets_metadata
                if about.visible == calamine.SheetVisibleEnum.Visible
                and about.typ == calamine.SheetTypeEnum.WorkSheet
            ]
    except calamine.CalamineError as error:
        raise InputError(f"cannot read {source} as a workbook: {error}") from None
    sheets = [sheet for sheet in sheets if sheet.height]
    if not sheets:
        raise InputError(f"{source} is empty")
    chosen = next((sheet for sheet in sheets if min(sheet.height, sheet.width) > 1), sheets[0])
    if others := [repr(sheet.name) for sheet in sheets if sheet is not chosen]:
        source.notes.append(f"read the sheet {chosen.name!r} of {source}, and not {listed(others)}")
    text = io.StringIO()
    # With every cell quoted, no text can pass for a separator or a comment.
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(_text, row) for row in chosen.iter_rows())
    return replace(source, content=text.getvalue().encode())


def _require_room_for_sheets(source: Source) -> None:
    """One stray cell far from the others makes a small .xlsx file a huge rectangle."""
    cells = 0
    with source.open() as file, zipfile.ZipFile(file) as archive:
        for name in filter(re.compile(r"xl/worksheets/[^/]*\.xml").fullmatch, archive.namelist()):
            columns, row = set(), b"0"
            for match in _FILLED_CELL.finditer(archive.read(name)):
                column, row = match.groups()
                columns.add(column)
            cells += int(row) * max(map(_column_number, columns), default=0)
    require_memory(_BYTES_A_CELL * cells, f"the {cells:,} cells that the sheets of {source} span")


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _text(cell: Any) -> str:
    if isinstance(cell, timedelta):
        cell = cell / timedelta(days=1)
    if not isinstance(cell, float):
        return str(cell)
    text = repr(cell).removesuffix(".0")
    return text + "0" if text[-4:-3] == "." and "e" not in text else text  # 1.250 could be 1250
