"""Telling a table's titles, header and rows apart."""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from dolmpi.readers.numerals import MISSING, is_number, is_value
from dolmpi.readers.table import distinct_names, name_key
from dolmpi.readers.text import Record


class Headings(NamedTuple):
    """What stood above the rows of an earlier file."""

    names: list[str]  # of the columns that are needed
    subheadings: list[list[str]]


class Layout(NamedTuple):
    titles: list[Record]
    header: Record | None
    subheadings: list[Record]  # beside the header: units, descriptions or groups of columns
    body: list[Record]


def find_layout(
    head: list[Record], separator: str | None, expected: Headings | None = None
) -> Layout:
    """The parts of a file's first records. What is expected leaves nothing to guess."""
    if expected and (layout := _as_expected(head, expected)):
        return layout
    start = _first_row(head, separator)
    titles, rows = head[:start], head[start:]
    headings = rows[: _count_headings(rows)]
    header = max(headings, key=lambda row: _count_words(row.cells), default=None)
    others = [row for row in headings if row is not header]
    return Layout(titles, header, others, rows[len(headings) :])


def _as_expected(head: list[Record], expected: Headings) -> Layout | None:
    names = {name_key(name) for name in expected.names if not is_value(name)}
    known = [len(names.intersection(map(name_key, distinct_names(c)))) for _, c in head[:50]]
    if 2 * max(known) <= len(names):
        return None
    at = known.index(max(known))
    subheadings = [set(cells) | {""} for cells in expected.subheadings]
    stop = at + 1
    while stop < len(head) and any(set(head[stop].cells) <= cells for cells in subheadings):
        stop += 1
    return Layout(head[:at], head[at], head[at + 1 : stop], head[stop:])


def _count_words(cells: list[str]) -> int:
    return sum(not is_value(cell) for cell in set(cells))


def _first_row(head: list[Record], separator: str | None) -> int:
    """Titles are the leading records that are narrower than the table."""
    body = head[len(head) // 2 :]
    width = Counter(len(cells) for _, cells in body).most_common(1)[0][0]
    filled = Counter(sum(map(bool, cells)) for _, cells in body).most_common(1)[0][0]

    def could_start(cells: list[str]) -> bool:
        if any(cells) and all(is_number(cell) for cell in cells if cell):
            return True
        if separator is None:  # R leaves out the name of the column of row names
            return len(cells) == width or (len(cells) == width - 1 > 1 and cells is last_text)
        return sum(map(bool, cells)) >= min(filled, max(2, filled - 1, filled * 3 // 4))

    texts = [cells for _, cells in head[:10] if not any(map(is_number, cells[:20]))]
    last_text = texts[-1] if texts else None
    start = next((at for at, (_, cells) in enumerate(head) if could_start(cells)), 0)
    if separator and any(map(is_number, head[-1].cells)):  # short rows above a full row of names
        wide = next(at for at, (_, cells) in enumerate(head) if len(cells) >= width)
        start = wide if wide > start and not any(map(is_value, head[wide].cells)) else start
    return start


def _count_headings(rows: list[Record]) -> int:
    """How many leading rows hold words where the others hold data."""
    width = len(rows[0].cells)
    sample = [cells + [""] * width for _, cells in rows[1:40]]

    def is_numeric(at: int) -> bool:
        filled = [cells[at] for cells in sample if cells[at].lower() not in MISSING]
        return 2 * sum(map(is_number, filled)) > len(filled)

    def is_heading(at: int) -> bool:
        cells = rows[at].cells[:width]
        words = [i for i, cell in enumerate(cells) if not is_value(cell)]
        numerals = [cell for cell in cells if is_number(cell)]
        later = [other for _, other in rows[at + 1 :]]
        recurring = sum(any(cells[i : i + 1] == row[i : i + 1] for row in later) for i in words)
        over_numbers = any(map(is_numeric, words))
        if at:
            return over_numbers and not numerals and not recurring
        counting = len(numerals) > 1 and all(map(str.isdecimal, numerals))
        counting = counting and all(int(b) - int(a) == 1 for a, b in pairwise(numerals))
        if not words:
            return counting and numerals[0] == "0" and len(numerals) > 2 and cells not in later
        if not numerals:
            return over_numbers or 2 * recurring <= len(words)
        over_classes = len(sample) > 20 and any(len({c[i] for c in sample}) <= 3 for i in words)
        return over_numbers or ((counting or over_classes) and not recurring)

    if not is_heading(0):
        return 0
    # In a single column, a row of units cannot be told from a mistyped cell.
    most = min(4, len(rows) - 1) if any(len(cells) > 1 for _, cells in rows) else 1
    return next((at for at in range(1, most) if not is_heading(at)), 1)
