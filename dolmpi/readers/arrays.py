"""numpy's .npy and .npz files."""

from typing import Any

import numpy as np

from dolmpi.errors import InputError
from dolmpi.memory import require_memory
from dolmpi.readers.cells import Column
from dolmpi.readers.source import Source
from dolmpi.readers.table import MAX_FEATURES, Table, distinct_names
from dolmpi.wording import listed

NPY, ZIP = b"\x93NUMPY", b"PK\x03\x04"
_SPARSE_PARTS = ("data", "indices", "indptr", "shape")


def _read_arrays(source: Source) -> dict[str, np.ndarray]:
    """The arrays by name. That of an .npy file is X."""
    size = source.unzipped_size() if source.start.startswith(ZIP) else source.size
    require_memory(size, f"the arrays in {source}")
    with source.open() as file:
        try:
            loaded = np.load(file)
            if isinstance(loaded, np.ndarray):
                return {"X": loaded}
            if all(name.endswith(".npy") for name in loaded.zip.namelist()):
                return {name: np.asarray(array) for name, array in loaded.items()}
        except ValueError as error:
            hint = "; save text with dtype=str, not object" if "pickle" in str(error) else ""
            raise InputError(f"cannot read {source} as numpy arrays: {error}{hint}") from None
    raise InputError(f"{source} is a zip archive; unpack it first")


def read_one_array(source: Source) -> np.ndarray:
    arrays = _read_arrays(source)
    if len(arrays) != 1:
        raise InputError(f"{source} must hold one array, but has {listed(arrays) or 'none'}")
    return arrays.popitem()[1]


def read_array_table(source: Source) -> Table:
    arrays = _read_arrays(source)
    if any(name.lower().startswith("next") for name in arrays):  # states beside next states
        arrays = {key: part for item in arrays.items() for key, part in _columns_of(*item).items()}
    matrix = _take_matrix(source, arrays)
    lengths = [len(array) for array in arrays.values() if array.ndim]
    rows = matrix.shape[0] if matrix is not None else max(lengths, default=0)
    columns = {name: a.ravel() for name, a in arrays.items() if a.shape in ((rows,), (rows, 1))}
    if not columns and lengths:
        shapes = listed(f"{name} {array.shape}" for name, array in arrays.items())
        raise InputError(f"{source} has {rows:,} rows of features, which does not fit {shapes}")
    table = _table(str(source), columns)
    table.rows, table.matrix = rows, matrix
    if unused := [name for name in arrays if name not in columns]:
        table.notes.append(f"ignored arrays without one value a row: {listed(unused)}")
    return table


def _table(source: str, columns: dict[str, np.ndarray]) -> Table:
    """Plain numbers need no Arrow, which with pandas takes longer to import than to fit a model."""
    if all(own.dtype.char in "bBhHiIlLqQfd" and own.dtype.isnative for own in columns.values()):
        named = zip(distinct_names(columns), columns.values(), strict=True)
        found = {name: Column(own, place=f"{source}, column {name!r}") for name, own in named}
        return Table(source, 0, found)
    from dolmpi.readers.arrow import from_arrays

    return from_arrays(source, list(columns), list(columns.values()))


def _columns_of(name: str, array: np.ndarray) -> dict[str, np.ndarray]:
    if array.ndim != 2 or array.shape[1] == 1:
        return {name: array}
    return {f"{name}[{at}]": column for at, column in enumerate(array.T)}


def _take_matrix(source: Source, arrays: dict[str, np.ndarray]) -> Any:
    """Remove the features from `arrays`: X, the only 2-D array, or the parts of a CSR matrix."""
    if all(part in arrays for part in _SPARSE_PARTS):
        from scipy.sparse import csc_array, csr_array

        by_column = "csc" in str(arrays.pop("format", ""))
        arrays.pop("_is_array", None)
        *parts, shape = (arrays.pop(part) for part in _SPARSE_PARTS)
        if shape.shape != (2,) or shape[1] > MAX_FEATURES:
            raise InputError(f"{source} has shape {shape}; the limit is {MAX_FEATURES:,} features")
        require_memory(32 * int(shape[0]), f"the {shape[0]:,} rows of {source}")
        try:
            sparse = (csc_array if by_column else csr_array)(tuple(parts), shape=tuple(shape))
            sparse.check_format()
        except ValueError as error:
            raise InputError(f"{source} holds a damaged sparse matrix: {error}") from None
        return sparse.tocsr()
    wide = [name for name, array in arrays.items() if array.ndim > 1 and array.size > len(array)]
    chosen = [name for name in arrays if name.lower() == "x" and arrays[name].ndim > 1] or wide
    if len(chosen) > 1:
        raise InputError(f"{source} has several matrices ({listed(chosen)}); name the features X")
    if not chosen:
        return None
    matrix = arrays.pop(chosen[0])
    if matrix.dtype.kind not in "biuf":
        raise InputError(f"{source}: {chosen[0]} must hold real numbers, not {matrix.dtype}")
    return matrix.reshape(len(matrix), int(np.prod(matrix.shape[1:])))
