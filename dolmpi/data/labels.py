"""What the label column means: its classes, or a number's mean and scale."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dolmpi.data.categories import Vocabulary, agree
from dolmpi.data.moments import Moments
from dolmpi.data.parts import Parts
from dolmpi.errors import InputError, unknown
from dolmpi.readers.numerals import is_number
from dolmpi.readers.spellings import category_key
from dolmpi.readers.table import Table
from dolmpi.wording import listed

_USUAL_NAMES = ("label", "target", "y", "class", "labels", "arr_1")
_POSITIVE_WORDS = ("1", "+", "pos", "positive", "y", "t")
_NEGATIONS = ("no", "non", "not", "un")
MAX_CLASSES = 1000
FEW_CLASSES = 20  # different numbers, which may well be classes


@dataclass
class Label:
    name: str
    classes: list[str] = field(default_factory=list)  # any positive one last; none for a number
    signs: dict[str, float] = field(default_factory=dict)  # targets by category key; NaN for none
    against_rest: bool = False
    mean: float = 0.0
    scale: float = 1.0

    @property
    def outputs(self) -> int:
        """How many scores a model gives each row."""
        return len(self.classes) if len(self.classes) > 2 else 1

    def target(self, table: Table) -> np.ndarray:
        """Each row's +1 or -1, the place of its class among three or more, or its standardised
        number; NaN for a row without a label."""
        column = table[self.name]
        if not self.classes:
            values = _numbers(table, self.name)
            return np.where(np.isfinite(values), (values - self.mean) / self.scale, np.nan)
        found = column.categories
        new = [n for k, n in zip(found.keys, found.names, strict=True) if k not in self.signs]
        if new and not self.against_rest:
            *others, last = map(repr, self.classes)
            raise InputError(
                f"{table.source} has the label {listed(map(repr, new))}, "
                f"but the classes are {listed(others)} and {last}"
            )
        return np.array([*(self.signs.get(key, -1.0) for key in found.keys), np.nan])[found.codes]

    def typed_classes(self) -> np.ndarray:
        return np.array(_typed(self.classes))

    def describe(self) -> str:
        if self.outputs > 1:
            return f"label {self.name}: {self.outputs:,} classes ({listed(self.classes, 12)})"
        if self.classes:
            return f"label {self.name}: {self.classes[1]} is positive, {self.classes[0]} negative"
        if (self.mean, self.scale) == (0, 1):
            return f"label {self.name}: a number, kept as it is"
        return f"label {self.name}: a number with mean {self.mean:.6g} and scale {self.scale:.6g}"


def _typed(classes: list[str]) -> list[Any]:
    """As booleans or numbers if all are, so that predictions can equal the user's labels."""
    if {name.lower() for name in classes} == {"false", "true"}:
        return [name.lower() == "true" for name in classes]
    for number in (int, float):
        with suppress(ValueError):
            return [number(name) for name in classes]
    return classes


def default_label(table: Table) -> str:
    found = [name for name in map(table.find, _USUAL_NAMES) if name]
    if table.matrix is not None and len(table.columns) == 1:
        return next(iter(table.columns))
    if len(found) == 1:
        return found[0]
    if not table.columns:
        raise InputError(f"{table.source} holds features but no labels")
    raise InputError(
        f'say which column of {table.source} to predict, with label = "COLUMN": '
        f"{listed(table.columns, 30)}"
    )


def _numbers(table: Table, name: str) -> np.ndarray:
    column = table[name]
    values = np.asarray(column.numbers(), np.float64)
    if words := column.unreadable(values):
        raise InputError(f"{column.place} must hold numbers, not {listed(map(repr, words), 3)}")
    return values


def fit_label(parts: Parts, name: str, target: str, positive: str | None, scale: bool) -> Label:
    """`target` is "binary", "classes" for two or more, "number", or "auto" for two classes or
    else a number."""

    def is_continuous(table: Table) -> bool:
        found = table[name].take(slice(1000)).categories
        return sum(map(is_number, found.names[:50])) > FEW_CLASSES

    if target == "number" and positive is not None:
        raise InputError("positive picks a class, but this problem predicts a number")
    if target in ("binary", "auto") and positive is None and any(parts.gather(is_continuous)):
        if target == "binary":
            raise InputError(f"the label {name!r} holds many numbers, but two classes are needed")
        target = "number"
    if target != "number":
        most = MAX_CLASSES + 1
        classes = agree(parts, name, most, lambda c: [h for h, _ in c.most_common(most)])
        # Files from different tools write the negative class as 0 or as -1.
        both = parts.gather(lambda table: {"-1", "0"} <= set(table[name].categories.keys))
        mixed = classes.keys == ["-1", "0", "1"] and not any(both)
        if mixed and positive in (None, "1"):
            return Label(name, ["0 or -1", "1"], {"-1": -1.0, "0": -1.0, "1": 1.0})
        numeric = len(classes.keys) > 2 and 2 * sum(map(is_number, classes.keys)) > len(
            classes.keys
        )
        if target == "classes" and positive is None and len(_labelled(classes)) > 2:
            return _multiclass(name, classes)
        if target != "auto" or positive is not None or not numeric:
            return _binary(name, classes, positive)
    moments = Moments.pooled(parts.gather(lambda table: Moments.of([_numbers(table, name)])), 1)
    if not moments.varies[0]:
        raise InputError(
            f"the label {name!r} has no two different values, so nothing can be learnt"
        )
    deviation = float(np.sqrt(moments.squares[0] / moments.known[0]))
    return Label(name, mean=float(moments.mean[0]), scale=deviation) if scale else Label(name)


def _labelled(classes: Vocabulary) -> dict[str, str]:
    """The classes' names by key, without a dash that stands for no label."""
    names = dict(zip(classes.keys, classes.names, strict=True))
    if len(names) > 2 and "+" not in names:
        names.pop("-", None)
    return names


def _multiclass(name: str, classes: Vocabulary) -> Label:
    names = _labelled(classes)
    numbers = list(filter(is_number, names))
    is_fractional = not all(key.lstrip("-").isdigit() for key in numbers)
    are_many = len(names) > FEW_CLASSES and (is_fractional or 2 * len(names) > sum(classes.counts))
    if are_many or len(classes.keys) > MAX_CLASSES:
        count = f"over {MAX_CLASSES:,}" if len(classes.keys) > MAX_CLASSES else len(names)
        raise InputError(
            f"the label {name!r} has {count} different values, too many for classes"
            + '; to predict a number, use kind = "ridge" or "robust-ridge"' * bool(numbers)
        )
    places = {key: float(at) for at, key in enumerate(names)}
    return Label(name, list(names.values()), dict.fromkeys(classes.keys, np.nan) | places)


def _binary(name: str, classes: Vocabulary, positive: str | None) -> Label:
    names = _labelled(classes)
    signs = {key: np.nan for key in classes.keys if key not in names}
    if len(names) < 2:
        found = f"only the value {classes.names[0]!r}" if names else "no values"
        raise InputError(f"the label {name!r} has {found}; two classes are needed")
    if positive is not None:
        chosen = category_key(positive)
        if chosen not in names:
            raise unknown("positive class", positive, names.values())
    elif len(names) > 2:
        counted = (f"{n} ({c:,})" for n, c in zip(classes.names, classes.counts, strict=True))
        raise InputError(
            f"the label {name!r} has more than two classes: {listed(counted)}; "
            'set positive = "CLASS" to tell one from the rest, or kind = "logistic" for all'
        )
    else:
        chosen = _usual_positive(*names)
    signs |= {key: 1.0 if key == chosen else -1.0 for key in names}
    others = [spelling for key, spelling in names.items() if key != chosen]
    if names.keys() in ({"0", "1"}, {"-1", "1"}):
        signs |= dict.fromkeys(("0", "-1"), -signs["1"])
    negative = others[0] if len(others) == 1 else f"not {names[chosen]}"
    return Label(name, [negative, names[chosen]], signs, against_rest=len(others) > 1)


def _usual_positive(first: str, second: str) -> str:
    """The larger number, a word such as yes, `spam` beside `not spam`, or else the later name."""
    if is_number(first) and is_number(second):
        return second
    negated = second.endswith(first) and second.removesuffix(first).strip(" -_") in _NEGATIONS
    return first if first in _POSITIVE_WORDS or negated else second
