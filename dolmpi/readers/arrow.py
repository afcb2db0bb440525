"""Arrow's columns as ours: CSV, Parquet and data frames all pass through here."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from dolmpi.readers.cells import Column, OpaqueColumn
from dolmpi.readers.table import Table, distinct_names

_PER_DAY = {"s": 86400, "ms": 86400e3, "us": 86400e6, "ns": 86400e9}
_LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType


def from_arrays(source: str, names: list[str], arrays: list[Any]) -> Table:
    """From a sequence, a numpy or Arrow array or a Series for each column."""

    def convert(cells: Any) -> pa.ChunkedArray:
        if isinstance(cells, pa.ChunkedArray):
            return cells
        try:
            array = pa.array(cells, from_pandas=True)
        except (pa.ArrowException, TypeError, OverflowError):  # cells of mixed types
            array = pa.array(["" if cell is None else str(cell) for cell in cells])
        return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])

    return from_arrow(source, names if arrays else [], list(map(convert, arrays)))


def from_arrow(source: str, names: list[str], arrays: list[pa.ChunkedArray]) -> Table:
    """Empties `arrays` as it goes, so that only one column is ever held twice."""
    table = Table(source, len(arrays[0]) if arrays else 0, {})
    arrays.reverse()
    for heading in distinct_names(names):
        for name, array in _flattened(heading, arrays.pop()):
            place = f"{source}, column {name!r}"
            try:
                table.columns[name] = _to_column(array, place)
            except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
                table.columns[name] = OpaqueColumn(
                    np.zeros(table.rows), None, place, kind=_kind(array)
                )
    return table


def _kind(array: pa.ChunkedArray) -> str:
    if isinstance(array.type, _LISTS) and not types.is_map(array.type):
        return "lists of unequal lengths"
    return str(array.type.value_type if types.is_dictionary(array.type) else array.type)


def _flattened(name: str, array: pa.ChunkedArray) -> Iterator[tuple[str, pa.ChunkedArray]]:
    """A column for each field of a record, and for each item of equally long lists or tensors."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        storage = pa.chunked_array([chunk.storage for chunk in array.chunks], kind.storage_type)
        yield from _flattened(name, storage)
    elif types.is_dictionary(kind) and not _is_text(kind.value_type):
        decoded = [chunk.dictionary_decode() for chunk in array.chunks]
        yield from _flattened(name, pa.chunked_array(decoded, kind.value_type))
    elif types.is_struct(kind):
        for field, values in zip(kind, array.flatten(), strict=True):
            yield from _flattened(f"{name}[{field.name}]", values)
    elif isinstance(kind, _LISTS) and not types.is_map(kind) and (length := _common_length(array)):
        items, is_null = pc.list_flatten(array), array.is_null().to_numpy()
        starts = (np.cumsum(~is_null) - 1) * length
        for at in range(length):
            yield from _flattened(f"{name}[{at}]", items.take(pa.array(starts + at, mask=is_null)))
    else:
        yield name, array


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def _common_length(lists: pa.ChunkedArray) -> int:
    lengths = pc.unique(pc.list_value_length(lists).drop_null()).to_pylist()
    return lengths[0] if len(lengths) == 1 else 0


def _to_column(array: pa.ChunkedArray, place: str) -> Column:
    kind = array.type
    if types.is_date(kind):
        return _to_column(array.cast(pa.timestamp("ms")), place)
    if types.is_timestamp(kind) or types.is_duration(kind):
        days = _numbers(array.cast(pa.int64())) / _PER_DAY[kind.unit]
        return Column(days, place=place, is_date=types.is_timestamp(kind))
    if types.is_integer(kind) or kind in (pa.float32(), pa.float64()):
        return Column(_numbers(array), place=place)
    if types.is_decimal(kind) or types.is_floating(kind):
        return Column(_numbers(array.cast(pa.float64())), place=place)
    if array.null_count == len(array):
        return Column(np.full(len(array), np.nan), place=place)
    if types.is_dictionary(kind):  # numbered afresh, as if each row had spelled its text
        whole = array.combine_chunks()
        encoded = pc.dictionary_encode(whole.indices, null_encoding="encode")
        texts = whole.dictionary.take(encoded.dictionary).cast(pa.large_string())
    else:
        whole = array.cast(pa.large_string()).combine_chunks()
        encoded = pc.dictionary_encode(whole, null_encoding="encode")
        texts = encoded.dictionary
    return Column(encoded.indices.to_numpy(), [text or "" for text in texts.to_pylist()], place)


def _numbers(array: pa.ChunkedArray) -> np.ndarray:
    whole = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    return whole.to_numpy(zero_copy_only=False)
