"""Rows of a spreadsheet that are no data: repeated headers, totals and empty rows at its end."""

from contextlib import suppress

import numpy as np

from dolmpi.errors import InputError
from dolmpi.readers.cells import Column
from dolmpi.readers.numerals import MISSING, is_total
from dolmpi.readers.table import Table
from dolmpi.wording import counted


def drop_repeated_headers(table: Table, headings: list[str]) -> None:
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


def trim_end(table: Table, most_empty: int | None) -> None:
    """Leave out a last row of totals, and the empty rows around it or at the end."""
    stop = _filled_rows(table, table.rows)
    if stop and _is_totals(table, stop - 1):
        table.notes.append(f"left out the row of totals at the end of {table.source}")
        table.keep(slice(_filled_rows(table, stop - 1)))
    elif empty := min(table.rows - stop, table.rows if most_empty is None else most_empty):
        table.notes.append(f"left out {counted(empty, 'empty row')} at the end of {table.source}")
        table.keep(slice(table.rows - empty))


def _filled_rows(table: Table, stop: int) -> int:
    while stop and not any(_cell(column, stop - 1) for column in table.columns.values()):
        stop -= 1
    return stop


def _is_totals(table: Table, row: int) -> bool:
    """Total can be a name. It is none among numbers or dates, nor beside nothing but sums."""
    filled = [column for column in table.columns.values() if _cell(column, row)]
    if not is_total(_cell(filled[0], row)):
        return False
    first, *others = (column for column in filled if _cell(column, row).lower() not in MISSING)
    above = first.take(slice(row)).census()
    if 2 * max(above.numbers, above.day_first, above.month_first) > above.filled:
        return True
    numbers = []
    for column in others:
        with suppress(InputError):  # an ambiguous number is refused only if its column is used
            numbers.append(np.full(row + 1, np.nan) if column.is_date else column.numbers())
    return (
        row > 1
        and all(np.isfinite(values[row]) for values in numbers)
        and any(np.isclose(np.nansum(values[:row]), values[row], 1e-3) for values in numbers)
    )


def _cell(column: Column, row: int) -> str:
    value = column.values[row]
    return column.texts[value].strip() if column.texts else ("" if np.isnan(value) else str(value))
