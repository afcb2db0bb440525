"""A model as a file that needs no dolmpi: Python, JSON or CSV."""

import ast
import inspect
import json
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from dolmpi.data.columns import ColumnFeatures
from dolmpi.errors import InputError
from dolmpi.readers import numerals, spellings
from dolmpi.runtime import standalone
from dolmpi.runtime.model import Model
from dolmpi.store.csvs import csv_line

FORMAT = 1
_MOST_SHOWN = 100
_HEAD = '''"""A linear model, exported by dolmpi. It needs only Python's standard library.

`predict(rows)` gives a dict for each row. A row is a dict by column name, as from
`csv.DictReader` or `frame.to_dict("records")`, or a list in the order of MODEL["columns"].
"""

import json

MODEL = json.loads(r\'\'\'{model}\'\'\')

InputError = ValueError


def predict(rows):
    return predict_with(MODEL, rows)
'''


def export(model: Model, path: Path, overwrite: bool) -> None:
    writers = {".py": _as_python, ".json": _as_json, ".csv": _as_csv}
    if path.suffix.lower() not in writers:
        raise InputError(f"cannot export to {path}: its name must end in .py, .json or .csv")
    content = writers[path.suffix.lower()](model)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb" if overwrite else "xb") as file:
            file.write(content)
    except OSError as error:
        hint = "; replace it with --overwrite (in Python, overwrite=True)" * path.is_file()
        raise InputError(f"cannot write {path}: {error.strerror}{hint}") from None


def largest_coefficients(model: Model) -> dict[str, Any]:
    """As columns, for the manifest and the report."""
    kept = np.argsort(-np.abs(model.weights).max(axis=0), kind="stable")[:_MOST_SHOWN]
    names, (slopes, levels) = model.encoding.feature_names, model.in_own_units()
    values = np.column_stack([slopes[:, kept], levels]).tolist()
    columns = {"feature": [*(names[at] for at in kept), "(intercept)"]}
    return columns | dict(zip(_headings(model), values, strict=True))


def _headings(model: Model) -> list[str]:
    many = model.output == "softmax"
    return [f"for {name}" for name in model.encoding.classes] if many else ["coefficient"]


def _as_csv(model: Model) -> bytes:
    names = [*model.encoding.feature_names, "(intercept)"]
    values = np.column_stack(model.in_own_units()).T.tolist()
    rows = ([name, *own] for name, own in zip(names, values, strict=True))
    return b"".join(map(csv_line, [["feature", *_headings(model)], *rows]))


def _as_json(model: Model) -> bytes:
    """With a line for each feature."""
    entries = []
    for key, value in _described(model).items():
        is_long = key in ("numbers", "categories") and value
        text = (
            "[\n  " + ",\n  ".join(map(json.dumps, value)) + "]" if is_long else json.dumps(value)
        )
        entries.append(f' "{key}": {text}')
    return ("{\n" + ",\n".join(entries) + "\n}\n").encode()


def _described(model: Model) -> dict[str, Any]:
    encoding, features = model.encoding, model.encoding.features
    slopes, levels = model.in_own_units()
    own, numbers, categories = iter(slopes.T.tolist()), [], []
    if isinstance(features, ColumnFeatures):
        columns = [name for name in encoding.columns if name != encoding.label.name]
        for name, kind, unit, mean, *_ in features.numeric:
            facts = {"column": name, "kind": kind, "unit": unit, "missing": mean}
            numbers.append(facts | {"coefficients": next(own)})
        for name, keys, _ in features.categorical:
            categories += [
                {"column": name, "value": key, "coefficients": next(own)} for key in keys
            ]
    else:
        columns = features.names
        for name, mean, slope in zip(columns, features.mean.tolist(), own, strict=True):
            if any(slope):
                facts = {"column": name, "kind": "number", "unit": "", "missing": mean}
                numbers.append(facts | {"coefficients": slope})
    return {
        "format": FORMAT,
        "output": model.output,
        "classes": [
            own if isinstance(own, int | float) else str(own) for own in model.classes.tolist()
        ],
        "class_names": encoding.classes,
        "columns": columns,
        "is_matrix": not isinstance(features, ColumnFeatures),
        "decimal": encoding.decimal,
        "intercepts": levels.tolist(),
        "numbers": numbers,
        "categories": categories,
    }


def _as_python(model: Model) -> bytes:
    """The readers' own code goes along, so that cells are read as they were in training."""
    text = _as_json(model).decode().replace("'", "\\u0027")  # so no name can end the string
    parts = [_HEAD.format(model=text), *map(_own_code, (numerals, spellings, standalone))]
    return "\n\n".join(parts).encode()


def _own_code(module: ModuleType) -> str:
    """Without its docstring, and its imports from dolmpi."""
    source = inspect.getsource(module)
    lines, (docstring, *body) = source.splitlines(keepends=True), ast.parse(source).body
    imports = [n for n in body if isinstance(n, ast.ImportFrom) and "dolmpi" in str(n.module)]
    for node in reversed([docstring, *imports]):
        del lines[node.lineno - 1 : node.end_lineno]
    return "".join(lines).lstrip()
