"""A matrix of numbers as delimited text, such as a game's payoffs or a network's weights."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise
from typing import NamedTuple

import numpy as np

from dolmpi.errors import InputError
from dolmpi.readers.layout import find_layout
from dolmpi.readers.numerals import (
    ambiguous,
    decimal_evidence,
    is_number,
    is_total,
    is_value,
    parse_number,
)
from dolmpi.readers.source import Source
from dolmpi.readers.text import (
    ENDS_IN_COMMENT,
    Record,
    find_separator,
    first_lines,
    records,
)

_PAIR = re.compile(r"[(\[]?\s*[-+\u2212]?([\d.]+)\s*,\s*[-+\u2212]?([\d.]+)\s*[)\]]?")
_ONE_PAYOFF = (
    "write the row player's payoffs alone, with decimal points, or give both in an .nfg file"
)


class Matrix(NamedTuple):
    values: np.ndarray
    row_names: list[str] | None
    column_names: list[str] | None


def read_matrix(source: Source, may_hold_pairs: bool = False) -> Matrix:
    """A matrix of finite numbers, with the names of its rows and columns where it has them."""
    source.require_room_for_cells()
    lines = first_lines(source)
    separator = find_separator(lines)

    def rows() -> Iterator[Record]:
        with source.open_text() as file:
            uncommented = (ENDS_IN_COMMENT.sub("\n", row) if "#" in row else row for row in file)
            for record in records(uncommented, separator):
                if not re.match(r"#[^\W\d]|//", record.cells[0]) or is_value(record.cells[0]):
                    yield record

    head = list(islice(rows(), len(lines)))
    if may_hold_pairs and (pair := _plain_pair(head)):
        raise InputError(f"{source}: {pair!r} is a pair of payoffs; {_ONE_PAYOFF}")
    start, header, name_at = _matrix_outline(source, head, separator)
    first = head[start].cells
    skip = 0 if name_at is None else name_at + 1
    used = [at for at in range(skip, len(first)) if any(_cell(r, at) for r in head[start:])]

    if may_hold_pairs and _could_be_pairs(_cell(r, at) for r in head[start:] for at in used):
        cell = first[used[0]]
        raise InputError(
            f"{source}: {cell!r} could be a pair of payoffs, or the number "
            f"{parse_number(cell, ','):g} with a decimal comma; {_ONE_PAYOFF}"
        )

    cells = chain.from_iterable(record.cells[skip:] for record in islice(rows(), start, None))
    plain = separator in (",", None) and not any('"' in line for line in lines)
    plain = plain and (separator == "," or not any("," in line for line in lines))
    decimal, doubtful = (".", None) if plain else decimal_evidence(cells, separator)

    values: list[np.ndarray] = []
    names = []
    for line, row in islice(rows(), start, None):
        place = f"{source}, line {line}"
        if is_total(row[0]) and values:
            raise InputError(f"{place} is a row of totals; remove it, or give it another name")
        if doubtful in row:
            raise ambiguous(place, str(doubtful), "write it without thousands or with 4 decimals")
        count = len(row) - skip - row[skip:].count("")
        if len(row) != len(first) or count > len(used):
            raise InputError(
                f"{place}: {count} entries, but line {head[start].line} has {len(used)}"
            )
        numbers = row[skip:] if len(used) == len(row) - skip else [row[at] for at in used]
        values.append(_numbers(place, numbers, decimal or "."))
        if name_at is not None:
            names.append(row[name_at])
    titles = [cell for cell in header if cell]
    if not titles and _may_number_the_columns(first, head[-1].cells, len(values), skip):
        raise InputError(
            f"{source}, line {head[start].line} could be column numbers or entries; "
            "remove a header, or write its first entry as a decimal, such as 0.0"
        )
    if titles and not names and _may_number([_cell(r, used[0]) for r in head[start:]], len(used)):
        raise InputError(
            f"{source}: column {titles[0]!r} could be row numbers or entries; "
            "remove that column or its name, or write its first entry as a decimal, such as 1.0"
        )
    fits = len(titles) == len(used) or (len(titles) == len(used) + 1 and name_at is not None)
    if not fits and separator is not None and len(titles) > len(used) > 1:
        raise InputError(
            f"{source}: {len(titles)} column names, but {len(used)} columns of numbers"
        )
    return Matrix(np.array(values), names or None, titles[-len(used) :] if fits else None)


def _cell(record: Record, at: int) -> str:
    return record.cells[at] if at < len(record.cells) else ""


def _matrix_outline(
    source: Source, head: list[Record], separator: str | None
) -> tuple[int, list[str], int | None]:
    """Which record the numbers start on, the columns' names, and the column of row names."""
    if not any(is_number(cell) for _, cells in head for cell in cells):
        raise InputError(f"{source} holds no matrix of numbers" if head else f"{source} is empty")
    layout = find_layout(head, separator)
    start = len(head) - len(layout.body)
    if layout.header and any(map(is_number, cells := layout.header.cells)):
        is_title = not is_value(cells[0]) and len(cells) < len(head[-1].cells)
        start = start if is_title else head.index(layout.header)  # a mistyped row, or numbering
    while start + 1 < len(head) and not any(map(is_value, filter(None, head[start].cells))):
        start += 1
    body, above = head[start:], [cells for _, cells in head[:start]]
    if len(above) > 1 and len(above[-1]) == 1 < len(above[-2]) == len(body[0].cells):
        above.pop()  # the name of pandas' index
    header = above[-1] if above else []
    left = next(at for at in range(len(body[0].cells)) if any(_cell(r, at) for r in body))
    corner, *side = (_cell(record, left) for record in body)
    top = [cell for cell in body[0].cells[left + 1 :] if cell]
    if side and not is_number(corner):
        named_rows = not any(map(is_value, side))
        alike = top[: len(side)] == side and _is_monotone(side)  # or else the matrix is symmetric
        counted = len(top) > 1 and (alike or (_rises(top) and _rises(side)))
        is_gap = bool(corner) and is_value(corner)  # such as NaN
        if (named_rows and not corner) or (counted and not named_rows and not is_gap):
            return start + 1, top, left  # numbers that name the columns, as pandas writes
    named = sum(not is_value(cell) for cell in (corner, *side)) * 2 > len(body)
    spare = len(top) > 1 and len(header) == len(body[0].cells) and _is_corner(header[left])
    return start, header, left if named or (spare and any(header[left + 1 : left + 2])) else None


def _plain_pair(head: list[Record]) -> str | None:
    """A last row's cell such as `3,-3` or `(3, 3)`, which can be no decimal number."""
    cells = head[-1].cells[1:] if head else []
    return next((c for c in cells if "," in c and _PAIR.fullmatch(c) and not is_number(c)), None)


def _could_be_pairs(cells: Iterable[str]) -> bool:
    """Whether every entry is like 3,3. Decimals show in 3,05, or in many more digits: 3,125."""
    left = right = 0
    for cell in cells:
        pair = _PAIR.fullmatch(cell)
        if not pair or re.match(r"0\d", pair[2]) or parse_number(cell, ",") is None:
            return False
        left, right = max(left, len(pair[1])), max(right, len(pair[2]))
    return 0 < right <= left + 1


def _is_corner(heading: str) -> bool:
    """Whether it is blank, or names both players, as in `Row \\ Column`."""
    return not heading or "\\" in heading


def _may_number_the_columns(first: list[str], last: list[str], rows: int, skip: int) -> bool:
    """As pandas writes with index=False. Without row names, 1 2 3 is more often a row."""
    if skip:
        return _may_number(first[skip:], rows)
    is_odd = _may_number(first, rows) or (all("." in cell for cell in last) and _counts(first))
    return rows > 1 and first[0] == "0" and is_odd


def _may_number(cells: list[str], across: int) -> bool:
    """Whether the cells count up, and are too many for chance or leave a square matrix."""
    return across > 1 and _counts(cells) and (len(cells) > 3 or across == len(cells) + 1)


def _counts(cells: list[str]) -> bool:
    numbers = list(map(str, range(len(cells) + 1)))
    return len(cells) > 1 and cells in (numbers[:-1], numbers[1:])


def _is_monotone(cells: list[str]) -> bool:
    steps = np.diff([parse_number(cell.replace(",", ".")) or 0.0 for cell in cells])
    return bool((steps > 0).all() or (steps < 0).all())


def _rises(cells: list[str]) -> bool:
    return all(map(str.isdecimal, cells)) and all(int(a) < int(b) for a, b in pairwise(cells))


def _numbers(place: str, cells: list[str], decimal: str) -> np.ndarray:
    try:
        plain = cells
        if decimal == ",":  # a point may group thousands, so it takes the slow way
            plain = "\n".join(cells).replace(".", "x").replace(",", ".").split("\n")
        row = np.array(plain, np.float64)
        if np.isfinite(row).all():
            return row
    except ValueError:
        pass
    parsed = [parse_number(cell, decimal) for cell in cells]
    if None in parsed:
        at = parsed.index(None)
        found = f"is {cells[at]!r}, not a finite number" if cells[at] else "is empty"
        raise InputError(f"{place}: entry {at + 1} {found}")
    return np.array(parsed)
