"""Reading the JSON files that describe a run's identity and model, and a sweep's cells."""

import json
from pathlib import Path
from typing import Any

from dolmpi.store.names import CELLS, IDENTITY, MODEL
from dolmpi.store.schema import checked, misfit, read_json


def _is_number(value: object) -> bool:
    return isinstance(value, float) or misfit(value, int) is None


def _is_measured(value: object) -> bool:
    return value is None or isinstance(value, float)


def _is_categorical(column: Any) -> bool:
    return misfit(column, (str, [str], [str])) is None and len(column[1]) == len(column[2])


def _is_encoding(text: Any) -> bool:
    try:
        encoding = json.loads(text)
    except (TypeError, ValueError, RecursionError):
        return False
    forms = (_ENCODING | {"features": form} for form in (_COLUMNS, _MATRIX))
    return any(misfit(encoding, form) is None for form in forms)


_IDENTITY = {"facts": {"*": str}, "checksums": [str], "gradients": [(_is_measured,) * 2]}
_CELL = {
    "labels": {"*": lambda label: isinstance(label, str | int | float)},
    "spec": dict,
    "facts": {"*": str},
    "reading": lambda own: misfit(own, [_is_measured]) is None and len(own) >= 2,
}
_MODEL = {"encoding": _is_encoding, "output": str, "intercept": bool}
_COLUMNS = {"numeric": [(str,) * 3 + (_is_number,) * 3], "categorical": [_is_categorical]}
_MATRIX = {
    "base": lambda base: base in (None, 0, 1),
    "sparse": bool,
    **{key: [_is_number] for key in ("mean", "centre", "scale")},
}
_ENCODING = {
    "label": {
        "name": str,
        "classes": lambda own: misfit(own, [str]) is None and len(own) != 1,
        "signs": {"*": _is_number},
        "mean": _is_number,
        "scale": _is_number,
    },
    "columns": [str],
    "decimal": lambda mark: mark in (None, ".", ","),
    "subheadings?": [[str]],
}


def read_identity(folder: Path) -> dict[str, Any]:
    return read_json(folder / IDENTITY, _IDENTITY)


def read_cells(folder: Path) -> dict[str, Any]:
    return checked(read_json(folder / CELLS, {"*": _CELL}), lambda cells: cells, folder / CELLS)


def read_model(folder: Path) -> dict[str, Any]:
    model = read_json(folder / MODEL, _MODEL)
    share = {"positive_share": lambda own: isinstance(own, float) and 0 < own < 1}
    return checked(model, share if model["output"] == "auc" else {}, folder / MODEL)
