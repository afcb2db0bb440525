"""Weka's ARFF files, as OpenML serves them."""

import re

from dolmpi.errors import InputError
from dolmpi.memory import require_memory
from dolmpi.readers.source import Source
from dolmpi.readers.table import Table

_START = re.compile(rb"(?i)(?:\s*+%.*+)*+\s*@relation\s")
_DECLARATION = r"""(?im)^([ \t]*@attribute\s+(?:'[^'\n]*'|"[^"\n]*"|\S+)\s+)"""


def is_arff(source: Source) -> bool:
    return _START.match(source.start) is not None


def read_arff(source: Source) -> Table:
    import arff

    from dolmpi.readers.arrow import from_arrays

    text = source.text()
    cells = len(re.findall(_DECLARATION, text)) * text.count("\n")
    require_memory(48 * cells, f"the {cells:,} cells of {source}")
    # The library knows no dates, and would cut 1.5 to 1 in a column of integers.
    text = re.sub(_DECLARATION + r"date\b.*", r"\1string", text)
    text = re.sub(_DECLARATION + r"integer\b.*", r"\1numeric", text)
    try:
        found = arff.loads(text)
    except (arff.ArffException, ValueError) as error:
        raise InputError(f"cannot read {source} as ARFF: {error}") from None
    names = [name for name, _ in found["attributes"]]
    table = from_arrays(str(source), names, list(zip(*found["data"], strict=True)))
    for column, (_, kind) in zip(table.columns.values(), found["attributes"], strict=False):
        column.is_nominal = isinstance(kind, list) and len(kind) > 2
    return table
