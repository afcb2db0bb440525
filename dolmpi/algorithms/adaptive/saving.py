"""Turning the dataclasses that a controller is made of into its checkpoint, and back."""

from dataclasses import fields
from typing import Annotated, Any

import numpy as np

from dolmpi.algorithms.controller import Common, Rows

# A field with a row for each hosted agent. The others are alike on all ranks.
ByAgent = Annotated[np.ndarray, "by agent"]


def saved(parts: dict[str, Any]) -> tuple[Rows, Common]:
    rows: Rows = {}
    common: Common = {}
    for name, part in parts.items():
        for each in fields(part):
            own = rows if each.type is ByAgent else common
            own[f"{name}.{each.name}"] = getattr(part, each.name)
    return rows, common


def load(parts: dict[str, Any], rows: Rows, common: Common) -> None:
    for key, value in (rows | common).items():
        name, attribute = key.split(".")
        is_real = isinstance(value, float)  # numpy's may be divided by zero
        setattr(parts[name], attribute, np.float64(value) if is_real else value)
