"""The scoring code of an exported model. It may use only Python's standard library, and the two
modules of readers that `export` copies along with it."""

import math
import warnings
from collections.abc import Iterable, Iterator
from datetime import timedelta
from numbers import Real
from typing import Any

from dolmpi.readers.numerals import MISSING, ambiguous, decimal_evidence
from dolmpi.readers.spellings import (
    category_key,
    name_key,
    number_and_unit,
    parse_date,
    without_unit,
)


def predict_with(model: dict[str, Any], rows: Iterable[Any]) -> list[dict[str, Any]]:
    if hasattr(rows, "keys") or hasattr(rows, "columns") or isinstance(rows, str):
        raise ValueError('predict needs a list of rows, such as frame.to_dict("records")')
    named = [_by_name(model, row) for row in rows]
    scores = [list(model["intercepts"]) for _ in named]
    for feature in model["numbers"]:
        cells = _column(model, named, feature["column"])
        for own, value in zip(scores, _values(feature, cells, model["decimal"]), strict=True):
            _add(
                own, feature["coefficients"], value if math.isfinite(value) else feature["missing"]
            )
    known: dict[str, dict[str, list[float]]] = {}
    for feature in model["categories"]:
        known.setdefault(feature["column"], {})[feature["value"]] = feature["coefficients"]
    for name, coefficients in known.items():
        for own, cell in zip(scores, _column(model, named, name), strict=True):
            mark = model["decimal"] if isinstance(cell, str) else None
            if (key := category_key(_text(cell), mark or ".")) in coefficients:
                _add(own, coefficients[key], 1.0)
            elif key:
                warnings.warn(f"{name!r} has new or rare values, read as missing", stacklevel=3)
    return [_answer(model, own) for own in scores]


def _by_name(model: dict[str, Any], row: Any) -> dict[str, Any]:
    if not hasattr(row, "items"):
        if len(row) != len(model["columns"]):
            raise ValueError(f"a row has {len(row)} values, not {len(model['columns'])}")
        row = dict(zip(model["columns"], row, strict=True))
    cells = dict(part for item in row.items() for part in _flattened(*item))
    if model["is_matrix"] and not all(name.isdigit() for name in cells):
        raise ValueError("this model's features have no names; give a list, or a dict by index")
    return {name_key(name): cell for name, cell in cells.items()} | cells


def _flattened(name: object, cell: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(cell, dict | list | tuple) or getattr(cell, "ndim", 0) > 0:
        for key, part in cell.items() if isinstance(cell, dict) else enumerate(cell):
            yield from _flattened(f"{name}[{key}]", part)
    else:
        yield str(name), cell


def _column(model: dict[str, Any], rows: list[dict[str, Any]], name: str) -> list[Any]:
    """A row of a matrix may be a dict from index to value, which leaves out the zeros."""
    key = name_key(name)
    if not model["is_matrix"] and not all(key in row for row in rows):
        raise ValueError(f"a row lacks the column {name!r}; give None for a missing value")
    return [row[name] if name in row else row.get(key, 0) for row in rows]


def _text(cell: Any) -> str:
    return "" if cell is None or str(cell) == "NaT" else str(cell).strip()


def _values(feature: dict[str, Any], cells: list[Any], decimal: Any) -> list[float]:
    """NaN where a cell is missing."""
    name, texts = feature["column"], [_text(cell) for cell in cells]
    if feature["kind"] == "number":
        written = [without_unit(cell) for cell in cells if isinstance(cell, str)]
        proven, doubtful = decimal_evidence(written, None)
        if doubtful and not decimal:
            raise ambiguous(repr(name), doubtful, 'set MODEL["decimal"] to "." or ","')
        mark = proven or decimal or "."
        values = [_number(feature, cell, mark) for cell in cells]
    else:
        values = _dates(feature, texts)
    pairs = zip(texts, values, strict=True)
    if words := [text for text, value in pairs if value != value and text.lower() not in MISSING]:
        message = f"{name!r} should hold a {feature['kind']}, not {words[0]!r}"
        if all(map(math.isnan, values)) or len(set(words)) > max(2, len(set(texts)) // 2):
            raise ValueError(message)
        warnings.warn(f"{message}; it is read as missing", stacklevel=4)
    return values


def _number(feature: dict[str, Any], cell: Any, mark: str) -> float:
    if isinstance(cell, timedelta):
        return cell.total_seconds() / 86400
    if isinstance(cell, Real):
        return float(cell)
    number, unit = number_and_unit(_text(cell), mark if isinstance(cell, str) else ".")
    if unit and unit != feature["unit"]:
        raise ValueError(f"{feature['column']!r} is in {unit}, which is not the model's unit")
    return math.nan if number is None else number


def _dates(feature: dict[str, Any], texts: list[str]) -> list[float]:
    """In the order that the cells show, or else in training's."""
    days, months = ([parse_date(text, first) for text in texts] for first in (True, False))
    unread = [sum(map(math.isnan, own)) for own in (days, months)]
    if unread[0] != unread[1]:
        return days if unread[0] < unread[1] else months
    if feature["kind"] == "date" and any(abs(a - b) > 0 for a, b in zip(days, months, strict=True)):
        raise ValueError(f"write the dates in {feature['column']!r} as YYYY-MM-DD")
    return days if feature["kind"] == "day-first date" else months


def _add(scores: list[float], coefficients: list[float], value: float) -> None:
    for at, coefficient in enumerate(coefficients):
        scores[at] += coefficient * value


def _answer(model: dict[str, Any], scores: list[float]) -> dict[str, Any]:
    if not model["classes"]:
        return {"prediction": scores[0]}
    logits = scores if len(scores) > 1 else [0.0, scores[0]]
    odds = [math.exp(own - max(logits)) for own in logits]
    answer = {"prediction": model["classes"][logits.index(max(logits))]}
    if len(scores) > 1:
        names = enumerate(model["class_names"])
        return answer | {f"probability_{name}": odds[at] / sum(odds) for at, name in names}
    if model["output"] == "logistic":
        answer["probability"] = odds[1] / sum(odds)
    return answer | {"score": scores[0]}
