"""A file's rows in memory, whatever its format."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from dolmpi.errors import InputError, unknown
from dolmpi.readers.cells import Column
from dolmpi.readers.spellings import name_key, tidy

S = TypeVar("S")
T = TypeVar("T")

MAX_FEATURES = 20_000_000  # of a sparse matrix


def distinct_names(names: Iterable[str]) -> list[str]:
    """Names for blank headings, and a number after each repeat."""
    seen: Counter[str] = Counter()
    result = []
    for at, heading in enumerate(names):
        name = tidy(heading) or f"Unnamed: {at}"
        seen[name] += 1
        result.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return result


@dataclass
class Table:
    source: str
    rows: int
    columns: dict[str, Column]
    matrix: Any = None  # features without names: an array or CSR; `columns` then holds the rest
    indexed: bool = False  # LIBSVM: the matrix's column i is the file's index i
    named: bool = True  # False if the columns were numbered for want of a header
    is_new: bool = False  # rows to test or predict, whose gaps no fit will report
    expects_gaps: bool = False  # so that missing values in new rows are not announced
    notes: list[str] = field(default_factory=list)
    subheadings: list[list[str]] = field(default_factory=list)  # such as a row of units
    label: str | None = None  # the column that came apart from the features, as y of (X, y)

    @cached_property
    def _spellings(self) -> dict[str, str]:
        counts = Counter(map(name_key, self.columns))
        return {name_key(name): name for name in self.columns if counts[name_key(name)] == 1}

    def find(self, name: str) -> str | None:
        """This table's spelling of a column's name."""
        return name if name in self.columns else self._spellings.get(name_key(name))

    def parts_of(self, name: str) -> list[str]:
        """The column of this name, or those that its lists or records became."""
        if found := self.find(name):
            return [found]
        return [part for part in self.columns if name_key(part).startswith(name_key(name) + "[")]

    def __getitem__(self, name: str) -> Column:
        found = self.find(name)
        if found is None:
            hint = "" if self.named else " (it has no header, so its columns are numbered from 1)"
            raise InputError(f"{self.source}{hint}: {unknown('column', name, self.columns)}")
        return self.columns[found]

    def keep(self, rows: np.ndarray | slice) -> None:
        """Leave only these rows, a column at a time so that the table is never held twice."""
        self.rows = len(np.arange(self.rows)[rows])
        for name, column in self.columns.items():
            self.columns[name] = column.take(rows)
        if self.matrix is not None:
            self.matrix = self.matrix[rows]

    def copy(self) -> "Table":
        """It shares the cells, which nothing changes."""
        return replace(self, columns=dict(self.columns), notes=list(self.notes))

    def set_decimal(self, mark: str | None) -> None:
        """Of numbers that are written as text."""
        self.columns = {name: replace(own, decimal=mark) for name, own in self.columns.items()}

    def renamed(self, names: list[str]) -> "Table":
        return replace(self, columns=dict(zip(names, self.columns.values(), strict=True)))


def in_threads(work: Callable[[S], T], items: Iterable[S], cells: int) -> list[T]:
    """Map over `items`, on the cores that the reader has just used if the table is large."""
    if cells < 1 << 21:
        return list(map(work, items))
    from concurrent.futures import ThreadPoolExecutor

    affinity = getattr(os, "sched_getaffinity", None)
    with ThreadPoolExecutor(min(8, len(affinity(0)) if affinity else os.cpu_count() or 1)) as pool:
        return list(pool.map(work, items))
