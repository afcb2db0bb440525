"""Phrases and tables that messages, summaries and reports share."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_OF_THE_SOLVER = ("stationarity", "consensus", "duality_gap")


def listed(items: Iterable[object], most: int = 8) -> str:
    """The first few items, and how many more there are."""
    names = [str(item) for item in items]
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def byte_size(size: float) -> str:
    for power, unit in enumerate(("bytes", "kB", "MB", "GB", "TB", "PB", "EB")):
        if size < 999 * 1000**power:
            return f"{size / 1000**power:.3g} {unit}"
    return "more than 999 EB"


def agents_named(agents: Sequence[object]) -> str:
    return f"agent{'s' * (len(agents) > 1)} {listed(agents)}"


def printable(text: str) -> str:
    """The user's text on one line, with nothing that would steer a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def encodable(text: str) -> str:
    """With escapes for what standard output cannot show."""
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def by_rows(metrics: Mapping[str, Any], rows: Mapping[str, int]) -> dict[str, dict[str, Any]]:
    """The metrics, under headings that say which rows each is of."""
    if not rows:
        return {"": dict(metrics)}
    parts: dict[str, dict[str, Any]] = {"training": {}, "test": {}, "": {}}
    for name, value in metrics.items():
        kind = "test" if name.startswith("test_") else "" if name in _OF_THE_SOLVER else "training"
        parts[kind][name] = value
    return {
        f"on the {counted(rows.get(kind, 0), f'{kind} row')}" if kind else "of the solver": own
        for kind, own in parts.items()
        if own
    }


def aligned(rows: Sequence[Mapping[str, object]]) -> str:
    """The rows under their keys, with text to the left and numbers to the right."""
    columns = []
    for key in rows[0]:
        cells = [key if "." in key else key.replace("_", " "), *(_cell(row[key]) for row in rows)]
        pad = str.ljust if any(isinstance(row[key], str) for row in rows) else str.rjust
        width = max(map(len, cells))
        columns.append([pad(cell, width) for cell in cells])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:#.3g}".rstrip(".")
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
