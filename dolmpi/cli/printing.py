"""Tables for a terminal."""

from collections.abc import Mapping, Sequence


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
