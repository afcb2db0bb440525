"""Features from named columns: numbers and dates standardised, text one-hot."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dolmpi.data.categories import agree
from dolmpi.data.moments import Moments
from dolmpi.data.options import TableOptions
from dolmpi.data.parts import Parts
from dolmpi.data.rows import Rows
from dolmpi.data.scaling import standardise
from dolmpi.errors import InputError
from dolmpi.readers.cells import Census, Column
from dolmpi.readers.table import Table, in_threads, name_key
from dolmpi.wording import listed

_ID_NAME = re.compile(r"(?i:^(.*[ _.-])?id$|^(index|idx|row|no\.?|#|unnamed: \d+)$)|[a-z]I[dD]$")
_FEW = 20  # distinct values that can pass for categories


class Numeric(NamedTuple):
    name: str
    kind: str  # "number", "date", "day-first date" or "month-first date"
    unit: str = ""
    mean: float = 0.0  # stands in for a missing value
    centre: float = 0.0
    scale: float = 1.0

    def read(self, column: Column) -> np.ndarray:
        if self.kind == "number":
            return column.numbers()
        if self.kind != "date":
            return column.dates(day_first=self.kind == "day-first date")
        days, months = column.dates(day_first=True), column.dates(day_first=False)
        if np.isfinite(days).sum() != np.isfinite(months).sum():
            return max(days, months, key=lambda values: np.isfinite(values).sum())
        if (abs(days - months) > 0).any():
            raise InputError(
                f"{column.place}: the dates could have the day or the month first; "
                "write them as YYYY-MM-DD, or list the column in drop or categorical"
            )
        return days


class Categorical(NamedTuple):
    name: str
    keys: list[str]
    spellings: list[str]


@dataclass
class ColumnFeatures:
    numeric: list[Numeric]
    categorical: list[Categorical]

    @property
    def names(self) -> list[str]:
        flags = [f"{c.name}={value}" for c in self.categorical for value in c.spellings]
        return [column.name for column in self.numeric] + flags

    @property
    def width(self) -> int:
        return len(self.numeric) + sum(len(column.keys) for column in self.categorical)

    @property
    def sources(self) -> list[str]:
        return [c.name for c in self.numeric] + [c.name for c in self.categorical]

    @property
    def sparse(self) -> bool:
        return self.width > 3 * len(self.sources)

    def encode(self, table: Table, places: np.ndarray) -> Rows:
        """The table's row i becomes row places[i]. A missing or new category sets no feature."""
        if absent := [name for name in self.sources if table.find(name) is None]:
            raise InputError(f"{table.source} lacks columns that the model uses: {listed(absent)}")
        stored = len(self.sources) if self.sparse else self.width
        values = np.empty((table.rows, stored))
        values[:, len(self.numeric) :] = 0
        numbers = [_read_like_training(column, table[column.name]) for column in self.numeric]
        centre, scale = np.array([(c.centre, c.scale) for c in self.numeric]).reshape(-1, 2).T
        standardise(
            lambda rows: [own[rows] for own in numbers], centre.copy(), scale, places, values
        )
        columns = np.tile(np.arange(stored, dtype=np.uint32), (table.rows * self.sparse, 1))
        offset = len(self.numeric)
        for slot, column in enumerate(self.categorical, offset):
            codes = table[column.name].codes(column.keys)
            features = offset + np.maximum(codes, 0)
            values[places, slot if self.sparse else features] = codes >= 0
            if self.sparse:
                columns[places, slot] = features
            offset += len(column.keys)
        return Rows(values.ravel(), columns.ravel(), np.arange(table.rows + 1) * stored, self.width)


def _read_like_training(feature: Numeric, column: Column) -> np.ndarray:
    values = feature.read(column)
    if column.texts is not None:
        words = column.unreadable(values)
        if len(words) > max(2, len(column.texts) // 2) or (words and np.isnan(values).all()):
            found = listed(map(repr, words), 3)
            raise InputError(f"{column.place} should hold a {feature.kind}, not {found}")
        units = column.census().units if feature.unit else ()
        if other := [unit for unit in units if unit != feature.unit]:
            raise InputError(f"{column.place} is in {other[0]}, but the model's is {feature.unit}")
    if feature.mean != feature.centre:
        values = np.where(np.isfinite(values), values, feature.mean)
    return values


def fit_columns(
    parts: Parts, names: list[str], options: TableOptions, notes: list[str]
) -> ColumnFeatures:
    """Decide what each of the named columns is, from all the tables together."""
    dropped: dict[str, list[str]] = {"empty": [], "constant": [], "an identifier": []}
    forced = {name_key(str(name)) for name in options.categorical}
    numeric, categorical = [], []

    def survey(table: Table) -> list[tuple[Census, bool]]:
        def look(name: str) -> tuple[Census, bool]:
            return table[name].census(), _is_identifier(name, table[name])

        return in_threads(look, names, table.rows * len(names))

    for name, *found in zip(names, *parts.gather(survey), strict=True):
        censuses, identifiers = zip(*found, strict=True)
        if not any(census.filled for census in censuses):
            dropped["empty"].append(name)
        elif name_key(name) not in forced and all(identifiers):
            dropped["an identifier"].append(name)
        elif name_key(name) not in forced and (column := _as_numeric(name, censuses)):
            numeric.append(column)
        else:
            categorical.append(name)
    rows = sum(parts.gather(lambda table: table.rows))
    filled: list[str] = []
    features = ColumnFeatures(
        _fit_numeric(parts, numeric, options.scale, rows, dropped, filled, notes),
        _fit_categorical(parts, categorical, options.max_categories, rows, dropped, notes),
    )
    if filled:
        notes.append(f"filled missing numbers with the mean: {listed(filled)}")
    notes += [f"dropped as {why}: {listed(which)}" for why, which in dropped.items() if which]
    if not features.width:
        why = "; ".join(f"{why}: {listed(which)}" for why, which in dropped.items() if which)
        raise InputError(f"{options.data} has no column to learn from" + (why and f" ({why})"))
    return features


def has_identifier_name(name: str) -> bool:
    return _ID_NAME.search(name) is not None


def _is_identifier(name: str, column: Column) -> bool:
    """Row numbers would leak the label of a file that is sorted by it."""
    if not has_identifier_name(name):
        return False
    values = column.values
    return len(np.unique(values)) == len(values) and bool((np.round(values) == values).all())


def _as_numeric(name: str, censuses: tuple[Census, ...]) -> Numeric | None:
    filled, numbers, distinct, day_first, month_first = np.sum([c[:5] for c in censuses], axis=0)
    if 2 * max(day_first, month_first) > filled:
        if day_first == month_first:
            return Numeric(name, "date")
        return Numeric(name, "day-first date" if day_first > month_first else "month-first date")
    most_distinct = max(census.distinct_numbers for census in censuses)
    varied = most_distinct > _FEW or 2 * distinct > numbers > 4
    only_slips = filled - numbers <= min(2, filled // 20)
    if not (only_slips or (varied and 2 * numbers > filled)):
        return None
    units = sorted({unit for census in censuses for unit in census.units})
    if len(units) > 1 and varied:
        raise InputError(
            f"column {name!r} mixes the units {listed(units)}; "
            "use one unit, or list the column in drop or categorical"
        )
    return None if len(units) > 1 else Numeric(name, "number", "".join(units))


def _fit_numeric(
    parts: Parts,
    columns: list[Numeric],
    rescale: bool,
    rows: int,
    dropped: dict[str, list[str]],
    filled: list[str],
    notes: list[str],
) -> list[Numeric]:
    def summarise(table: Table) -> tuple[Moments, list[int]]:
        values = [column.read(table[column.name]) for column in columns]
        words = [len(table[c.name].unreadable(v)) for c, v in zip(columns, values, strict=True)]
        return Moments.of(values), words

    found = parts.gather(summarise)
    moments = Moments.pooled((part for part, _ in found), len(columns))
    scales, heavy = moments.spread(moments.mean)
    kept, varies = [], moments.varies
    for at, column in enumerate(columns):
        if rescale and not varies[at]:
            dropped["constant"].append(column.name)
            continue
        mean = float(moments.mean[at])
        column = column._replace(mean=mean)
        kept.append(column._replace(centre=mean, scale=float(scales[at])) if rescale else column)
        if missing := rows - int(moments.known[at]):
            words = ", text among them" if any(part[at] for _, part in found) else ""
            filled.append(f"{column.name} ({missing:,}{words})")
    if kept:
        verb = "standardised" if rescale else "kept as they are"
        notes.append(f"{verb}: {listed(column.name for column in kept)}")
    if dates := [column.name for column in kept if column.kind != "number"]:
        notes.append(f"read as dates, in days: {listed(dates)}")
    if rescale and heavy.any():
        which = listed(columns[at].name for at in np.flatnonzero(heavy))
        notes.append(f"scaled down further for their extreme values: {which}")
    return kept


def _fit_categorical(
    parts: Parts,
    names: list[str],
    most: int,
    rows: int,
    dropped: dict[str, list[str]],
    notes: list[str],
) -> list[Categorical]:
    def choose(counts: Counter[bytes]) -> list[bytes]:
        singles = sum(count == 1 for count in counts.values())
        mostly_unique = 2 * singles > counts.total() and (singles > _FEW or singles == rows)
        return [key for key, count in counts.most_common(most) if count >= 5 or not mostly_unique]

    kept, described = [], []
    for name in names:
        keys, spellings, counts = agree(parts, name, 4 * most, choose)
        if not keys or counts == [rows]:
            dropped["constant" if keys else "an identifier"].append(name)
            continue
        kept.append(Categorical(name, keys, spellings))
        rest = f", {rows - sum(counts):,} rows missing or rare" if sum(counts) < rows else ""
        described.append(f"{name} ({len(keys):,} values{rest})")
    if kept:
        notes.append(f"one-hot encoded: {listed(described)}")
    return kept
