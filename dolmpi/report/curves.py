"""A report's curves as a figure for a paper."""

import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dolmpi.errors import InputError, unknown
from dolmpi.report import summary
from dolmpi.report.figures import saved_figure
from dolmpi.store.reading import Study


def write_figure(
    study: Study,
    metric: str | None = None,
    against: str = "step",
    by: str | None = None,
    ylim: Sequence[float] | None = None,
) -> list[Path]:
    """Save FOLDER/figures/METRIC-AGAINST as PNG and PDF. `by` is as in `summary.shown`."""
    metric, against = summary.main_metric(study.cells, metric), _cost_name(against)
    cells = [study.cells[at] for at in summary.shown(study.cells, metric, by)]
    drawn = [(cell, own) for cell in cells if (own := summary.curve(cell, metric))]
    if not drawn or against not in drawn[0][1].against:
        raise InputError(f"{study.folder} has no history to draw yet")
    stem = study.folder / "figures" / "-".join([re.sub(r"\W+", "_", metric)[:80], against])
    names = [textwrap.fill(summary.legend(cell), 70, max_lines=2) for cell, _ in drawn]
    columns = max(min(72 // (max(map(len, names)) + 6), len(names), 4), 1)
    legend_rows = -(-len(names) // columns) if any(names) else 0
    with saved_figure(stem, height=3.0 + 0.18 * legend_rows) as figure:
        axes, lines = figure.subplots(), []
        axes.set(**_vertical_axis(*summary.value_range(*zip(*drawn, strict=True)), ylim))
        for at, (cell, own) in enumerate(drawn):
            x, dashes = own.against[against], ("-", "--", "-.", ":")[at % 4]  # for print in grey
            lines += axes.plot(x, own.median, linestyle=dashes)
            if len(cell.trials) > 1:
                bottom, top = axes.get_ylim()
                ends = np.nan_to_num([own.low, own.high], neginf=bottom, posinf=top)
                shade = lines[-1].get_color(), 0.18
                axes.fill_between(x, ends[0], ends[1], np.isfinite(own.median), facecolor=shade)
        axes.margins(x=0)
        axes.ticklabel_format(axis="x", scilimits=(-3, 5), useMathText=True)
        axes.set_xlabel(summary.AGAINST[against])
        axes.set_ylabel(metric.replace("_", " "), parse_math=False)
        if legend_rows:  # matplotlib would read $ as mathematics, and hide names that begin with _
            legend = figure.legend(
                lines, ["name"] * len(lines), loc="outside lower center", ncols=columns, fontsize=8
            )
            for label, name in zip(legend.get_texts(), names, strict=True):
                label.set(text=name, parse_math=False)
    return [Path(f"{stem}.{suffix}") for suffix in ("png", "pdf")]


def _vertical_axis(
    low: float, high: float, is_log: bool, ylim: Sequence[float] | None
) -> dict[str, Any]:
    if ylim is not None:
        low, high = ylim
        if not -np.inf < low < high < np.inf:
            raise InputError(f"ylim must be a lower and then a higher number, not {low} and {high}")
        return {"yscale": "log" if high > 30 * low > 0 else "linear", "ylim": ylim}
    if is_log:
        margin = (high / low) ** 0.04
        return {"yscale": "log", "ylim": (low / margin, high * margin)}
    margin = 0.04 * (high - low or abs(high) or 1)
    return {"ylim": (low - margin, high + margin)}


def _cost_name(spelling: str) -> str:
    name = re.sub(r"[- ]", "_", spelling.lower())
    name = {"steps": "step", "time": "seconds", "gradients": "gradient_calls"}.get(name, name)
    if name not in summary.AGAINST:
        raise unknown("horizontal axis", spelling, summary.AGAINST)
    return name
