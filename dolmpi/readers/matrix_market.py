"""Matrix Market files, for games and networks."""

import io
import re
from typing import Any, NamedTuple

from dolmpi.errors import InputError
from dolmpi.memory import require_memory
from dolmpi.readers.source import Source

_BANNER = re.compile(rb"(?i)%+ ?MatrixMarket")  # some archives write a single %
_HEADER = re.compile(rb"(?:[ \t]*(?:%.*)?\n)*.*\n")
_REAL = rb"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eEdD][-+]?\d+)?|(?i:nan|inf(?:inity)?))"
_VALUES = {"pattern": [], "integer": [rb"[-+]?\d+(?:\.0*)?"], "real": [_REAL], "double": [_REAL]}
_BYTES_AN_ENTRY = {"coordinate": 40, "array": 16}  # as read, and as converted


class Market(NamedTuple):
    matrix: Any  # a numpy array, or a sparse one in coordinate form
    is_symmetric: bool


def is_matrix_market(source: Source) -> bool:
    return _BANNER.search(source.start[:200]) is not None


def read_matrix_market(source: Source) -> Market:
    from scipy.io import mminfo, mmread

    text = _BANNER.sub(b"%%MatrixMarket", source.text().lstrip().encode(), 1) + b"\n"
    try:
        rows, columns, entries, form, kind, symmetry = mminfo(io.BytesIO(text))
        require_memory(
            _BYTES_AN_ENTRY[form] * entries + 8 * (rows + columns),
            f"{source} is {rows:,} x {columns:,} with {entries:,} entries, and",
        )
        if entries > len(text) + rows:
            raise ValueError(f"it is too short for the {entries:,} entries in its header")
        matrix = mmread(io.BytesIO(_checked(text, form, kind)), spmatrix=False)
        if symmetry != "general" and form == "coordinate" and matrix.tocsr().nnz < matrix.nnz:
            raise ValueError(f"it is {symmetry}, so it must list each pair of entries once")
    except InputError:
        raise
    except (ValueError, OverflowError) as error:
        raise InputError(f"{source} is not a valid Matrix Market file: {error}") from None
    return Market(matrix, symmetry == "symmetric")


def _checked(text: bytes, form: str, kind: str) -> bytes:
    """The file with Fortran's exponents as scipy knows them. scipy stops at the first character
    that it cannot use, so that 1,5 and 1.5D+02 would lose their ends."""
    if kind not in _VALUES:
        raise ValueError(f"its entries must be real numbers, not {kind}")
    start = header.end() if (header := _HEADER.match(text)) else 0
    entry = rb"[ \t]+".join([rb"\d+"] * 2 * (form == "coordinate") + _VALUES[kind])
    if fault := re.compile(rb"\n(?![ \t]*(?:%b)?[ \t]*\n)(.+)" % entry).search(text, start - 1):
        line = text.count(b"\n", 0, fault.start(1)) + 1
        raise ValueError(f"line {line} is no {kind} entry: {fault[1].decode()[:60]!r}")
    return text[:start] + text[start:].translate(bytes.maketrans(b"dD", b"ee"))
