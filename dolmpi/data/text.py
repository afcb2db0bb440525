"""Delimited text as people and spreadsheets save it. Needs only numpy."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from dolmpi.data.numerals import (
    ambiguous,
    decimal_evidence,
    is_number,
    is_total,
    is_value,
    parse_number,
)
from dolmpi.errors import InputError

SEPARATORS = ("\t", ";", "|", ",", None)  # in order of preference; None is runs of spaces
_HEAD_LINES, _HEAD_CHARACTERS = 200, 1 << 18
_ZIPPED: list[tuple[bytes, Any]] = [
    (b"\x1f\x8b", gzip.open),
    (b"BZh[1-9]1A", bz2.open),
    (b"\xfd7zXZ", lzma.open),
]
_WORD = re.compile(r'"([^"]*)"|(\S+)')
_ENDS_IN_COMMENT = re.compile(r"\s+#\s[^\"]*$")


class Record(NamedTuple):
    line: int  # where it starts, counting from 1
    cells: list[str]  # stripped, without the empty ones at the end


class Layout(NamedTuple):
    separator: str | None
    head: list[Record]  # the first records, from the table's first row on


class Matrix(NamedTuple):
    values: np.ndarray
    row_names: list[str] | None
    column_names: list[str] | None


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's bytes, unzipped. Faults in reading it become InputErrors."""
    try:
        with Path(path).open("rb") as file:
            start = file.peek(6)
            unzip = next((how for magic, how in _ZIPPED if re.match(magic, start)), None)
            yield unzip(file) if unzip else file
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, csv.Error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {path}: {reason}") from None


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    with open_bytes(path) as stream:
        yield io.TextIOWrapper(stream, encoding="utf-8-sig")


def first_lines(path: Path) -> list[str]:
    """Enough of the file to tell its layout."""
    lines: list[str] = []
    size = filled = 0
    with open_text(path) as file:
        for line in file:
            lines.append(line)
            size += len(line)
            filled += not line.isspace() and not is_comment(line)
            if filled >= _HEAD_LINES or (size > _HEAD_CHARACTERS and filled >= 12):
                break
    return lines


def is_comment(line: str) -> bool:
    """Whether the line starts with a lone comment mark, unlike the cells #N/A and #ff0000."""
    return re.match(r"\s*(#+|//|%+|```\w*)(\s|$)", line) is not None


def records(lines: Iterable[str], separator: str | None, width: int = 0) -> Iterator[Record]:
    """The rows that hold something, without comments and a `sep=` line.

    A table passes its `width`: empty cells up to it are kept, and so is a row that only looks
    like a comment. An unclosed quote raises csv.Error, which `open_text` reports.
    """
    if separator is None:
        for number, line in enumerate(lines, 1):
            line = _ENDS_IN_COMMENT.sub("", line) if "#" in line else line
            words = [a or b for a, b in _WORD.findall(line)] if '"' in line else line.split()
            if words and not is_comment(line):
                yield Record(number, words)
        return
    marks = f"#{separator}", f"%{separator}"  # a column may be named # or %
    start, ended = 1, False

    def uncommented() -> Iterator[str]:
        nonlocal ended
        for number, line in enumerate(lines, 1):
            is_note = number == start and (is_comment(line) or _declared(line))
            is_row = not is_note or line.startswith(marks) or 1 < width <= line.count(separator) + 1
            yield line if is_row else ""
        ended = True

    reader = csv.reader(uncommented(), delimiter=separator, skipinitialspace=True)
    for row in reader:
        if ended:
            raise csv.Error(f"the quote in line {start} is never closed")
        cells = list(map(str.strip, row))
        while len(cells) > width and not cells[-1]:
            cells.pop()
        if any(cells) or len(cells) > 1:
            yield Record(start, cells)
        start = reader.line_num + 1


def _declared(line: str) -> str | None:
    match = re.match(r'"?sep=(.)"?[,;\s]*$', line, re.IGNORECASE)
    return match[1] if match else None


def find_separator(lines: list[str]) -> str | None:
    """The separator that cuts the most lines alike. Later lines count more, as titles lead."""
    if lines and (declared := _declared(lines[0])):
        return declared
    filled = [re.sub(r'"[^"]*"', "q", line) for line in lines if not is_comment(line)]
    filled = [line for line in filled if line.strip()]

    def agreement(separator: str | None) -> int:
        weights: Counter[int] = Counter()
        for weight, line in enumerate(filled, 1):
            pieces = line.split(separator)
            if len(pieces) > 1:
                weights[len(pieces)] += weight
        return max(weights.values(), default=0) + sum(weights.values())

    scores = {separator: agreement(separator) for separator in SEPARATORS}
    if filled and re.search(r"[,;|]\s+\S", filled[-1]):
        scores[None] = -1  # the spaces only pad another separator
    best = max(SEPARATORS, key=scores.__getitem__)
    if best == "," and scores[None] > 0:
        words = filled[-1].split()[:20]
        if len(words) > 1 and all(map(is_number, words)):
            return None  # 1,5 2,5
    return best


def find_layout(path: Path) -> Layout:
    """The separator and the first rows of a table, past any titles above it."""
    lines = first_lines(path)
    separator = find_separator(lines)
    with open_text(path) as file:
        head = list(islice(records(file, separator), len(lines)))
    if not head:
        raise InputError(f"{path} is empty")
    body = head[len(head) // 2 :]
    width = Counter(len(cells) for _, cells in body).most_common(1)[0][0]
    filled = Counter(sum(map(bool, cells)) for _, cells in body).most_common(1)[0][0]

    def could_start(cells: list[str]) -> bool:
        if separator is None:  # R leaves out the name of the column of row names
            return len(cells) == width or (len(cells) == width - 1 > 1 and cells is last_text)
        named = sum(map(bool, cells))
        return named >= min(filled, max(2, filled - 1, filled * 3 // 4)) or _are_numbers(cells)

    texts = [cells for _, cells in head[:10] if not any(map(is_number, cells[:20]))]
    last_text = texts[-1] if texts else None
    start = next((at for at, (_, cells) in enumerate(head) if could_start(cells)), 0)
    if separator and any(map(is_number, head[-1].cells)):  # short rows above a full row of names
        wide = next(at for at, (_, cells) in enumerate(head) if len(cells) >= width)
        start = wide if wide > start and not any(map(is_value, head[wide].cells)) else start
    return Layout(separator, head[start:])


def _are_numbers(cells: list[str]) -> bool:
    return any(cells) and all(is_number(cell) for cell in cells if cell)


def read_matrix(path: Path) -> Matrix:
    """A matrix of finite numbers, with the names of its rows and columns where it has them."""
    lines = first_lines(path)
    separator = find_separator(lines)

    def rows() -> Iterator[Record]:
        with open_text(path) as file:
            uncommented = (_ENDS_IN_COMMENT.sub("\n", row) if "#" in row else row for row in file)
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
