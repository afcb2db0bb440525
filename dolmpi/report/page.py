"""One self-contained HTML page for a run or a sweep."""

import json
import math
import os
import tomllib
from collections.abc import Sequence
from html import escape
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from dolmpi.errors import InputError
from dolmpi.report import summary
from dolmpi.report.drawings import duration, network_panel, rank_bars
from dolmpi.store.names import REPORT, SPEC
from dolmpi.store.reading import Cell, Study, read_study
from dolmpi.wording import counted

_MOST_ROWS, _MOST_CURVES = 300, 48
_ASSETS = Path(__file__).parent


def write_report(folder: str | os.PathLike[str], metric: str | None = None) -> Path:
    """Write FOLDER/report.html afresh, and return its path. The job may still be running.

    Args:
        folder: of a run or of a sweep.
        metric: the one on which the page opens.

    Examples:
        >>> result = dm.solve(dm.Bilinear(), dm.DOL(0.2), steps=100, out="run")
        >>> dm.write_report("run").name
        'report.html'
    """
    return write_page(read_study(Path(folder)), metric)


def write_page(study: Study, metric: str | None = None) -> Path:
    path = study.folder / REPORT
    page = _page(study, summary.main_metric(study.cells, metric))
    partial = path.with_name(f"{REPORT}.{os.getpid()}.partial")  # a running job writes it too
    try:
        partial.write_text(page, encoding="utf-8", errors="replace")
        partial.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    return path


def _page(study: Study, metric: str) -> str:
    cells, manifest = study.cells, study.manifest
    first = summary.shown(cells, metric)
    listed = list(dict.fromkeys(first + summary.ranking(cells, metric)))[:_MOST_ROWS]
    drawable = [place for place in listed if cells[place].trials][:_MOST_CURVES]
    spec_path = study.folder / SPEC
    spec = spec_path.read_text(encoding="utf-8", errors="replace") if spec_path.is_file() else ""
    networks = (network_panel(study.folder / name, text) for name, text in study.networks.items())
    waiting = manifest.get("seconds_waiting")
    notes = "".join(f"<li>{escape(note)}</li>" for note in manifest.get("notes", ()))
    sections = {
        "Ranking": _ranking(study, metric, listed, drawable) if study.is_sweep else "",
        "Network": "".join(networks),
        "Time by rank": rank_bars(manifest["seconds"], waiting) if waiting else "",
        "Notes": notes and f"<ul>{notes}</ul>",
        "Spec": spec and f"<pre>{escape(spec)}</pre>",
    }
    data = json.dumps(_chart_data(cells, metric, listed, drawable, first), separators=(",", ":"))
    assets = {kind: (_ASSETS / f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")}
    return Template(assets["html"]).substitute(
        title=escape(study.folder.resolve().name),
        status=escape(manifest["status"]),
        facts=escape(" · ".join(_facts(study, spec))),
        tiles="" if study.is_sweep else _tiles(cells[0]),
        sections="".join(
            f"<section><h2>{title}</h2>{body}</section>" for title, body in sections.items() if body
        ),
        style=assets["css"],
        script=assets["js"],
        data=data.replace("<", "\\u003c"),
    )


def _facts(study: Study, spec: str) -> list[str]:
    manifest, cells = study.manifest, study.cells
    try:
        table = tomllib.loads(spec)
    except tomllib.TOMLDecodeError:  # half written
        table = {}
    sections = (table.get(name) for name in ("problem", "algorithm"))
    kinds = (section.get("kind") for section in sections if isinstance(section, dict))
    facts = [str(kind).rpartition(":")[2] for kind in kinds if kind]
    if study.is_sweep:
        done = sum(t.status != "unfinished" for cell in cells for t in cell.trials)
        planned = len(cells) * manifest["trials"]
        facts.append(summary.extent(len(cells), manifest["trials"]))
        if done < planned:
            facts.append(f"{done:,} of {planned:,} done")
        if diverged := sum(map(summary.diverged, cells)):
            facts.append(f"{diverged:,} diverged")
        if missed := sum(map(summary.unconverged, cells)):
            facts.append(f"{missed:,} unconverged")
    elif cells[0].trials:
        facts.append(counted(int(cells[0].trials[0].last("step")), "step"))
        facts += [manifest["reason"]] if "reason" in manifest else []
    facts.append(counted(manifest.get("ranks", 1), "rank"))
    return [*facts, duration(manifest["seconds"])] if "seconds" in manifest else facts


def _tiles(run: Cell) -> str:
    tiles = (
        f"<div><dt>{escape(name)}</dt><dd>{_number(run.trials[0].metrics[name])}</dd></div>"
        for name in summary.metric_names([run])
    )
    return f'<dl class="tiles">{"".join(tiles)}</dl>'


def _ranking(study: Study, metric: str, listed: list[int], drawable: list[int]) -> str:
    cells = study.cells
    names = sorted(summary.metric_names(cells), key=lambda name: name != metric)
    costs = ("step", "gradient_calls", "bytes", "seconds")
    head = ["#", "cell", "trials"]
    head += [f"{escape(name)} {'↑' if summary.is_better_high(name) else '↓'}" for name in names]
    head += [summary.AGAINST[cost] for cost in costs]
    rows, kept = [], set(listed)
    for rank, place in enumerate(summary.ranking(cells, metric), 1):
        if place not in kept:
            continue
        cell = cells[place]
        box = '<input type="checkbox">' if place in drawable else ""
        entries = [str(rank), f"<label>{box}{escape(summary.name_of(cell) or 'the spec')}</label>"]
        entries += [_trials(cell), *(_final(cell, name) for name in names)]
        entries += [_number(summary.spent(cell, cost), 3) for cost in costs]
        rows.append(f'<tr data-cell="{place}"><td>{"</td><td>".join(entries)}</td></tr>')
    rest = f" results.csv also has the other {len(cells) - len(kept):,} cells."
    return (
        '<p class="quiet">The median of the trials\' last values, over their 10th and 90th '
        "percentiles. A diverged trial counts as the worst value, and ranks its cell below those "
        f"with fewer. Tick a cell to draw it.{rest * (len(kept) < len(cells))}</p>"
        f'<div class="scroll"><table><thead><tr><th>{"</th><th>".join(head)}</th></tr></thead>'
        f"<tbody>{''.join(rows)}</tbody></table></div>"
    )


def _trials(cell: Cell) -> str:
    others = [trial.status for trial in cell.trials if trial.status != "finished"]
    return f"{len(cell.trials):,}" + "".join(
        f'<small class="{escape(status)}">{others.count(status):,} {escape(status)}</small>'
        for status in sorted(set(others))
    )


def _final(cell: Cell, metric: str) -> str:
    low, median, high = summary.final(cell, metric)
    if not math.isfinite(median) or len(cell.trials) == 1:
        return _number(median)
    ends = (_number(end) or "diverged" for end in (low, high))
    return f"{_number(median)}<small>{' to '.join(ends)}</small>"


def _chart_data(
    cells: Sequence[Cell], metric: str, listed: list[int], drawable: list[int], first: list[int]
) -> dict[str, Any]:
    metrics = []
    for name in summary.metric_names(cells):
        curves = {at: own for at in drawable if (own := summary.curve(cells[at], name))}
        if not curves and name != metric:  # it was computed only at the end
            continue
        ranks = {place: rank for rank, place in enumerate(summary.ranking(cells, name), 1)}
        opening = [at for at in first if at in curves]
        shown = [cells[at] for at in opening], [curves[at] for at in opening]
        is_log = bool(opening) and summary.value_range(*shown)[2]
        drawn = {at: _curve_data(cells[at], own) for at, own in curves.items()}
        places = {at: ranks[at] for at in listed}
        metrics.append({"name": name, "log": is_log, "curves": drawn, "ranks": places})
    names = {at: summary.legend(cells[at]) for at in drawable}
    return {
        "metric": metric,
        "metrics": metrics,
        "against": summary.AGAINST,
        "names": names,
        "shown": first,
    }


def _curve_data(cell: Cell, curve: summary.Curve) -> dict[str, Any]:
    bands = [curve.low, curve.high] if len(cell.trials) > 1 else []
    return {
        "against": {name: _short(values, 9) for name, values in curve.against.items()},
        "median": _short(curve.median, 6),
        "band": [_short(values, 6) for values in bands],
        "blowsUp": summary.blows_up(cell, curve),
    }


def _short(values: np.ndarray, digits: int) -> str:
    """Numbers as text, since JSON has no infinity."""
    return ((f"%.{digits}g " * len(values)) % tuple(values.tolist()))[:-1].replace("inf", "1e999")


def _number(value: float, digits: int = 4) -> str:
    if not math.isfinite(value):
        return ""
    if 999 < abs(value) < 1e7 or (value == int(value) and abs(value) < 1e7):
        return f"{value:,.0f}"
    return f"{value:.{digits}g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")
