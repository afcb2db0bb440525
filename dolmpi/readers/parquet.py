"""A Parquet file, or a folder of them as Spark, pandas and DuckDB write it."""

from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from dolmpi.errors import InputError
from dolmpi.memory import require_memory
from dolmpi.readers.arrow import from_arrow
from dolmpi.readers.source import Source
from dolmpi.readers.table import Table
from dolmpi.wording import listed

_INT96_UNIT = "us"  # nanoseconds wrap round outside the years 1677 to 2262


def read_parquet(source: Source) -> Table:
    try:
        data = (
            pa.memory_map(str(source)) if source.content is None else pa.py_buffer(source.content)
        )
        footer = pyarrow.parquet.read_metadata(data)
        _require_room(str(source), [footer])
        file = pyarrow.parquet.ParquetFile(
            data,
            metadata=footer,
            read_dictionary=_text_columns(footer),
            coerce_int96_timestamp_unit=_INT96_UNIT,
        )
        names = _without_index(file.schema_arrow.names)
        arrays = file.read(names).columns
    except pa.ArrowException as error:
        raise InputError(f"cannot read {source} as Parquet: {error}") from None
    return from_arrow(str(source), names, arrays)


def read_parquet_folder(folder: Path) -> Table:
    """The files in the order of their paths. A folder such as site=A gives its rows a column."""
    from pyarrow import dataset as datasets

    if (folder / "_delta_log").exists():
        raise InputError(f"{folder} is a Delta table, which keeps deleted rows; export it first")
    try:
        files = list(datasets.dataset(folder).get_fragments())
        if not files:
            raise InputError(f"{folder} is a folder without Parquet files")
        _require_same_columns(files)
        _require_room(str(folder), [file.metadata for file in files])
        parquet = datasets.ParquetFileFormat(coerce_int96_timestamp_unit=_INT96_UNIT)
        open_folder = partial(datasets.dataset, folder, format=parquet, partitioning="hive")
        dataset = open_folder()  # its schema is the first file's
        schemas = [dataset.schema, *(file.physical_schema for file in dataset.get_fragments())]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        names = _without_index(schema.names)
        arrays = open_folder(schema=schema).to_table(columns=names).columns
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"cannot read {folder} as a folder of Parquet files: {error}") from None
    return from_arrow(str(folder), names, arrays)


def _without_index(names: list[str]) -> list[str]:
    return [name for name in names if not name.startswith(("__index_", "__null_dask_index__"))]


def _text_columns(footer: Any) -> list[str]:
    """Read as dictionaries, they hold each text once, however many rows repeat it."""
    return [column.path for column in footer.schema if column.physical_type == "BYTE_ARRAY"]


def _require_same_columns(files: list[Any]) -> None:
    first, *others = (set(_without_index(file.physical_schema.names)) for file in files)
    for file, names in zip(files[1:], others, strict=True):
        if odd := sorted(first ^ names):
            raise InputError(f"only one of {files[0].path} and {file.path} has {listed(odd)}")


def _require_room(name: str, footers: list[Any]) -> None:
    groups = [footer.row_group(at) for footer in footers for at in range(footer.num_row_groups)]
    cells = sum(group.column(at).num_values for group in groups for at in range(group.num_columns))
    size = 8 * cells + max(8 * cells, sum(group.total_byte_size for group in groups))
    require_memory(size, f"the {cells:,} cells of {name}")
