"""The page's tables: a sweep's ranking, and those that a run leaves in its manifest."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from itertools import zip_longest
from typing import Any

from dolmpi.report import summary
from dolmpi.report.chart import Selection
from dolmpi.store.names import RUN_MANIFEST
from dolmpi.store.reading import Cell, Study
from dolmpi.store.schema import checked

_MOST_ROWS = 300
_COSTS = ("step", "gradient_calls", "bytes", "seconds")
_COLUMNS = {"*": list}
_RUN_TABLES = {  # by key of the manifest: a title, the column that names the rows, and a note
    "sites": ("By site", "site", "Measured on each site's own rows."),
    "groups": ("By group", "group", "Measured on each group's rows, at all sites."),
    "recoveries": (
        "Deaths",
        "step",
        "The step from which the survivors went on, and how long they took to do so.",
    ),
    "coefficients": (
        "Coefficients",
        "feature",
        "In the data's own units: up to 100, in order of their weight on standardised features.",
    ),
    "stragglers": (
        "Who was slow",
        "agent",
        "The gradients that each agent computed; the share of steps that reused an earlier one; "
        "the greatest age of one, in steps; the share of its messages that came late; and how "
        "long a gradient took on its rank.",
    ),
}


def ranking_table(cells: Sequence[Cell], metric: str, selection: Selection) -> str:
    """The script brings the columns that it is sorted by next to the names."""
    names = summary.metric_names(cells)
    titles = {"": "trials"}
    titles |= {name: f"{name} {'↑' if summary.is_better_high(name) else '↓'}" for name in names}
    titles |= {cost: summary.AGAINST[cost] for cost in _COSTS}
    head = "<th>cell</th>" + "".join(
        f'<th data-key="{escape(key)}">{_heading(title)}</th>' for key, title in titles.items()
    )
    ranks = {place: rank for rank, place in enumerate(summary.ranking(cells, metric), 1)}
    rows = []
    for place in selection.listed:
        cell = cells[place]
        box = '<input type="checkbox" autocomplete="off">' * (place in selection.drawable)
        name = escape(summary.name_of(cell) or "the spec")
        label = f'<label><span class="rank">{ranks[place]}</span>{box}<span>{name}</span></label>'
        entries = [_trials(cell), *(_final(cell, name) for name in names)]
        entries += [number(summary.spent(cell, cost), 3) for cost in _COSTS]
        rows.append(f'<tr data-cell="{place}">{_row(label, entries)}</tr>')
    unlisted = len(cells) - len(rows)
    note = "Values are medians of the trials, over their 10th and 90th percentiles. "
    note *= any(len(cell.trials) > 1 for cell in cells)
    note += "An arrow points the better way. Tick a cell to draw it."
    note += f" results.csv has {unlisted:,} more cells, of which none diverged." * (unlisted > 0)
    rule = f'<p>Ranked <span id="rule">{escape(summary.ranking_rule(cells, metric))}</span>.</p>'
    return rule + _table(note, head, rows, 'id="ranking"')


def run_tables(study: Study) -> Iterator[tuple[str, str]]:
    """Each one's title and HTML: first `_RUN_TABLES`, then the manifest's own `tables`."""
    forms: dict[str, Any] = {f"{key}?": _COLUMNS for key in _RUN_TABLES}
    forms["tables?"] = {"*": {"note?": str, "columns": _COLUMNS}}
    manifest = checked(study.manifest, forms, study.folder / RUN_MANIFEST)
    for key, (title, heading, note) in _RUN_TABLES.items():
        if columns := manifest.get(key):
            names = columns.get(heading) or _present_agents(study)
            yield title, _columns_table({heading: names} | columns, note)
    for title, table in manifest.get("tables", {}).items():
        yield title, _columns_table(table["columns"], table.get("note", ""))


def number(value: float, digits: int = 4) -> str:
    if not math.isfinite(value):
        return ""
    if 999 < abs(value) < 1e7 or (value == int(value) and abs(value) < 1e7):
        return f"{value:,.0f}"
    return f"{value:.{digits}g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def _table(note: str, head: str, rows: list[str], attributes: str = "") -> str:
    return (
        f'<p class="quiet">{escape(note)}</p><div class="scroll" tabindex="0">'
        f"<table {attributes}><thead><tr>{head}</tr></thead><tbody>{''.join(rows)}</tbody>"
        "</table></div>"
    )


def _heading(name: str) -> str:
    return escape(name).replace("_", "_<wbr>")  # where it may wrap


def _row(name: str, entries: Iterable[str]) -> str:
    return f'<th scope="row">{name}</th>' + "".join(f"<td>{entry}</td>" for entry in entries)


def _columns_table(columns: dict[str, list[Any]], note: str) -> str:
    """The first column names the rows."""
    if not (count := max(map(len, columns.values()), default=0)):
        return ""
    names, *others = (own[:_MOST_ROWS] for own in columns.values())
    entries = zip_longest(map(_entry, names), *map(_with_bars, others), fillvalue="")
    rows = [f"<tr>{_row(name, own)}</tr>" for name, *own in entries]
    note += f" {RUN_MANIFEST} has {count - len(rows):,} more rows." * (count > len(rows))
    return _table(note, "".join(f"<th>{_heading(name)}</th>" for name in columns), rows)


def _present_agents(study: Study) -> list[str]:
    missing = set(study.manifest.get("missing", ()))
    return [name for agent, name in enumerate(study.agent_names()) if agent not in missing]


def _with_bars(values: list[Any]) -> list[str]:
    """Amounts that differ get bars, so that the rows that stand out are seen."""
    amounts = [value for value in values if type(value) in (int, float) and math.isfinite(value)]
    if len(set(amounts)) < 2 or min(amounts) < 0:
        return [_entry(value) for value in values]
    bars = {value: f'<i style="width:{value / max(amounts):.0%}"></i>' for value in amounts}
    return [_entry(value) + (bars[value] if value in amounts else "") for value in values]


def _entry(value: Any) -> str:
    if type(value) in (int, float):
        return number(value)
    return "" if value is None else escape(summary.text(value))


def _trials(cell: Cell) -> str:
    counts = Counter(own for own in map(summary.condition, cell.trials) if own != "finished")
    return f"{len(cell.trials):,}" + "".join(
        f'<small class="{escape(condition)}">{count:,} {escape(condition)}</small>'
        for condition, count in sorted(counts.items())
    )


def _final(cell: Cell, metric: str) -> str:
    low, median, high = summary.final(cell, metric)
    if math.isinf(median) and summary.diverged(cell):
        return '<span class="diverged">diverged</span>'
    if not math.isfinite(median) or len(cell.trials) == 1:
        return number(median)
    ends = (number(end) or "diverged" for end in (low, high))
    return f"{number(median)}<small>{' to '.join(ends)}</small>"
