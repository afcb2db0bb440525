"""Which cells the page holds, and the data that its script draws."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dolmpi.report import summary
from dolmpi.store.reading import Cell

_MOST_BEST, _MOST_CURVES, _MOST_DIVERGED_CURVES = 300, 48, 8


class Selection(NamedTuple):
    """Places in the list of cells."""

    listed: list[int]  # in the ranking, best first
    drawable: set[int]
    shown: list[int]  # drawn when the page opens


def select_cells(cells: Sequence[Cell], metric: str) -> Selection:
    """The best cells are listed, and all that have a diverged trial."""
    shown, order = summary.shown(cells, metric), summary.ranking(cells, metric)
    best = list(dict.fromkeys(shown + order))[:_MOST_BEST]
    diverged = [at for at in order if summary.diverged(cells[at])]
    drawable = [at for at in best if cells[at].trials][:_MOST_CURVES]
    kept = {*best, *diverged}
    listed = [at for at in order if at in kept]
    return Selection(listed, {*drawable, *diverged[:_MOST_DIVERGED_CURVES]}, shown)


def chart_data(cells: Sequence[Cell], metric: str, selection: Selection) -> dict[str, Any]:
    drawable = sorted(selection.drawable)
    metrics = []
    for name in summary.metric_names(cells):
        curves = {at: own for at in drawable if (own := summary.curve(cells[at], name))}
        if not curves and name != metric:  # it was computed only at the end
            continue
        ranks = {place: rank for rank, place in enumerate(summary.ranking(cells, name), 1)}
        opening = [at for at in selection.shown if at in curves]
        shown = [cells[at] for at in opening], [curves[at] for at in opening]
        metrics.append(
            {
                "name": name,
                "log": bool(opening) and summary.value_range(*shown)[2],
                "curves": {at: _curve_data(cells[at], own) for at, own in curves.items()},
                "ranks": {at: ranks[at] for at in selection.listed},
                "sortKeys": summary.sort_keys(cells, name),
                "rule": summary.ranking_rule(cells, name),
            }
        )
    return {
        "metric": metric,
        "metrics": metrics,
        "against": summary.AGAINST,
        "names": {at: summary.legend(cells[at]) for at in drawable},
        "shown": selection.shown,
        "cells": len(cells),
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
