"""One column of a table, read as numbers, as dates or as categories."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, NoReturn

import numpy as np

from dolmpi.errors import InputError
from dolmpi.readers.numerals import MISSING, ambiguous, decimal_evidence
from dolmpi.readers.spellings import category_key, number_and_unit, parse_date, tidy, without_unit

_TEXT_PROBE = 2000


class Categories(NamedTuple):
    codes: np.ndarray  # each row's place in `keys`; -1 if missing
    keys: list[str]
    names: list[str]  # a spelling of each key
    counts: np.ndarray


class Census(NamedTuple):
    """How many of a column's cells can be read in each way."""

    filled: int
    numbers: int
    distinct_numbers: int = 0  # at least
    day_first: int = 0
    month_first: int = 0
    units: tuple[str, ...] = ()


@dataclass
class Column:
    values: np.ndarray  # numbers (NaN if missing), or each row's place in `texts`
    texts: list[str] | None = None
    place: str = ""  # the file and the column, for messages
    decimal: str | None = "."  # the mark that the rest of the file uses, if that is known
    is_date: bool = False  # whether the numbers are days since 1970
    is_nominal: bool = False  # whether the file declares them to be categories

    def take(self, rows: np.ndarray | slice) -> "Column":
        return replace(self, values=self.values[rows])

    def numbers(self) -> np.ndarray:
        """The cells as numbers of any dtype, not finite where there is none."""
        if self.texts is None:
            return self.values
        if doubtful := self._mark[1]:
            raise ambiguous(self.place, doubtful, 'set decimal = "." or decimal = ","')
        return self._parsed[0][self.values]

    def dates(self, day_first: bool | None) -> np.ndarray:
        """Days since 1970, in the order that the cells show, or else in the given one."""
        days, months = self._dates_read(day_first=True), self._dates_read(day_first=False)
        proofs = [
            np.flatnonzero(np.isnan(b) > np.isnan(a)) for a, b in ((days, months), (months, days))
        ]
        remedy = "write them as YYYY-MM-DD, or list the column in drop or categorical"
        if self.texts and all(map(len, proofs)):
            one, other = (self.texts[self.values[rows[0]]] for rows in proofs)
            raise InputError(
                f"{self.place}: the dates have the day first in {one!r}, "
                f"but the month in {other!r}; {remedy}"
            )
        if any(map(len, proofs)):
            day_first = len(proofs[0]) > 0
        if day_first is None and (abs(days - months) > 0).any():
            raise InputError(
                f"{self.place}: the dates could have the day or the month first; {remedy}"
            )
        return days if day_first else months

    def _dates_read(self, day_first: bool) -> np.ndarray:
        if self.texts is None:
            return self.values if self.is_date else np.full(len(self.values), np.nan)
        return self._dates[0 if day_first else 1][self.values]

    def unreadable(self, parsed: np.ndarray) -> Counter[str]:
        """The cells that are not missing, yet have no value in `parsed`."""
        found: Counter[str] = Counter()
        if parsed is self.values:
            return found
        codes, counts = np.unique(self.values[np.isnan(parsed)], return_counts=True)
        for code, count in zip(codes.tolist(), counts.tolist(), strict=True):
            text = self.texts[code].strip() if self.texts else str(code).removesuffix(".0")
            if text.lower() not in MISSING:
                found[text] += count
        return found

    def census(self) -> Census:
        if self.texts is None:
            filled = int(np.count_nonzero(self.values == self.values))
            if self.is_nominal:
                return Census(filled, 0)
            if self.is_date:
                return Census(filled, 0, 0, filled, filled)
            return Census(filled, filled, min(filled, len(np.unique(self.values[:1000]))))
        counts = np.bincount(self.values, minlength=len(self.texts))
        blank = np.array([text.strip().lower() in MISSING for text in self.texts], bool)
        filled = int(counts[~blank].sum())
        if self.is_nominal or not self._has_values:
            return Census(filled, 0)
        parsed, units = self._parsed
        known = np.isfinite(parsed) & (counts > 0)
        census = Census(filled, int(counts[known].sum()), int(known.sum()), units=units)
        if 2 * census.numbers > filled:
            return census
        days, months = (int(np.isfinite(self._dates_read(first)).sum()) for first in (True, False))
        return census._replace(day_first=days, month_first=months)

    @cached_property
    def categories(self) -> Categories:
        if self.texts is None:
            distinct, rows = np.unique(self.values, return_inverse=True)
            texts, decimal = [str(value).removesuffix(".0") for value in distinct], "."
        else:
            texts, rows, decimal = self.texts, self.values, self._mark[0]
        places: dict[str, int] = {"": -1}
        names: list[str] = []
        merged = np.full(len(texts), -1)
        counts = np.bincount(rows, minlength=len(texts))
        for at in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist():
            merged[at] = places.setdefault(category_key(texts[at], decimal), len(places) - 1)
            if len(names) < len(places) - 1:
                names.append(tidy(texts[at]))
        totals = np.bincount(merged + 1, counts, len(places))[1:].astype(np.int64)
        return Categories(merged[rows], list(places)[1:], names, totals)

    def codes(self, keys: list[str]) -> np.ndarray:
        """Each row's place in `keys`, or -1. The key of a missing value is empty."""
        places = {key: at for at, key in enumerate(keys)}
        found = self.categories
        return np.array([places.get(key, -1) for key in [*found.keys, ""]])[found.codes]

    @cached_property
    def _dates(self) -> np.ndarray:
        """Each text's date with the day first, and with the month first."""
        texts = [text.strip() for text in self.texts or []]
        return np.array([[parse_date(text, first) for text in texts] for first in (True, False)])

    @cached_property
    def _has_values(self) -> bool:
        """False for a long column of plain words, which then is not parsed cell by cell."""
        texts = self.texts or []
        return len(texts) <= _TEXT_PROBE or any(
            number_and_unit(text, ".")[0] is not None
            or number_and_unit(text, ",")[0] is not None
            or np.isfinite([parse_date(text.strip(), first) for first in (True, False)]).any()
            for text in texts[:: len(texts) // 200]
        )

    @cached_property
    def _mark(self) -> tuple[str, str | None]:
        """The decimal mark, and a cell that is left in doubt."""
        texts = (self.texts or []) if self._has_values else []
        proven, doubtful = decimal_evidence(map(without_unit, texts), ";")
        return proven or self.decimal or ".", None if self.decimal else doubtful

    @cached_property
    def _parsed(self) -> tuple[np.ndarray, tuple[str, ...]]:
        """The number that each text spells, and the most common units beside them."""
        pairs = [number_and_unit(text, self._mark[0]) for text in self.texts or []]
        units = Counter(unit for _, unit in pairs if unit)
        numbers = np.array([number for number, _ in pairs], np.float64)
        return numbers, tuple(unit for unit, _ in units.most_common(3))


@dataclass
class OpaqueColumn(Column):
    """Cells that are no numbers, dates or text. A table may hold them, until they are used."""

    kind: str = ""

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise InputError(
            f"{self.place} holds {self.kind}, which cannot be features; "
            "list the column in drop, or save it as numbers or text"
        )

    numbers = dates = census = _refuse
    categories = property(_refuse)  # type: ignore[assignment]
