"""Features that come as a matrix (LIBSVM, .npz). Feature j stays column j."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dolmpi.data.moments import Moments
from dolmpi.data.parts import Parts
from dolmpi.data.rows import Rows
from dolmpi.data.scaling import standardise
from dolmpi.errors import InputError
from dolmpi.readers.table import Table
from dolmpi.wording import counted

_PROFILE = 1000  # indices whose use tells whether two files count alike


@dataclass
class MatrixFeatures:
    """A sparse feature is divided by the root mean square of its nonzero values. It is centred only
    if most rows hold it and it is no flag."""

    base: int | None  # the index of the first feature in LIBSVM files, if any were read
    sparse: bool
    mean: np.ndarray  # stands in for a missing value
    centre: np.ndarray
    scale: np.ndarray  # infinite for a feature that training never saw vary

    @property
    def width(self) -> int:
        return len(self.scale)

    @property
    def names(self) -> list[str]:
        return [str(at + (self.base or 0)) for at in range(self.width)]

    def scaling(self) -> tuple[np.ndarray, np.ndarray]:
        return self.centre, self.scale

    def encode(self, table: Table, places: np.ndarray) -> Rows:
        """The table's row i becomes row places[i]. New LIBSVM indices are left out."""
        base = self.base if self.base is not None else int(not _uses_zero(table))
        if table.indexed and self.base is not None:
            self._check_base(_outline(table), base)
        matrix = _aligned(table, base, self.width)
        if table.indexed and (unknown := table.matrix.nnz - matrix.nnz):
            entries = counted(unknown, "value")
            table.notes.append(f"left out {entries} of {table.source} at indices new to the model")
        stored = matrix if isinstance(matrix, np.ndarray) else matrix.data
        announces = table.is_new and not table.expects_gaps
        if announces and (gaps := stored.size - np.count_nonzero(np.isfinite(stored))):
            table.notes.append(f"{table.source} has {counted(int(gaps), 'missing value')}")
        if self.sparse:
            return self._encode_sparse(matrix, places)

        def block(rows: slice) -> np.ndarray:
            part = matrix[rows] if isinstance(matrix, np.ndarray) else matrix[rows].toarray()
            part = np.asarray(part, np.float64)
            return np.where(np.isfinite(part), part, self.mean) if uncentred else part

        uncentred = (self.mean != self.centre).any()
        values = np.empty(matrix.shape)
        standardise(block, self.centre, self.scale, places, values)
        return Rows.of(values)

    def _check_base(self, new: "_Outline", base: int) -> None:
        """Refuse a file whose indices are one off from training's."""
        lower = base == 1 and new.uses_zero and new.width <= self.width
        higher = base == 0 and not new.uses_zero and new.width == self.width + 1
        if lower or (higher and new.fills_last and self.mean[0]):
            raise InputError(
                f"{new.source} numbers its features from {1 - base}, "
                f"but the training data from {base}; write them alike"
            )

    def _encode_sparse(self, matrix: Any, places: np.ndarray) -> Rows:
        from scipy.sparse import csr_array

        count = len(places)
        matrix = csr_array(matrix, dtype=np.float64)[np.argsort(places)]
        missing = ~np.isfinite(matrix.data)
        matrix.data[missing] = self.mean[matrix.indices[missing]]
        if len(full := np.flatnonzero(self.centre)):
            starts = np.arange(count + 1) * len(full)
            shifts = (np.tile(self.centre[full], count), np.tile(full, count), starts)
            matrix = matrix - csr_array(shifts, shape=matrix.shape)
        matrix.data /= self.scale[matrix.indices]
        matrix.eliminate_zeros()
        matrix.sort_indices()
        return Rows.of(matrix)


class _Outline(NamedTuple):
    source: str
    rows: int
    width: int
    indexed: bool
    is_sparse: bool
    uses_zero: bool
    fills_last: bool  # whether every row holds the last index
    usage: np.ndarray  # the share of rows that hold each of the first indices


def _uses_zero(table: Table) -> bool:
    return table.indexed and not table.matrix.indices.all()


def _outline(table: Table) -> _Outline:
    width = table.matrix.shape[1]
    indices = table.matrix.indices if table.indexed else np.empty(0, int)
    usage = np.bincount(indices[indices < _PROFILE], minlength=_PROFILE) / table.rows
    fills_last = int((indices == width - 1).sum()) == table.rows
    is_sparse = not isinstance(table.matrix, np.ndarray)
    kind = table.indexed, is_sparse, _uses_zero(table), fills_last
    return _Outline(table.source, table.rows, width, *kind, usage)


def _is_shifted(part: _Outline, from_zero: _Outline) -> bool:
    """Whether a file without index 0 matches one with it far better once moved down by one."""
    if part.uses_zero or min(part.rows, from_zero.rows) < 10 or from_zero.usage.sum() < 2:
        return False
    as_written = abs(part.usage - from_zero.usage).sum()
    return bool(3 * abs(part.usage[1:] - from_zero.usage[:-1]).sum() < as_written)


def _aligned(table: Table, base: int, width: int) -> Any:
    matrix = table.matrix
    if table.indexed:
        matrix = matrix[:, base : base + width]
        matrix.resize(table.rows, width)
    if matrix.shape[1] != width:
        raise InputError(f"{table.source} has {matrix.shape[1]} features, not {width}")
    return matrix


def _summarise(matrix: Any) -> tuple[np.ndarray | slice, Moments, np.ndarray]:
    """The columns in use, the moments of their stored values, and how many of those are missing."""
    if isinstance(matrix, np.ndarray):
        moments = Moments.of_rows(matrix)
        return slice(None), moments, len(matrix) - moments.known
    by_column = matrix.tocsc().astype(np.float64)
    by_column.eliminate_zeros()
    stored = np.diff(by_column.indptr)
    used = np.flatnonzero(stored)
    starts, known = by_column.indptr[used], np.isfinite(by_column.data)
    values = np.where(known, by_column.data, 0.0)
    count = np.add.reduceat(known, starts, dtype=np.float64)
    mean = np.add.reduceat(values, starts) / np.maximum(count, 1)
    squares = np.add.reduceat(known * (values - np.repeat(mean, stored[used])) ** 2, starts)
    low = np.minimum.reduceat(np.where(known, values, np.inf), starts)
    high = np.maximum.reduceat(np.where(known, values, -np.inf), starts)
    return used, Moments(count, mean, squares, low, high), stored[used] - count


def _agree_on_indices(outlines: list[_Outline]) -> tuple[int, int]:
    """The LIBSVM index base and the number of features."""
    from_zero = next((part for part in outlines if part.uses_zero), None)
    for part in outlines:
        if from_zero and part.indexed and _is_shifted(part, from_zero):
            raise InputError(
                f"{from_zero.source} numbers its features from 0 and {part.source} from 1; "
                "write them alike"
            )
    base = 0 if from_zero else 1
    fixed = [part.width for part in outlines if not part.indexed]
    return base, fixed[0] if fixed else max(part.width for part in outlines) - base


def fit_matrix(parts: Parts, rescale: bool, notes: list[str]) -> MatrixFeatures:
    outlines = parts.gather(_outline)
    base, width = _agree_on_indices(outlines)
    rows = sum(part.rows for part in outlines)
    stored, missing = Moments.empty(width), np.zeros(width)
    for used, part, lacking in parts.gather(lambda t: _summarise(_aligned(t, base, width))):
        stored.absorb(part, used)
        missing[used] += lacking
    whole = Moments.pooled([stored], width)
    zeros, nothing = rows - stored.known - missing, np.zeros(width)
    bound = np.where(zeros > 0, 0.0, np.inf)
    whole.absorb(Moments(zeros, nothing, nothing, bound, -bound))
    if not whole.varies.any():
        raise InputError(f"{outlines[0].source} has no feature that varies")

    sparse = all(part.is_sparse for part in outlines) and 2 * stored.known.sum() < rows * width
    # Centring a column that most rows hold costs little room. Flags stay flags.
    centred = (2 * stored.known > rows) & stored.varies if sparse else np.ones(width, bool)
    centre = np.where(centred & rescale, whole.mean, 0.0)
    scale = np.where(centred, whole.spread(centre)[0], stored.spread(nothing)[0])
    scale[~whole.varies & (centred | (stored.known == 0))] = np.inf
    indexed = any(part.indexed for part in outlines)
    if indexed:
        notes.append(f"LIBSVM indices start at {base}")
    if rescale and sparse:
        count = np.count_nonzero(np.isfinite(scale) & (scale != 1))
        notes.append(f"kept sparse; scaled {count:,} features and centred {centred.sum():,}")
    elif rescale:
        notes.append("standardised every feature")
    if missing.any():
        notes.append(f"filled {int(missing.sum()):,} missing numbers with their feature's mean")
    scale = scale if rescale else np.ones(width)
    return MatrixFeatures(base if indexed else None, bool(sparse), whole.mean, centre, scale)
