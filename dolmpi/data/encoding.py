"""How a table's rows became features, kept with a run so that new rows get the same."""

import json
import warnings
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from dolmpi.data.columns import (
    Categorical,
    ColumnFeatures,
    Numeric,
    fit_columns,
    has_identifier_name,
    read_like_training,
)
from dolmpi.data.labels import Label
from dolmpi.data.matrices import MatrixFeatures, fit_matrix
from dolmpi.data.options import TableOptions
from dolmpi.data.parts import Parts
from dolmpi.data.rows import Rows
from dolmpi.errors import InputError, InputWarning, unknown
from dolmpi.readers.cells import Column
from dolmpi.readers.formats import as_table
from dolmpi.readers.layout import Headings
from dolmpi.readers.table import Table
from dolmpi.wording import listed

FORMAT = 1


@dataclass
class Encoding:
    features: ColumnFeatures | MatrixFeatures
    label: Label
    columns: list[str]  # of the training file, in order: they name the columns of bare rows
    decimal: str | None = None
    subheadings: list[list[str]] = field(default_factory=list)  # rows of units, in training

    @property
    def feature_names(self) -> list[str]:
        return self.features.names

    @property
    def classes(self) -> list[str]:
        """The negative and the positive class; empty if the label is a number."""
        return self.label.classes

    @property
    def headings(self) -> Headings:
        """What to expect above new rows."""
        names = self.features.sources if isinstance(self.features, ColumnFeatures) else []
        return Headings(names, self.subheadings)

    def encode(self, data: Any) -> Rows:
        """A row of features for each row of a file, a DataFrame, an array or a sparse matrix.

        Whatever is not read as it stands gives an InputWarning. Dates are read in the order that
        their own column shows, or else in training's.
        """
        table = self.conform(as_table(data, self.decimal, self.headings))
        table.is_new = True
        rows = self.features.encode(table, np.arange(table.rows))
        for note in table.notes:
            warnings.warn(note, InputWarning, stacklevel=2)
        return rows

    def matrix(self, data: Any) -> Any:
        """`encode` as a numpy array or a scipy CSR array, ready for `@ weights`."""
        return as_matrix(self.encode(data))

    def conform(self, table: Table) -> Table:
        """The table in the form that training had: named columns, or a matrix."""
        if isinstance(self.features, MatrixFeatures):
            if table.matrix is not None:
                return table
            others = {table.find(name) for name in self.columns}
            numbers = [
                read_like_training(Numeric(name, "number"), column, table.notes)
                for name, column in table.columns.items()
                if name not in others
            ]
            return replace(table, matrix=np.array(numbers).reshape(-1, table.rows).T)
        if table.matrix is not None:
            if not isinstance(table.matrix, np.ndarray):
                raise InputError(f"{table.source} is sparse, but training read named columns")
            bare = {
                str(at): Column(values, place=f"{table.source}, column {at}")
                for at, values in enumerate(table.matrix.T, 1)
            }
            named = self.conform(replace(table, columns=bare, matrix=None, named=False))
            return replace(named, columns=table.columns | named.columns)
        if table.named:
            return table
        sources = set(self.features.sources)
        unlabelled = [name for name in self.columns if name != self.label.name]
        used = [name for name in self.columns if name in sources]
        for names in (self.columns, unlabelled, used):
            if len(names) == len(table.columns):
                return table.renamed(names)
        raise InputError(
            f"{table.source} has {len(table.columns)} columns and no header; "
            f"expected {len(unlabelled)}: {listed(unlabelled)}"
        )

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT} | asdict(self), default=np.ndarray.tolist)

    @classmethod
    def from_json(cls, text: str) -> "Encoding":
        features: ColumnFeatures | MatrixFeatures
        try:
            saved = json.loads(text)
            if saved["format"] != FORMAT:
                raise ValueError(f"it has format {saved['format']}, not {FORMAT}")
            parts = saved["features"]
            if "numeric" in parts:
                numeric = [Numeric(*column) for column in parts["numeric"]]
                features = ColumnFeatures(numeric, [Categorical(*c) for c in parts["categorical"]])
            else:
                arrays = (np.array(parts[name], float) for name in ("mean", "centre", "scale"))
                features = MatrixFeatures(parts["base"], parts["sparse"], *arrays)
            label, subheadings = Label(**saved["label"]), saved.get("subheadings", [])
            return cls(features, label, saved["columns"], saved["decimal"], subheadings)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"cannot read the saved encoding: {error}") from None


def as_matrix(rows: Rows) -> Any:
    """A view of the rows as a numpy array or, if they are sparse, a scipy CSR array."""
    shape = len(rows.starts) - 1, rows.width
    if not len(rows.columns) and len(rows.values) == shape[0] * shape[1]:
        return rows.values.reshape(shape)
    from scipy.sparse import csr_array

    return csr_array((rows.values, rows.columns, rows.starts), shape)


def fit_encoding(parts: Parts, label: Label, options: TableOptions, notes: list[str]) -> Encoding:
    def outline(table: Table) -> tuple[bool, Table]:
        headings = dict.fromkeys(table.columns, Column(np.empty(0)))
        return table.matrix is not None, Table(
            table.source, 0, headings, subheadings=table.subheadings
        )

    is_matrix, headers = zip(*parts.gather(outline), strict=True)
    if any(is_matrix) and not all(is_matrix):
        matrix, named = (headers[is_matrix.index(kind)].source for kind in (True, False))
        raise InputError(f"{named} has named columns, but {matrix} holds a matrix; use one format")
    for key in ("drop", "categorical"):
        for name in map(str, getattr(options, key)):
            if not any(header.parts_of(name) for header in headers):
                raise unknown(f"{key} column", name, headers[0].columns)
    columns = list(headers[0].columns)
    label.name = headers[0].find(label.name) or label.name
    if all(is_matrix):
        return Encoding(fit_matrix(parts, options.scale, notes), label, columns, options.decimal)
    features = fit_columns(parts, _shared(headers, label.name, options), options, notes)
    if options.drop:
        notes.append(f"dropped as asked: {listed(options.drop)}")
    return Encoding(features, label, columns, options.decimal, headers[0].subheadings)


def _shared(headers: tuple[Table, ...], label: str, options: TableOptions) -> list[str]:
    """The feature columns, which every file must have."""

    def features(header: Table) -> list[str]:
        others = {part for name in (label, *options.drop) for part in header.parts_of(str(name))}
        return [name for name in header.columns if name not in others]

    first = headers[0]
    for header in headers[1:]:
        for has, lacks in ((first, header), (header, first)):
            names = [n for n in features(has) if not lacks.find(n) and not has_identifier_name(n)]
            if names:
                raise InputError(
                    f"{lacks.source} lacks columns that {has.source} has: {listed(names)}; "
                    "add them, or list them in drop"
                )
    return [name for name in features(first) if all(header.find(name) for header in headers)]
