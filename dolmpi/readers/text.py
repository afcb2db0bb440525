"""Delimited text as people and spreadsheets save it."""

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
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from dolmpi.errors import InputError
from dolmpi.readers.numerals import is_number, is_value

SEPARATORS = ("\t", ";", "|", ",", None)  # in order of preference; None is runs of spaces
_HEAD_LINES, _HEAD_CHARACTERS = 200, 1 << 18
_ZIPPED: list[tuple[bytes, Any]] = [
    (b"\x1f\x8b", gzip.open),
    (b"BZh[1-9]1A", bz2.open),
    (b"\xfd7zXZ", lzma.open),
]
_WORD = re.compile(r'"([^"]*)"|(\S+)')
ENDS_IN_COMMENT = re.compile(r"\s+#\s[^\"]*$")


class Record(NamedTuple):
    line: int  # where it starts, counting from 1
    cells: list[str]  # stripped, without the empty ones at the end


class Layout(NamedTuple):
    separator: str | None
    head: list[Record]  # the first records, from the table's first row on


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
            line = ENDS_IN_COMMENT.sub("", line) if "#" in line else line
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
