"""A matrix of numbers as delimited text, such as a game's payoffs or a network's weights."""

import re
from collections.abc import Iterator
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dolmpi.errors import InputError
from dolmpi.readers.numerals import (
    ambiguous,
    decimal_evidence,
    is_number,
    is_total,
    is_value,
    parse_number,
)
from dolmpi.readers.text import (
    ENDS_IN_COMMENT,
    Record,
    find_separator,
    first_lines,
    open_text,
    records,
)


class Matrix(NamedTuple):
    values: np.ndarray
    row_names: list[str] | None
    column_names: list[str] | None


def read_matrix(path: Path) -> Matrix:
    """A matrix of finite numbers, with the names of its rows and columns where it has them."""
    lines = first_lines(path)
    separator = find_separator(lines)

    def rows() -> Iterator[Record]:
        with open_text(path) as file:
            uncommented = (ENDS_IN_COMMENT.sub("\n", row) if "#" in row else row for row in file)
            for record in records(uncommented, separator):
                if not re.match(r"#[^\W\d]|//", record.cells[0]) or is_value(record.cells[0]):
                    yield record

    head = list(islice(rows(), len(lines)))
    start, header, name_at = _matrix_outline(path, head)
    first = head[start].cells
    skip = 0 if name_at is None else name_at + 1
    used = [at for at in range(skip, len(first)) if any(_cell(r, at) for r in head[start:])]

    cells = chain.from_iterable(record.cells[skip:] for record in islice(rows(), start, None))
    plain = separator in (",", None) and not any('"' in line for line in lines)
    plain = plain and (separator == "," or not any("," in line for line in lines))
    decimal, doubtful = (".", None) if plain else decimal_evidence(cells, separator)

    values: list[np.ndarray] = []
    names = []
    for line, row in islice(rows(), start, None):
        place = f"{path}, line {line}"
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
    if not titles and _may_number_the_columns(first, head[-1].cells, len(values)):
        raise InputError(
            f"{path}, line {head[start].line} could be column numbers or entries; "
            "remove a header, or write a first entry as 0.0"
        )
    fits = len(titles) == len(used) or (len(titles) == len(used) + 1 and name_at is not None)
    if not fits and separator is not None and len(titles) > len(used) > 1:
        raise InputError(f"{path}: {len(titles)} column names, but {len(used)} columns of numbers")
    return Matrix(np.array(values), names or None, titles[-len(used) :] if fits else None)


def _cell(record: Record, at: int) -> str:
    return record.cells[at] if at < len(record.cells) else ""


def _matrix_outline(path: Path, head: list[Record]) -> tuple[int, list[str], int | None]:
    """Which record the numbers start on, the cells above it, and the column of row names."""

    def holds_numbers(cells: list[str]) -> bool:
        filled = list(islice(filter(None, cells), 20))
        rest = filled[1:] or filled
        numbers = sum(map(is_number, rest))
        return is_value(filled[0]) or numbers > 0 if len(rest) == 1 else 2 * numbers >= len(rest)

    def starts_matrix(cells: list[str]) -> bool:
        leading = next(filter(None, cells))
        if is_value(leading) and sum(map(bool, cells)) == sum(map(bool, head[-1].cells)):
            return True
        return holds_numbers(cells) and (is_value(leading) or len(cells) >= shortest)

    shortest = min((len(cells) for _, cells in head[-2:]), default=0)
    start = next((at for at, (_, cells) in enumerate(head) if starts_matrix(cells)), None)
    if start is None:
        raise InputError(f"{path} holds no matrix of numbers" if head else f"{path} is empty")
    body = head[start:]
    left = next(at for at in range(len(body[0].cells)) if any(_cell(r, at) for r in body))
    corner, *side = (_cell(record, left) for record in body)
    top = [cell for cell in body[0].cells[left + 1 :] if cell]
    if side and not is_number(corner):
        named_rows = not any(map(is_value, side))
        counted = len(top) > 1 and (top[: len(side)] == side or (_rises(top) and _rises(side)))
        if (named_rows and not corner) or (counted and not named_rows):
            return start + 1, top, left  # numbers that name the columns, as pandas writes
    header = head[start - 1].cells if start else []
    named = sum(not is_value(cell) for cell in (corner, *side)) * 2 > len(body)
    spare = len(top) > 1 and len(header) == len(body[0].cells) and not header[left]
    return start, header, left if named or (spare and any(header[left + 1 : left + 2])) else None


def _may_number_the_columns(first: list[str], last: list[str], rows: int) -> bool:
    """As pandas writes with index=False. In a tiny matrix, 0 1 2 is more often a row."""
    is_odd = len(first) > 3 or rows == len(first) + 1 or all("." in cell for cell in last)
    return min(rows, len(first)) > 1 and is_odd and first == list(map(str, range(len(first))))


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
