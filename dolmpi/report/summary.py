"""From trials to what a reader compares: rankings, and curves with bands."""

import math
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dolmpi.errors import InputError, unknown
from dolmpi.store.reading import Cell
from dolmpi.store.trials import Trial
from dolmpi.wording import counted

AGAINST = {
    "step": "steps",
    "gradient_calls": "gradient calls",
    "rounds": "rounds",
    "bytes": "bytes sent",
    "seconds": "seconds",
}
FAILURES = ("diverged", "growing", "unconverged")
GROWTH = 100  # of an error, beyond which its trial is `growing`
MOST_SHOWN = 8
_QUANTILES = np.array([0.1, 0.5, 0.9])
_POINTS = 240
_MOST_TIMED = 100  # trials whose costs place a curve's points
_RESIDUALS = ("gap", "stationarity")  # what `tol` bounds
_ERRORS = (*_RESIDUALS, "mse", "loss")  # no healthy run multiplies these
_TESTED = ("converged", "unconverged")
_BETTER_HIGH = {"auc", "accuracy", "acc", "f1", "precision", "recall", "r2", "reward", "return"}
_SELF_EXPLAINING = ("algorithm", "network", "problem", "kind", "graph")
_BETTER_LOW = {"loss", "error", "gap", "mse"}


class Curve(NamedTuple):
    against: dict[str, np.ndarray]
    low: np.ndarray
    median: np.ndarray
    high: np.ndarray


def metric_names(cells: Sequence[Cell]) -> list[str]:
    names = {name: None for cell in cells for trial in cell.trials[:1] for name in trial.metrics}
    return [name for name in names if name not in AGAINST]


def main_metric(cells: Sequence[Cell], wanted: str | None = None) -> str:
    """The problem's first metric; its residual for a game, or where cells race to one answer."""
    names = metric_names(cells)
    if wanted is not None:
        if names and wanted not in names:
            raise unknown("metric", wanted, names)
        return wanted
    varied = {axis.partition(".")[0] for axis in axes(cells)}
    is_race = bool(varied) and "problem" not in varied  # all cells seek the same answer
    if "gap" in names or (is_race and any(t.status in _TESTED for c in cells for t in c.trials)):
        names = [name for name in _RESIDUALS if name in names] + names
    return names[0] if names else ""


def is_better_high(metric: str) -> bool:
    """By the words of its name, so that `test_auc` is and `auc_loss` is not."""
    words = set(re.split(r"[\W_]+", metric.lower()))
    return bool(words & _BETTER_HIGH) and not words & _BETTER_LOW


def diverged(cell: Cell) -> int:
    return sum(trial.status == "diverged" for trial in cell.trials)


def failures(cells: Sequence[Cell]) -> list[str]:
    """Phrases such as "3 diverged", which count the trials."""
    counts = Counter(condition(trial) for cell in cells for trial in cell.trials)
    return [f"{counts[own]:,} {own}" for own in FAILURES if counts[own]]


def condition(trial: Trial) -> str:
    """Its status, or `growing` if it stopped on its way to diverging."""
    is_open = trial.status not in ("diverged", "converged")
    return "growing" if is_open and grown_metric(trial) else trial.status


def grown_metric(trial: Trial) -> str | None:
    """An error that has ended far above where it began."""
    for name in _ERRORS:
        if name in trial.history and trial.metrics[name] > GROWTH * trial.history[name][0] > 0:
            return name
    return None


def final(cell: Cell, metric: str) -> list[float]:
    """The 10th, 50th and 90th percentiles of the last values. A diverged trial is the worst."""
    if not cell.trials or metric not in cell.trials[0].metrics:
        return [math.nan] * 3
    values = np.array(
        [t.metrics[metric] if t.status != "diverged" else np.nan for t in cell.trials]
    )
    return _percentiles(values[:, None], metric)[:, 0].tolist()


def spent(cell: Cell, cost: str) -> float:
    """The median of the trials' totals."""
    totals = [trial.last(cost) for trial in cell.trials if cost in trial.history]
    return statistics.median(totals) if totals else math.nan


def ranking(cells: Sequence[Cell], metric: str) -> list[int]:
    """The cells' places in the list, best first.

    Fewer diverged trials come first. Cells that stopped at `tol` tie on the residual, so the
    cheapest of them leads. The median decides the rest.
    """
    sign = -1 if is_better_high(metric) else 1

    def merit(place: int) -> tuple[float, bool, float]:
        cell = cells[place]
        median = sign * final(cell, metric)[1]
        if math.isnan(median):
            return math.inf, True, 0
        if _ranks_by_cost(cell, metric):
            return 0, False, spent(cell, "gradient_calls")
        return diverged(cell) / len(cell.trials), True, median

    return sorted(range(len(cells)), key=merit)


def sort_keys(cells: Sequence[Cell], metric: str) -> list[str]:
    """The columns that `ranking` compares, in order."""
    return ["gradient_calls"] * any(_ranks_by_cost(cell, metric) for cell in cells) + [metric]


def ranking_rule(cells: Sequence[Cell], metric: str) -> str:
    """What `ranking` does with these cells, in words."""
    median = "median " * any(len(cell.trials) > 1 for cell in cells)
    rule = f"by {median}{metric}, {'highest' if is_better_high(metric) else 'lowest'} first"
    if raced := sum(_ranks_by_cost(cell, metric) for cell in cells):
        rest = f" where all trials converged, and then {rule}" * (raced < len(cells))
        rule = f"by fewest gradient calls{rest or ' to converge'}"
    return rule + "; cells with diverged trials come last" * any(map(diverged, cells))


def axes(cells: Sequence[Cell]) -> list[str]:
    return list({axis: None for cell in cells for axis in cell.labels})


def shown(cells: Sequence[Cell], metric: str, by: str | None = None) -> list[int]:
    """The cells to draw, in the grid's order: the best for each value of the axis `by`.

    By default, all of a small sweep, and the best for each value of a large one's first axis.
    """
    known = axes(cells)
    if by is not None and by not in known:
        raise unknown("axis", by, known) if known else InputError("a single run has no axes")
    order = [place for place in ranking(cells, metric) if cells[place].trials]
    if by is None and len(cells) > MOST_SHOWN:
        by = next((a for a in known if len({str(c.labels.get(a)) for c in cells}) > 1), None)
    best = {str(cells[place].labels.get(by)) if by else place: place for place in order[::-1]}
    chosen = set(best.values())
    return sorted([place for place in order if place in chosen][:MOST_SHOWN])


def curve(cell: Cell, metric: str) -> Curve | None:
    """A converged trial keeps its last value, and a diverged one is the worst from then on."""
    trials = [trial for trial in cell.trials if metric in trial.history]
    measured = [_measured(trial, metric) for trial in trials]
    if not any(len(steps) for steps, _ in measured):
        return None
    grid = max((steps for steps, _ in measured if len(steps)), key=lambda steps: steps[-1])
    blown_at = max((t.last("step") for t in trials if t.status == "diverged"), default=0)
    if blown_at > grid[-1]:  # after the last evaluation
        grid = np.r_[grid, blown_at]
    if len(grid) > _POINTS:  # evenly, and closer at the start, where most happens
        even, early = (
            np.linspace(0, len(grid) - 1, _POINTS - 20),
            np.geomspace(1, len(grid) / 20, 20),
        )
        grid = grid[np.unique(np.r_[even, early].round().astype(int))]
    rows = np.empty((len(trials), len(grid)))
    for row, trial, (steps, values) in zip(rows, trials, measured, strict=True):
        row[:] = np.r_[np.nan, values][np.searchsorted(steps, grid, "right")]
        if trial.status == "diverged":
            row[grid >= trial.last("step")] = np.nan
    whole = [trial.history for trial in trials if trial.last("step") >= grid[-1]][:_MOST_TIMED]
    against = {
        name: np.median([np.interp(grid, own["step"], own[name]) for own in whole], 0)
        for name in AGAINST
        if name in whole[0]
    }
    return Curve(against, *_percentiles(rows, metric))


def value_range(cells: Sequence[Cell], curves: Sequence[Curve]) -> tuple[float, float, bool]:
    """The least and greatest value to draw, and whether on a log scale.

    Curves that blow up may leave the top, so that they do not flatten the others.
    """
    kept = [own for cell, own in zip(cells, curves, strict=True) if not blows_up(cell, own)]
    starts = [own.median[:1] for own in curves]
    values = np.concatenate([*starts, *(band for own in kept or curves for band in own[1:])])
    values = values[np.isfinite(values)]
    positive = values[values > 0]
    if len(positive) and values.min() >= 0 and positive.max() > 30 * positive.min():
        return float(positive.min()), float(positive.max()), True
    return (float(values.min()), float(values.max()), False) if len(values) else (0.0, 1.0, False)


def name_of(cell: Cell) -> str:
    """A whole section goes by its label, and a key by its name and value."""
    parts = [
        text(value)
        if isinstance(value, str) and axis.split(".")[-1] in _SELF_EXPLAINING
        else f"{axis.split('.')[-1]} = {text(value)}"
        for axis, value in cell.labels.items()
    ]
    return ", ".join(parts)


def legend(cell: Cell) -> str:
    """Its name, with how many of its trials blew up."""
    counts, trials = Counter(map(condition, cell.trials)), len(cell.trials)
    blown = [
        f"{counts[own]} of {trials} {own}" if trials > 1 else own
        for own in ("diverged", "growing")
        if counts[own]
    ]
    return f"{name_of(cell)} ({', '.join(blown)})" if blown and cell.labels else name_of(cell)


def extent(cells: int, trials: int) -> str:
    return f"{counted(cells, 'cell')} of {counted(trials, 'trial')}"


def text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def blows_up(cell: Cell, own: Curve) -> bool:
    has_grown = abs(own.median[-1]) > 1e3 * np.abs(own.median[:3]).max() > 0
    return bool(has_grown or {"diverged", "growing"} & set(map(condition, cell.trials)))


def _ranks_by_cost(cell: Cell, metric: str) -> bool:
    return metric in _RESIDUALS and {trial.status for trial in cell.trials} == {"converged"}


def _measured(trial: Trial, metric: str) -> tuple[np.ndarray, np.ndarray]:
    values = trial.history[metric]
    known = ~np.isnan(values)
    return trial.history["step"][known], values[known]


def _percentiles(rows: np.ndarray, metric: str) -> np.ndarray:
    """Down each column, with NaN as the worst value. numpy's own gives NaN beside infinities."""
    worst = -np.inf if is_better_high(metric) else np.inf
    rows = np.sort(np.where(np.isfinite(rows), rows, worst), axis=0)
    places = _QUANTILES * (len(rows) - 1)
    below, above = rows[np.floor(places).astype(int)], rows[np.ceil(places).astype(int)]
    with np.errstate(invalid="ignore"):
        between = below + (places % 1)[:, None] * (above - below)
    return np.where(np.isfinite(between), between, worst)
