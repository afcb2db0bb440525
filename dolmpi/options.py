"""Frozen dataclasses whose fields are also spec keys, with their validation and help."""

import dataclasses
import math
import numbers
import os
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self

from dolmpi.errors import InputError, unknown
from dolmpi.wording import listed

MOST_DIGITS = 300  # of a whole number, so that a float can hold it

_MOST_COUNT = 2**63 - 1
_LIMITS = {
    "above": lambda value, limit: value > limit,
    "at_least": lambda value, limit: value >= limit,
    "below": lambda value, limit: value < limit,
    "at_most": lambda value, limit: value <= limit,
}
_TYPE_NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a finite number",
    str: "text",
    Path: "a path",
}


def option(default: Any = dataclasses.MISSING, help: str = "", **limits: float) -> Any:
    """A field of your own algorithm or problem, which is checked and is also a key in a spec.

    Args:
        default: its value if none is given. Without one, the field is required.
        help: a line that says what it is.
        **limits: any of `above`, `at_least`, `below` and `at_most`.

    Examples:
        >>> from dataclasses import dataclass
        >>> @dataclass(frozen=True)
        ... class Damped(dm.DGDA):
        ...     pull: float = dm.option(0.1, "towards the start", at_least=0)
        >>> Damped(pull=-1)
        Traceback (most recent call last):
        dolmpi.errors.InputError: pull must be at least 0, not -1.0
    """
    return dataclasses.field(default=default, metadata={"help": help, "limits": limits})


@dataclasses.dataclass(frozen=True, eq=False)
class Options:
    """Checks each field against its annotation and its limits.

    It understands bool, int, float, str, Path, Literal, tuple[T, ...] and their unions; a field
    of another type is its class's to check. A Path in a spec file is relative to that file.
    """

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            hint, value = _hints(type(self))[field.name], getattr(self, field.name)
            if Any not in _members(hint):  # which may be a large array
                check_digits(value, field.name)
            try:
                value = _convert(value, hint)
            except TypeError:
                choices = _members(hint)[0]
                if typing.get_origin(choices) is Literal and isinstance(value, str):
                    raise unknown(field.name, value, typing.get_args(choices)) from None
                raise InputError(f"{field.name} must be {_describe(hint)}, not {value!r}") from None
            limits = field.metadata.get("limits", {})
            if type(value) is int and field.name != "seed":  # a seed is hashed
                limits = {"at_most": _MOST_COUNT} | limits
            for word, limit in limits.items():
                if isinstance(value, int | float) and not _LIMITS[word](value, limit):
                    bound = f"{word.replace('_', ' ')} {limit:,}"
                    raise InputError(f"{field.name} must be {bound}, not {value}")
            object.__setattr__(self, field.name, value)

    @classmethod
    def check_keys(cls, keys: Iterable[str], section: str, also: Iterable[str] = ()) -> None:
        known = [*also, *(field.name for field in dataclasses.fields(cls))]
        for key in keys:
            if key not in known:
                raise unknown(f"[{section}] key", key, known)

    @classmethod
    def from_table(cls, table: Mapping[str, Any], section: str, folder: Path = Path()) -> Self:
        """Build from one section of a spec file that lies in `folder`."""
        fields = {field.name: field for field in dataclasses.fields(cls)}
        values = dict(table)
        cls.check_keys(table, section)
        for key, value in table.items():
            if isinstance(value, str) and Path in _members(_hints(cls)[key]):
                values[key] = folder / Path(value).expanduser()
        for key, field in fields.items():
            if key not in table and field.default is dataclasses.MISSING:
                raise InputError(f"[{section}] needs {key!r}: {field.metadata.get('help', '')}")
        try:
            return cls(**values)
        except InputError as error:
            raise InputError(f"[{section}] {error}") from None

    def to_table(self) -> dict[str, Any]:
        """The fields that are set, as a section of a spec, with absolute paths."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {key: _plain(value) for key, value in values.items() if value is not None}


def check_digits(value: Any, name: str) -> None:
    """Refuse a whole number that is too long to compute with, in lists and tables as well."""
    if isinstance(value, dict):
        check_digits(list(value.values()), name)
    elif isinstance(value, list | tuple):
        for item in value:
            check_digits(item, name)
    elif isinstance(value, int) and abs(value) >= 10**MOST_DIGITS:
        raise InputError(f"{name} has a number of more than {MOST_DIGITS} digits")


_hints: Callable[[Any], dict[str, Any]] = cache(typing.get_type_hints)


def _members(hint: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    return typing.get_args(hint) if is_union else (hint,)


def _convert(value: Any, hint: Any) -> Any:
    """`value` as the first member of `hint` that fits it. Raises TypeError where none does."""
    is_flag = isinstance(value, bool)
    is_number = isinstance(value, numbers.Real) and not is_flag and math.isfinite(value)
    for member in _members(hint):
        origin = typing.get_origin(member)
        if origin is Literal:
            if isinstance(value, str) and value.lower() in typing.get_args(member):
                return value.lower()
        elif origin is tuple:
            if value is not None:
                items = value if isinstance(value, list | tuple) else [value]
                return tuple(_convert(item, typing.get_args(member)[0]) for item in items)
        elif member is int or member is float:
            if is_number and (member is float or value == int(value)):
                return member(value)
        elif member is Path:
            if isinstance(value, str | os.PathLike):
                return Path(value)
        elif member not in (bool, str, type(None)) or isinstance(value, member):
            return value
    raise TypeError


def _describe(hint: Any) -> str:
    words = []
    for member in _members(hint):
        if typing.get_origin(member) is Literal:
            words.append(f"one of {listed(typing.get_args(member), 20)}")
        elif typing.get_origin(member) is tuple:
            words.append(f"a list, each item {_describe(typing.get_args(member)[0])}")
        elif member in _TYPE_NAMES:
            words.append(_TYPE_NAMES[member])
    return " or ".join(words)


def _plain(value: Any) -> Any:
    if isinstance(value, Path):
        return str(value.absolute())
    if isinstance(value, Options):
        return value.to_table()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value
