"""What one cell or name says, however it is spelled. Exported models hold a copy of this file
and of numerals.py, so both may use only Python's standard library."""

import math
import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime

from dolmpi.readers.numerals import MISSING, parse_number

_TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_UNIT = re.compile(r"(.*\d)\s*([^\d\s.,)][^\d]{0,11})")
_DATE = re.compile(r"(\d{1,4})([-/.])(\d{1,2})\2(\d{2,4}|\d)(?:[ T]+(\d.*))?")
_MONTH_NAMED = re.compile(r"(\d{1,2} [^\W\d]{3,9}|[^\W\d]{3,9} \d{1,2}) \d{4}")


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
        return math.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86400


def name_key(name: str) -> str:
    """What spellings of a column's name share: `Body mass ` and body_mass."""
    return re.sub(r"[ _]+", " ", tidy(name)).casefold()


def number_and_unit(text: str, decimal: str) -> tuple[float | None, str]:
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


def without_unit(text: str) -> str:
    return match[1] if (match := _UNIT.fullmatch(text)) else text
