"""One column of a table, read as numbers, as dates or as categories."""

import re
import unicodedata
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple, NoReturn

import numpy as np

from dolmpi.errors import InputError
from dolmpi.readers.numerals import MISSING, ambiguous, decimal_evidence, parse_number

_TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_UNIT = re.compile(r"(.*\d)\s*([^\d\s.,)][^\d]{0,11})")
_DATE = re.compile(r"(\d{1,4})([-/.])(\d{1,2})\2(\d{2,4}|\d)(?:[ T]+(\d.*))?")
_MONTH_NAMED = re.compile(r"(\d{1,2} [^\W\d]{3,9}|[^\W\d]{3,9} \d{1,2}) \d{4}")
_TEXT_PROBE = 2000


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).replace("\0", "").split())


def category_key(text: str, decimal: str = ".") -> str:
    """What spellings of one value share: Male and `male `, 1.0 and TRUE. Empty if missing."""
    key = tidy(text).casefold()
    if key in MISSING and key != "-":  # the classes of some tables are + and -
        return ""
    if key.isascii() and key.isdigit():
        return key.lstrip("0") or "0"
    if key[0] in "+-.0123456789" and key[-1].isdigit() and "/" not in key:
        number = parse_number(key, decimal)
        if number is not None:
            return repr(number + 0.0).removesuffix(".0")
    key = key.removesuffix(".")
    return _TRUTH.get(key, key)


def parse_date(text: str, day_first: bool) -> float:
    """Days since 1970, or NaN."""
    moment = None
    with suppress(ValueError):
        if match := _DATE.fullmatch(text):
            a, _, b, c, clock = match.groups()
            year, month, day = (a, b, c) if len(a) == 4 else (c, b, a) if day_first else (c, a, b)
            if len(year) == 2:
                year = ("19" if year > "68" else "20") + year
            stamp = f"{year}-{month:0>2}-{day:0>2}"
            if clock and clock[-2:].upper() in ("AM", "PM"):
                shape = "%I:%M:%S %p" if clock.count(":") == 2 else "%I:%M %p"
                clock = str(datetime.strptime(clock, shape).time())
            clock = "0" + clock if clock and clock[1:2] == ":" else clock
            moment = datetime.fromisoformat(f"{stamp} {clock}" if clock else stamp)
        elif _MONTH_NAMED.fullmatch(words := re.sub(r"[-,. ]+", " ", text)):
            day, month, year = sorted(words.split()[:2]) + words.split()[2:]
            moment = datetime.strptime(f"{day} {month[:3]} {year}", "%d %b %Y")
    if moment is None:
        return np.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86400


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
            _number_and_unit(text, ".")[0] is not None
            or _number_and_unit(text, ",")[0] is not None
            or np.isfinite([parse_date(text.strip(), first) for first in (True, False)]).any()
            for text in texts[:: len(texts) // 200]
        )

    @cached_property
    def _mark(self) -> tuple[str, str | None]:
        """The decimal mark, and a cell that is left in doubt."""
        texts = (self.texts or []) if self._has_values else []
        bare = (match[1] if (match := _UNIT.fullmatch(text)) else text for text in texts)
        proven, doubtful = decimal_evidence(bare, ";")
        return proven or self.decimal or ".", None if self.decimal else doubtful

    @cached_property
    def _parsed(self) -> tuple[np.ndarray, tuple[str, ...]]:
        """The number that each text spells, and the most common units beside them."""
        pairs = [_number_and_unit(text, self._mark[0]) for text in self.texts or []]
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


def _number_and_unit(text: str, decimal: str) -> tuple[float | None, str]:
    if decimal == "." and "_" not in text:
        try:
            return float(text), ""
        except ValueError:
            pass
    text, unit = tidy(text).casefold(), ""
    if text in _TRUTH:
        return float(_TRUTH[text]), ""
    if not text.endswith(tuple("%-$€£¥₹")) and (match := _UNIT.fullmatch(text)):
        text, unit = match.groups()
    number = None if "/" in text else parse_number(text, decimal)  # 120/80 is no fraction
    return number, "" if number is None else unit
