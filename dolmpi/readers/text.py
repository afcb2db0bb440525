"""Delimited text as people and spreadsheets save it."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dolmpi.readers.numerals import is_number
from dolmpi.readers.source import Source

SEPARATORS = ("\t", ";", "|", ",", None)  # in order of preference; None is runs of spaces
_HEAD_LINES, _HEAD_CHARACTERS = 200, 1 << 18
_WORD = re.compile(r'"([^"]*)"|(\S+)')
ENDS_IN_COMMENT = re.compile(r"\s+#\s[^\"]*$")


class Record(NamedTuple):
    line: int  # where it starts, counting from 1
    cells: list[str]  # stripped, without the empty ones at the end


def first_lines(source: Source) -> list[str]:
    """Enough of the file to tell its layout."""
    lines: list[str] = []
    size = filled = 0
    with source.open_text() as file:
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
    like a comment. An unclosed quote raises csv.Error, which `opening.read` reports.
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
