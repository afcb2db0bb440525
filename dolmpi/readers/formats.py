"""Any supported file, data frame or array as a Table. The format is told from the content."""

import io
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from dolmpi.errors import InputError
from dolmpi.readers.cells import Column
from dolmpi.readers.table import Table
from dolmpi.readers.text import first_lines, open_bytes, open_text
from dolmpi.wording import listed

MAX_FEATURES = 20_000_000
_LIBSVM_LINE = re.compile(r"\s*([-+.\w]+(?=\s|$))?(\s*(\d+|qid):[-+.\w]+(?=\s|$))*\s*")
_SPARSE_PARTS = ("data", "indices", "indptr", "shape")


def read_table(path: Path, decimal: str | None = None) -> Table:
    with open_bytes(path) as stream:
        magic = stream.read(32)
    if magic.startswith(b"PAR1"):
        table = _read_parquet(path)
    elif magic.startswith((b"PK\x03\x04", b"\x93NUMPY")):
        table = _read_numpy(path)
    elif re.match(rb'[\[\s]*\{\s*"', magic):
        raise InputError(f"{path} is JSON; save it as CSV or Parquet")
    elif _is_libsvm(path):
        table = _read_libsvm(path)
    else:
        from dolmpi.readers.delimited import read_delimited

        table = read_delimited(path, decimal)
    if not table.rows:
        raise InputError(f"{path} has no rows")
    return table


def as_table(data: Any, decimal: str | None = None) -> Table:
    """From a path, a pandas DataFrame, a 2-D array or a scipy sparse matrix."""
    if isinstance(data, str | Path):
        return read_table(Path(data), decimal)
    if hasattr(data, "tocsr"):
        return Table("the matrix", data.shape[0], {}, data.tocsr())
    if hasattr(data, "columns"):
        table = _from_arrays("the data frame", {str(name): cells for name, cells in data.items()})
        table.named = list(data.columns) != list(range(data.shape[1]))
        return table
    array = np.atleast_2d(data)
    if array.ndim != 2:
        raise InputError(f"rows must form a 2-D array, not one of shape {array.shape}")
    if array.dtype.kind in "biuf":
        return Table("the array", len(array), {}, array)
    table = _from_arrays("the array", {str(at + 1): cells for at, cells in enumerate(array.T)})
    table.named = False
    return table


def _from_arrays(source: str, arrays: dict[str, Any]) -> Table:
    import pyarrow as pa

    from dolmpi.readers.arrow import from_arrow

    def convert(cells: Any) -> Any:
        try:
            return pa.chunked_array([pa.array(cells, from_pandas=True)])
        except (pa.ArrowException, TypeError):  # cells of mixed types
            return pa.chunked_array([["" if cell is None else str(cell) for cell in cells]])

    return from_arrow(source, list(arrays), [convert(cells) for cells in arrays.values()])


def _read_parquet(path: Path) -> Table:
    import pyarrow as pa
    import pyarrow.parquet

    from dolmpi.readers.arrow import from_arrow

    with open_bytes(path) as stream:
        is_plain = isinstance(stream, io.BufferedReader)
        try:
            source = pa.memory_map(str(path)) if is_plain else pa.BufferReader(stream.read())
            file = pyarrow.parquet.ParquetFile(source)
            names = [name for name in file.schema_arrow.names if not name.startswith("__index_")]
            arrays = file.read(names).columns
        except pa.ArrowException as error:
            raise InputError(f"cannot read {path} as Parquet: {error}") from None
    return from_arrow(str(path), names, arrays)


def _read_numpy(path: Path) -> Table:
    with open_bytes(path) as stream:
        try:
            loaded = np.load(stream if isinstance(stream, io.BufferedReader) else _whole(stream))
            if isinstance(loaded, np.ndarray):
                loaded = {"X": loaded}
            elif "[Content_Types].xml" in loaded or "mimetype" in loaded:
                raise InputError(f"{path} is a workbook; save its sheet as CSV")
            elif not all(name.endswith(".npy") for name in loaded.zip.namelist()):
                raise InputError(f"{path} is a zip archive; unpack it first")
            arrays = {name: np.asarray(array) for name, array in loaded.items()}
        except InputError:
            raise
        except (ValueError, zipfile.BadZipFile) as error:
            hint = "; save text with dtype=str, not object" if "pickle" in str(error) else ""
            raise InputError(f"cannot read {path} as numpy arrays: {error}{hint}") from None
    if any(name.lower().startswith("next") for name in arrays):  # states beside next states
        arrays = {key: part for item in arrays.items() for key, part in _columns_of(*item).items()}
    matrix = _take_matrix(path, arrays)
    lengths = [len(array) for array in arrays.values() if array.ndim]
    rows = matrix.shape[0] if matrix is not None else max(lengths, default=0)
    columns = {name: a.ravel() for name, a in arrays.items() if a.shape in ((rows,), (rows, 1))}
    if not columns and lengths:
        shapes = listed(f"{name} {array.shape}" for name, array in arrays.items())
        raise InputError(f"{path} has {rows:,} rows of features, which does not fit {shapes}")
    table = _from_arrays(str(path), columns)
    table.rows, table.matrix = rows, matrix
    if unused := [name for name in arrays if name not in columns]:
        table.notes.append(f"ignored arrays without one value a row: {listed(unused)}")
    return table


def _columns_of(name: str, array: np.ndarray) -> dict[str, np.ndarray]:
    if array.ndim != 2 or array.shape[1] == 1:
        return {name: array}
    return {f"{name}[{at}]": column for at, column in enumerate(array.T)}


def _whole(stream: Any) -> io.BytesIO:
    return io.BytesIO(stream.read())


def _take_matrix(path: Path, arrays: dict[str, np.ndarray]) -> Any:
    """Remove the features from `arrays`: X, the only 2-D array, or the parts of a CSR matrix."""
    if all(part in arrays for part in _SPARSE_PARTS):
        from scipy.sparse import csc_array, csr_array

        by_column = "csc" in str(arrays.pop("format", ""))
        arrays.pop("_is_array", None)
        *parts, shape = (arrays.pop(part) for part in _SPARSE_PARTS)
        try:
            sparse = (csc_array if by_column else csr_array)(tuple(parts), shape=tuple(shape))
            sparse.check_format()
        except ValueError as error:
            raise InputError(f"{path} holds a damaged sparse matrix: {error}") from None
        return sparse.tocsr()
    wide = [name for name, array in arrays.items() if array.ndim > 1 and array.size > len(array)]
    chosen = [name for name in arrays if name.lower() == "x" and arrays[name].ndim > 1] or wide
    if len(chosen) > 1:
        raise InputError(f"{path} has several matrices ({listed(chosen)}); name the features X")
    if not chosen:
        return None
    matrix = arrays.pop(chosen[0])
    if matrix.dtype.kind not in "biuf":
        raise InputError(f"{path}: {chosen[0]} must hold real numbers, not {matrix.dtype}")
    return matrix.reshape(len(matrix), int(np.prod(matrix.shape[1:])))


def _uncommented(lines: list[str]) -> list[str]:
    return [text for line in lines if (text := line.partition("#")[0].strip())]


def _is_libsvm(path: Path) -> bool:
    lines = [" ".join(line.split()[:4]) for line in _uncommented(first_lines(path))]
    fitting = [line for line in lines if _LIBSVM_LINE.fullmatch(line)]
    starts_well = bool(fitting) and fitting[0] == lines[0] and not lines[0].isalpha()
    return starts_well and 2 * len(fitting) > len(lines) and any(":" in line for line in fitting)


def _read_libsvm(path: Path) -> Table:
    from sklearn.datasets import load_svmlight_file

    head = _uncommented(first_lines(path))
    with open_text(path) as file:
        text = file.read()
    if ":" in head[0].split()[0]:  # rows to predict may come without labels
        text = re.sub(r"(?m)^(?=[ \t]*\d+:)", "nan ", text)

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
        raise InputError(f"{path}, line {high}: not `LABEL INDEX:VALUE ...` ({error})") from None
    if matrix.shape[1] > MAX_FEATURES:
        raise InputError(f"{path} has index {matrix.shape[1] - 1:,}; the limit is {MAX_FEATURES:,}")
    columns = {
        name: Column(values, place=str(path))
        for name, values in zip(("label", "qid"), others, strict=False)
        if len(values) == matrix.shape[0]
    }
    return Table(str(path), matrix.shape[0], columns, matrix, indexed=True)
