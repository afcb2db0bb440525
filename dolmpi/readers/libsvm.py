"""LIBSVM's sparse rows: LABEL INDEX:VALUE ..."""

import io
import re
from typing import Any

from dolmpi.errors import InputError
from dolmpi.readers.cells import Column
from dolmpi.readers.source import Source
from dolmpi.readers.table import MAX_FEATURES, Table
from dolmpi.readers.text import first_lines

_LINE = re.compile(r"\s*([-+.\w]+(?=\s|$))?(\s*(\d+|qid):[-+.\w]+(?=\s|$))*\s*")


def _uncommented(lines: list[str]) -> list[str]:
    return [text for line in lines if (text := line.partition("#")[0].strip())]


def is_libsvm(source: Source) -> bool:
    lines = [" ".join(line.split()[:4]) for line in _uncommented(first_lines(source))]
    fitting = [line for line in lines if _LINE.fullmatch(line)]
    starts_well = bool(fitting) and fitting[0] == lines[0] and not lines[0].isalpha()
    return starts_well and 2 * len(fitting) > len(lines) and any(":" in line for line in fitting)


def read_libsvm(source: Source) -> Table:
    from sklearn.datasets import load_svmlight_file

    head = _uncommented(first_lines(source))
    source.require_room_for_cells()
    text = source.text()
    if ":" in head[0].split()[0]:  # without labels, a row of zeros is a blank line
        text = re.sub(r"(?m)^(?=[ \t]*(\d+:|\n))", "nan ", text.rstrip())

    def parse(lines: str) -> tuple[Any, ...]:
        stream = io.BytesIO(lines.encode())
        return load_svmlight_file(stream, zero_based=True, query_id="qid:" in head[0])

    try:
        matrix, *others = parse(text)
    except (ValueError, OverflowError) as error:
        lines = text.split("\n")
        low, high = 0, len(lines)
        while high - low > 1:  # the parser does not say which line it stopped at
            middle = (low + high) // 2
            try:
                parse("\n".join(lines[low:middle]))
                low = middle
            except (ValueError, OverflowError):
                high = middle
        raise InputError(f"{source}, line {high}: not `LABEL INDEX:VALUE ...` ({error})") from None
    if matrix.shape[1] > MAX_FEATURES:
        raise InputError(
            f"{source} has index {matrix.shape[1] - 1:,}; the limit is {MAX_FEATURES:,}"
        )
    columns = {
        name: Column(values, place=str(source))
        for name, values in zip(("label", "qid"), others, strict=False)
        if len(values) == matrix.shape[0]
    }
    return Table(str(source), matrix.shape[0], columns, matrix, indexed=True)
