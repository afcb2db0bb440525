"""A report's curves as a figure for a paper."""

import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.mathtext import MathTextParser

from dolmpi.errors import InputError, unknown
from dolmpi.report import summary
from dolmpi.report.figures import saved_figure
from dolmpi.store.reading import Cell, Study
from dolmpi.wording import counted

Range = Sequence[float] | None

# As in pandoc, so that "$5 or $6" is no formula.
_FORMULA = re.compile(r"(\$[^$\s](?:[^$\n]*[^$\s\\])?\$)(?!\d)")
_LINE = 72  # characters of the legend that fit across the figure


def write_figure(
    study: Study,
    metric: str | None = None,
    against: str = "step",
    by: str | None = None,
    ylim: Range = None,
    xlim: Range = None,
    legend: Sequence[str] | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
) -> list[Path]:
    """Save FOLDER/figures/METRIC-AGAINST as PNG and PDF. `SweepResult.figure` has the options."""
    metric, against = summary.main_metric(study.cells, metric), _cost_name(against)
    xlim, ylim = _checked_range("xlim", xlim), _checked_range("ylim", ylim)
    shown = (study.cells[at] for at in summary.shown(study.cells, metric, by))
    drawn = [(cell, own) for cell in shown if (own := summary.curve(cell, metric))]
    if not drawn or against not in drawn[0][1].against:
        raise InputError(f"{study.folder} has no history to draw yet")
    cells, curves = zip(*drawn, strict=True)
    names = _legend_names(cells, legend)
    in_view = [_within(own, against, xlim) for own in curves] if xlim else curves
    vertical = _vertical_axis(*summary.value_range(cells, in_view), ylim)
    lines = [line for name in names for line in re.sub(r"\\[a-zA-Z]+", "m", name).split("\n")]
    columns = max(min(_LINE // (max(map(len, lines)) + 6), len(names), 4), 1)
    legend_rows = -(-len(lines) // columns) if any(names) else 0
    stem = study.folder / "figures" / "-".join([re.sub(r"\W+", "_", metric)[:80], against])
    with saved_figure(stem, height=3.0 + 0.18 * legend_rows) as figure:
        axes = figure.subplots()
        axes.set(**vertical, xmargin=0, **({"xlim": xlim} if xlim else {}))
        handles = [_draw(axes, own, against, at) for at, own in enumerate(curves)]
        axes.ticklabel_format(axis="x", scilimits=(-3, 5), useMathText=True)
        axes.set_xlabel(_typeset(summary.AGAINST[against] if xlabel is None else xlabel))
        plain = metric if _FORMULA.search(metric) else metric.replace("_", " ")
        axes.set_ylabel(_typeset(plain if ylabel is None else ylabel))
        if legend_rows:  # matplotlib would leave out the names that begin with _
            key = figure.legend(
                handles, ["name"] * len(names), loc="outside lower center", ncols=columns
            )
            for label, name in zip(key.get_texts(), names, strict=True):
                label.set(text=_typeset(name), fontsize=8)
    return [Path(f"{stem}.{suffix}") for suffix in ("png", "pdf")]


def _draw(axes: Axes, curve: summary.Curve, against: str, turn: int) -> Line2D:
    """The median, its band, and a cross on the frame where it diverged."""
    x, is_finite = curve.against[against], np.isfinite(curve.median)
    (line,) = axes.plot(x, curve.median, linestyle=("-", "--", "-.", ":")[turn % 4])  # for grey
    bottom, top = axes.get_ylim()
    low, median, high = np.nan_to_num(curve[1:], neginf=bottom, posinf=top)
    if (low != high).any():
        axes.fill_between(x, low, high, is_finite, facecolor=(line.get_color(), 0.18))
    if not is_finite[-1]:
        end = len(x) - is_finite[::-1].argmax() if is_finite.any() else 0
        is_in_view = axes.get_autoscalex_on() or axes.get_xlim()[0] <= x[end] <= axes.get_xlim()[1]
        if is_in_view:
            axes.scatter(x[end], median[end], 25, line.get_color(), marker="x", clip_on=False)
    return line


def _legend_names(cells: Sequence[Cell], given: Sequence[str] | None) -> list[str]:
    own = [summary.legend(cell) for cell in cells]
    if given is None:
        names = [re.sub(r"(^|, )mu_([xy]) = ", r"\1$\\mu_\2$ = ", name) for name in own]
    elif not isinstance(given, list | tuple) or len(given) != len(own):
        which = f": {'; '.join(own)}" * any(own)
        raise InputError(f"legend needs a list of {counted(len(own), 'name')}, one a curve{which}")
    else:
        names = [str(name) for name in given]
    return [_wrapped(name) for name in names]


def _wrapped(name: str) -> str:
    """On two lines at most, and never broken inside a formula."""
    whole = _FORMULA.sub(lambda formula: formula[0].replace(" ", "\0"), name)
    lines = textwrap.fill(
        whole, _LINE - 2, max_lines=2, break_long_words="$" not in name, break_on_hyphens=False
    )
    return lines.replace("\0", " ")


def _typeset(text: str) -> str:
    """For matplotlib: formulas that it can read stay so, and every other $ is a dollar sign."""
    parts = _FORMULA.split(str(text))
    return "".join(
        part if at % 2 and _is_readable(part) else part.replace("$", r"\$")
        for at, part in enumerate(parts)
    )


def _is_readable(formula: str) -> bool:
    try:
        MathTextParser("path").parse(formula)
    except (ValueError, RecursionError):
        return False
    return True


def _checked_range(name: str, ends: Any) -> Range:
    if ends is None:
        return None
    try:
        low, high = map(float, ends)
    except (TypeError, ValueError):
        low = high = np.nan
    if not -np.inf < low < high < np.inf:
        raise InputError(f"{name} must be a lower and then a higher number, not {ends!r}")
    return low, high


def _within(curve: summary.Curve, against: str, xlim: Sequence[float]) -> summary.Curve:
    """The points in that range, and the one beyond each end."""
    x = curve.against[against]
    part = slice(max(x.searchsorted(xlim[0], "right") - 1, 0), x.searchsorted(xlim[1]) + 1)
    return summary.Curve({}, *(values[part] for values in curve[1:]))


def _vertical_axis(low: float, high: float, is_log: bool, ylim: Range) -> dict[str, Any]:
    if ylim:
        return {"yscale": "log" if ylim[1] > 30 * ylim[0] > 0 else "linear", "ylim": ylim}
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
