"""A spec as commented TOML. Its keys, defaults and help come from the dataclasses."""

import dataclasses
import textwrap
import typing
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import tomli_w

from dolmpi.algorithms import ALGORITHMS
from dolmpi.network.families import FAMILIES
from dolmpi.options import Options
from dolmpi.problems import PROBLEMS
from dolmpi.spec.spec import SECTIONS, Settings, Spec

_WIDTH, _HELP_COLUMN = 100, 28
_HEAD = """\
# A dolmpi spec. `dolmpi check` says what it would do, and `dolmpi run` runs it.
# A key behind a # shows its default, or ... for a value of yours. Paths start at this file.
"""
# The keys that say what a section is, and so are no field of it.
_NAMING = {
    "problem": ("kind", f"{', '.join(PROBLEMS)}, or FILE.py:NAME"),
    "network": ("graph", f"{', '.join(FAMILIES)}, or a file"),
    "algorithm": ("kind", f"{', '.join(ALGORITHMS)}, or FILE.py:NAME"),
}


def commented(table: Mapping[str, Any], spec: Spec) -> str:
    """The table that gave `spec`, with every key that it leaves out as a comment."""
    top = {key: value for key, value in table.items() if key not in SECTIONS}
    lines = [_HEAD, *_section(Settings, top)]
    classes = SECTIONS | {"problem": type(spec.problem), "algorithm": type(spec.algorithm)}
    for name, cls in classes.items():
        given = dict(table.get(name, {}))
        lines += ["", f"[{name}]"]
        if name in _NAMING:
            key, choices = _NAMING[name]
            lines += _entry(f"{key} = {_toml(given.pop(key))}", choices)
        lines += _section(cls, given)
    return "\n".join(lines) + "\n"


def _section(cls: type[Options], given: Mapping[str, Any]) -> Iterator[str]:
    """The given keys first."""
    hints = typing.get_type_hints(cls)
    fields = {field.name: field for field in dataclasses.fields(cls) if "help" in field.metadata}
    helps = {key: _help(field.metadata["help"], hints[key]) for key, field in fields.items()}
    for key, value in given.items():
        yield from _entry(f"{_key(key)} = {_toml(value)}", helps.get(key, ""))
    for key in sorted(fields, key=lambda key: key.endswith("_set")):
        if key not in given:
            default = fields[key].default
            shown = "..." if default in (None, dataclasses.MISSING) else _toml(default)
            yield from _entry(f"# {key} = {shown}", helps[key])


def _help(text: str, hint: Any) -> str:
    literals = [
        each for each in (hint, *typing.get_args(hint)) if typing.get_origin(each) is Literal
    ]
    choices = [_toml(choice) for literal in literals for choice in typing.get_args(literal)]
    return f"{text}: {', '.join(choices)}" if len(choices) > 1 else text


def _entry(assignment: str, help: str) -> list[str]:
    """The help runs down the right-hand side, starting above an assignment that is too long."""
    comments = [
        f"# {line}"
        for line in textwrap.wrap(help, _WIDTH - _HELP_COLUMN - 2, break_on_hyphens=False)
    ]
    if len(assignment) >= _HELP_COLUMN or not comments:
        return [*comments, assignment]
    lefts = [assignment] + [""] * (len(comments) - 1)
    return [left.ljust(_HELP_COLUMN) + right for left, right in zip(lefts, comments, strict=True)]


def _key(key: str) -> str:
    return tomli_w.dumps({key: 0}).removesuffix(" = 0\n")


def _toml(value: Any) -> str:
    """On one line."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{_key(key)} = {_toml(item)}' for key, item in value.items())} }}"
    return tomli_w.dumps({"key": value}).removeprefix("key = ").removesuffix("\n")
