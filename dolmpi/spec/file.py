"""Reading a spec file, and changing its keys by their dotted names."""

import copy
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from dolmpi.errors import InputError
from dolmpi.options import MOST_DIGITS, check_digits
from dolmpi.readers.opening import read_text

Table = dict[str, Any]

_BARE_TEXT = re.compile(r"^[\w.\t ]+=[\t \[]*(?!(true|false|inf|nan)\b)([^\W\d]|[~/]|\.+/)", re.M)


def read_spec(path: Path) -> Table:
    text = read_text(path)
    try:
        return _lower_keys(_parse(text, str(path)))
    except tomllib.TOMLDecodeError as error:
        hint = " (text needs quotes)" if _BARE_TEXT.search(text) else ""
        hint = " (the file has a non-breaking space, U+00A0)" if "\xa0" in text else hint
        raise InputError(f"{path} is not valid TOML: {error}{hint}") from None


def parse_assignments(assignments: Iterable[str]) -> Table:
    """From `section.key=value` texts. A value is read as TOML if it can be, and else as text."""
    changes = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise InputError(f"expected KEY=VALUE, such as algorithm.mu_x=0.02, not {assignment!r}")
        try:
            changes[key] = _parse(f"value = {text}", key)["value"]
        except tomllib.TOMLDecodeError:
            changes[key] = text
    return changes


def changed(table: Table, changes: Mapping[str, Any]) -> Table:
    """A copy of the table with each dotted key set."""
    table = copy.deepcopy(table)
    for dotted, value in changes.items():
        *sections, key = dotted.split(".")
        inner = table
        for section in sections:
            inner = inner.setdefault(section.lower(), {})
            if not isinstance(inner, dict):
                raise InputError(f"cannot set {dotted}: {section} is not a section")
        inner[key if names_users_code(inner) and key.lower() != "kind" else key.lower()] = value
    return table


def names_users_code(section: Mapping[str, Any]) -> bool:
    """Whether its kind is `FILE.py:NAME`. Its keys are then the user's, in their letter case."""
    return ":" in str(section.get("kind"))


def _parse(text: str, name: str) -> Table:
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        raise
    except ValueError:  # Python converts only some thousands of digits
        raise InputError(f"{name} has a number of more than {MOST_DIGITS} digits") from None
    except RecursionError:
        raise InputError(f"{name} has lists or tables nested too deeply") from None
    check_digits(table, name)
    return table


def _lower_keys(table: Table) -> Table:
    """Keys mean the same in any letter case, except those passed on to the user's own code."""
    if names_users_code(table):
        return table
    lowered = {}
    for key, value in table.items():
        if key.lower() in lowered:
            raise InputError(f"the spec has the key {key.lower()!r} twice")
        lowered[key.lower()] = _lower_keys(value) if isinstance(value, dict) else value
    return lowered
