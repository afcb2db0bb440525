"""Numbers as people write them: 1,5 and 1.234,5 and (12) and 1/3 and 5%."""

import re
from collections.abc import Iterable

from dolmpi.errors import InputError

MISSING = frozenset(
    ["", "na", "n/a", "n.a.", "nan", "null", "?", "-", "--", ".", "<na>", "\N{EM DASH}"]
    + ["#" + error for error in ("n/a", "na", "div/0!", "value!", "ref!", "num!", "null!", "name?")]
)
_TIDY = str.maketrans(
    {"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"}
    | dict.fromkeys("\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}", " ")
    | {"\N{FULLWIDTH FULL STOP}": ".", "\N{FULLWIDTH HYPHEN-MINUS}": "-"}
    | dict.fromkeys("$€£¥₹")
)
_GROUPED = r"[1-9]\d{{0,2}}(?:[{0} ']\d{{2,3}})*[{0} ']\d{{3}}"
_NUMBER = {
    mark: re.compile(
        rf"([-+]?) ?(?=[{mark}]?\d)({_GROUPED.format(other)}|\d*)"
        rf"(?:[{mark}](\d*))?([eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


def parse_number(text: str, decimal: str = ".") -> float | None:
    """The finite number that `text` spells with this decimal mark, or None."""
    text = text.translate(_TIDY).strip().removeprefix("'")
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):  # as accounting systems write it
        text = "-" + text[:-1]
    if text.count("/") == 1:
        above, below = (parse_number(part, decimal) for part in text.split("/"))
        return above / below if above is not None and below else None
    match = _NUMBER[decimal].fullmatch(text.removesuffix("%").rstrip())
    if not match:
        return None
    sign, whole, fraction, exponent = match.groups("")
    whole = whole if whole.isdigit() else re.sub(r"\D", "", whole)
    value = float(f"{sign}{whole or 0}.{fraction}{exponent}") / (100 if text[-1] == "%" else 1)
    return value if abs(value) < float("inf") else None


def is_number(text: str) -> bool:
    """Whether `text` is a number with either decimal mark."""
    return parse_number(text, ".") is not None or parse_number(text, ",") is not None


def is_value(text: str) -> bool:
    """A number, or something that stands where a number should."""
    return (
        is_number(text)
        or text.lower().lstrip("+-") in MISSING
        or text.lower().lstrip("+-").removesuffix("inity") == "inf"
    )


def is_total(text: str) -> bool:
    return re.fullmatch(r"((grand )?totals?|sum):?", text, re.IGNORECASE) is not None


def decimal_evidence(cells: Iterable[str], separator: str | None) -> tuple[str | None, str | None]:
    """The decimal mark that some cell proves, or else a cell that could be read both ways."""
    doubtful = None
    for cell in cells:
        if "," in cell or "." in cell:
            with_point, with_comma = parse_number(cell, "."), parse_number(cell, ",")
            if (with_point is None) != (with_comma is None):
                return ("," if with_point is None else "."), None
            # 1.234 is in doubt only beside semicolons, which decimal-comma locales write.
            if with_point != with_comma and ("," in cell or separator == ";"):
                doubtful = doubtful or cell
    return None, doubtful


def ambiguous(place: str, cell: str, remedy: str) -> InputError:
    """The error for a number such as 1,234 that nothing else in its file explains."""
    small, large = sorted(parse_number(cell, mark) or 0.0 for mark in ".,")
    return InputError(f"{place}: {cell!r} could mean {small:g} or {large:g}; {remedy}")
