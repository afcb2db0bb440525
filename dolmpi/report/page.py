"""One self-contained HTML page for a run or a sweep."""

import json
import os
import tomllib
from html import escape
from pathlib import Path
from string import Template

from dolmpi.errors import InputError
from dolmpi.report import summary
from dolmpi.report.chart import chart_data, select_cells
from dolmpi.report.drawings import duration, network_panel, rank_bars
from dolmpi.report.tables import number, ranking_table, run_tables
from dolmpi.store.names import REPORT, SPEC
from dolmpi.store.reading import Study, read_study
from dolmpi.wording import agents_named, by_rows, byte_size, counted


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
    manifest, selection = study.manifest, select_cells(study.cells, metric)
    spec_path = study.folder / SPEC
    spec = spec_path.read_text(encoding="utf-8", errors="replace") if spec_path.is_file() else ""
    networks = (
        network_panel(study.folder / name, text, manifest.get("missing", ()))
        for name, text in study.networks.items()
    )
    waiting = manifest.get("seconds_waiting")
    notes = "".join(f"<li>{escape(note)}</li>" for note in manifest.get("notes", ()))
    sections = [
        ("Ranking", ranking_table(study.cells, metric, selection) if study.is_sweep else ""),
        *run_tables(study),
        ("Network", "".join(networks)),
        ("Time by rank", rank_bars(manifest["seconds"], waiting) if waiting else ""),
        ("Notes", notes and f"<ul>{notes}</ul>"),
        ("Spec", spec and f'<pre tabindex="0">{escape(spec)}</pre>'),
    ]
    data = json.dumps(chart_data(study.cells, metric, selection), separators=(",", ":"))
    return Template(_asset("page.html")).substitute(
        title=escape(study.folder.resolve().name),
        status=escape(manifest["status"]),
        facts=escape(" · ".join(_facts(study, spec))),
        outcome=_sweep_outcome(study) if study.is_sweep else _run_outcome(study),
        sections="".join(
            f"<section><h2>{escape(title)}</h2>{body}</section>" for title, body in sections if body
        ),
        style=_asset("page.css"),
        script=_asset("chart.js") + _asset("page.js"),
        data=data.replace("<", "\\u003c"),
    )


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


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
    elif cells[0].trials:
        facts.append(counted(int(cells[0].trials[0].last("step")), "step"))
        if exchanged := cells[0].trials[0].metrics.get("bytes"):
            facts.append(f"agents exchanged {byte_size(exchanged)}")
        if sent := manifest.get("wire_bytes"):
            facts.append(f"this job's ranks sent {byte_size(sent)} with monitor and checkpoints")
    facts.append(counted(manifest.get("ranks", 1), "rank"))
    return [*facts, duration(manifest["seconds"])] if "seconds" in manifest else facts


def _sweep_outcome(study: Study) -> str:
    failures = summary.failures(study.cells)
    trials = counted(sum(len(cell.trials) for cell in study.cells), "trial")
    text = f"Of {trials}: {', '.join(failures)}."
    if "growing" in text:
        text += f" A growing trial ended with over {summary.GROWTH} times the error of its start."
    return _warning(text) if failures else ""


def _run_outcome(study: Study) -> str:
    """Any warning, and the last values. A run that diverged has none that count."""
    manifest, cells = study.manifest, study.cells
    if not cells[0].trials:
        return ""
    (trial,), reason = cells[0].trials, manifest.get("reason", "")
    if trial.status == "diverged":
        where = f"The run diverged at step {trial.last('step'):,.0f}, and has no result"
        return _warning(": ".join(filter(None, [where, reason])) + ".")
    text = ""
    if missing := manifest.get("missing"):
        names = dict(enumerate(study.agent_names()))
        absent = agents_named([names.get(agent, agent) for agent in missing])
        text += _warning(f"The data of {absent} is missing: this is the answer for the others.")
    if summary.condition(trial) == "growing" and (name := summary.grown_metric(trial)):
        first, last = number(trial.history[name][0]), number(trial.metrics[name])
        text += _warning(f"{name} grew from {first} to {last}: the steps may be too large.")
    if trial.status == "unconverged":
        text += _warning(f"The run did not converge{f': {reason}' * bool(reason)}.")
    elif reason:
        text += f'<p class="quiet">{escape(reason)}</p>'
    metrics = {name: trial.metrics[name] for name in summary.metric_names(cells)}
    rows = manifest.get("rows", {})
    tiles = "".join(_tiles(heading, own) for heading, own in by_rows(metrics, rows).items())
    return f'{text}<div class="tiles">{tiles}</div>'


def _tiles(heading: str, metrics: dict[str, float]) -> str:
    tiles = (
        f"<div><dt>{escape(key)}</dt><dd>{number(own)}</dd></div>" for key, own in metrics.items()
    )
    title = heading and f"<h3>{escape(heading)}</h3>"
    return f"<div>{title}<dl>{''.join(tiles)}</dl></div>"


def _warning(text: str) -> str:
    return f'<p class="warning">{escape(text)}</p>'
