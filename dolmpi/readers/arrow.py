"""Arrow's columns as ours: CSV, Parquet and data frames all pass through here."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from dolmpi.readers.cells import Column
from dolmpi.readers.table import Table, distinct_names

_PER_DAY = {"s": 86400, "ms": 86400e3, "us": 86400e6, "ns": 86400e9}


def from_arrow(source: str, names: list[str], arrays: list[pa.ChunkedArray]) -> Table:
    """Empties `arrays` as it goes, so that only one column is ever held twice."""
    table = Table(source, len(arrays[0]) if arrays else 0, {})
    arrays.reverse()
    for name in distinct_names(names):
        array = arrays.pop()
        if types.is_fixed_size_list(array.type) or types.is_list(array.type):
            items = _list_items(array)
        else:
            items = {"": array}
        for suffix, item in items.items():
            try:
                table.columns[name + suffix] = to_column(item, f"{source}, column {name!r}")
            except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
                table.columns[name + suffix] = Column(np.full(table.rows, np.nan))
                table.notes.append(f"{name} counts as empty: its cells are {item.type}")
    return table


def _list_items(array: pa.ChunkedArray) -> dict[str, pa.ChunkedArray]:
    """Lists of one length, such as embeddings, are that many columns."""
    lengths = pc.unique(pc.list_value_length(array).drop_null()).to_pylist()
    if len(lengths) != 1:
        return {"": array}
    return {f"[{at}]": pc.list_element(array, at) for at in range(lengths[0])}


def to_column(array: pa.ChunkedArray, place: str) -> Column:
    kind = array.type
    if types.is_dictionary(kind):
        return to_column(array.cast(kind.value_type), place)
    if types.is_date(kind):
        return to_column(array.cast(pa.timestamp("ms")), place)
    if types.is_timestamp(kind) or types.is_duration(kind):
        days = _numbers(array.cast(pa.int64())) / _PER_DAY[kind.unit]
        return Column(days, place=place, is_date=types.is_timestamp(kind))
    if types.is_integer(kind) or kind in (pa.float32(), pa.float64()):
        return Column(_numbers(array), place=place)
    if types.is_decimal(kind) or types.is_floating(kind) or types.is_null(kind):
        return Column(_numbers(array.cast(pa.float64())), place=place)
    text = array.cast(pa.large_string())
    encoded = pc.dictionary_encode(text.combine_chunks(), null_encoding="encode")
    texts = [text or "" for text in encoded.dictionary.to_pylist()]
    return Column(encoded.indices.to_numpy(), texts, place)


def _numbers(array: pa.ChunkedArray) -> np.ndarray:
    whole = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    return whole.to_numpy(zero_copy_only=False)
