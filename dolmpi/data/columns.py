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
from dolmpi.readers.spellings import name_key
from dolmpi.readers.table import Table, distinct_names, in_threads
from dolmpi.wording import counted, listed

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
        return column.dates(None if self.kind == "date" else self.kind == "day-first date")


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
        return distinct_names([column.name for column in self.numeric] + flags)

    @property
    def width(self) -> int:
        return len(self.numeric) + sum(len(column.keys) for column in self.categorical)

    @property
    def sources(self) -> list[str]:
        return [c.name for c in self.numeric] + [c.name for c in self.categorical]

    @property
    def sparse(self) -> bool:
        return self.width > 3 * len(self.sources)

    def scaling(self) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's centre and scale."""
        flags = [(0.0, 1.0)] * (self.width - len(self.numeric))
        centre, scale = np.array([(c.centre, c.scale) for c in self.numeric] + flags).T.copy()
        return centre, scale

    def encode(self, table: Table, places: np.ndarray) -> Rows:
        """The table's row i becomes row places[i]. A missing or new category sets no feature."""
        if absent := [name for name in self.sources if table.find(name) is None]:
            raise InputError(f"{table.source} lacks columns that the model uses: {listed(absent)}")
        stored = len(self.sources) if self.sparse else self.width
        values = np.empty((table.rows, stored))
        values[:, len(self.numeric) :] = 0
        numbers = [read_like_training(c, table[c.name], table.notes) for c in self.numeric]
        if table.is_new:
            self._note_gaps(table, numbers)
        numbers = [
            own if c.mean == c.centre else np.where(np.isfinite(own), own, c.mean)
            for c, own in zip(self.numeric, numbers, strict=True)
        ]
        centre, scale = (own[: len(self.numeric)] for own in self.scaling())
        standardise(lambda rows: [own[rows] for own in numbers], centre, scale, places, values)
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

    def _note_gaps(self, table: Table, numbers: list[np.ndarray]) -> None:
        gaps = [table.rows - np.count_nonzero(np.isfinite(own)) for own in numbers]
        for feature in self.categorical:
            column = table[feature.name]
            _note_new_values(feature, column, table.notes)
            gaps.append(table.rows - column.categories.counts.sum())
        found = [f"{name} ({n:,})" for name, n in zip(self.sources, gaps, strict=True) if n]
        if found and not table.expects_gaps:
            table.notes.append(f"{table.source} has missing values: {listed(found)}")


def read_like_training(feature: Numeric, column: Column, notes: list[str]) -> np.ndarray:
    """A few stray words are noted, and count as missing. A column of another type is refused."""
    if column.is_date and feature.kind == "number":
        raise InputError(f"{column.place} should hold a number, not dates")
    values = feature.read(column)
    if words := column.unreadable(values):
        found = listed(map(repr, words), 3)
        if len(words) > max(2, len(column.texts or ()) // 2) or np.isnan(values).all():
            raise InputError(f"{column.place} should hold a {feature.kind}, not {found}")
        cells = counted(words.total(), "cell")
        notes.append(
            f"{column.place} should hold a {feature.kind}; {cells} read as missing: {found}"
        )
    if column.texts is not None and feature.kind == "number":
        for unit in set(column.census().units) - {feature.unit}:
            own = f"is {feature.unit}" if feature.unit else "has no unit"
            raise InputError(f"{column.place} is in {unit}, but the model's {own}")
    return values


def _note_new_values(feature: Categorical, column: Column, notes: list[str]) -> None:
    known, found = set(feature.keys), column.categories
    if new := [at for at, key in enumerate(found.keys) if key not in known]:
        cells = counted(int(found.counts[new].sum()), "cell")
        names = listed((repr(found.names[at]) for at in new), 3)
        notes.append(f"{column.place} has new or rare values; {cells} read as missing: {names}")


def fit_columns(
    parts: Parts, names: list[str], options: TableOptions, notes: list[str]
) -> ColumnFeatures:
    """Decide what each of the named columns is, from all the tables together."""
    dropped: dict[str, list[str]] = {"empty": [], "constant": [], "an identifier": []}
    asked = parts.gather(lambda t: [t.parts_of(str(name)) for name in options.categorical])
    forced = {name_key(name) for own in asked for found in own for name in found}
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
    rows = parts.rows()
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
        leads = {np.sign(census.day_first - census.month_first) for census in censuses} - {0}
        if len(leads) != 1:  # no file shows its order, or they differ
            return Numeric(name, "date")
        return Numeric(name, "day-first date" if leads == {1} else "month-first date")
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
            filled.insert(0 if words else len(filled), f"{column.name} ({missing:,}{words})")
    if kept:
        verb = "standardised" if rescale else "kept as they are"
        notes.append(f"{verb}: {listed(column.name for column in kept)}")
    if dates := [column.name for column in kept if column.kind != "number"]:
        notes.append(f"read as dates, in days: {listed(dates)}")
    if units := [f"{column.name} ({column.unit})" for column in kept if column.unit]:
        notes.append(f"ignored units: {listed(units)}")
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
