"""A sweep's results as tidy tables."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dolmpi.comm.communicator import COSTS
from dolmpi.report import summary
from dolmpi.store.csvs import csv_line
from dolmpi.store.files import replacing
from dolmpi.store.reading import Cell

Row = dict[str, Any]

OWN_COLUMNS = ("cell", "trial", "seed", "status", "steps", "mu_x", "mu_y", "seconds")
_WHOLE_NUMBERS = ("step", *COSTS)
_RENAMED_AXES = {"steps": "max_steps"}  # `steps` is how many a trial took


def result_rows(cells: Sequence[Cell]) -> list[Row]:
    """A row for each trial."""
    metrics = summary.metric_names(cells)
    return [
        labels
        | {"trial": trial.trial, "seed": trial.settings["seed"], "status": trial.status}
        | {"steps": int(trial.last("step")), **trial.settings}
        | {name: trial.metrics.get(name) for name in metrics}
        | {cost: int(trial.last(cost)) for cost in COSTS}
        | {"seconds": trial.last("seconds")}
        for cell, labels in _labelled(cells)
        for trial in cell.trials
    ]


def ranking_rows(cells: Sequence[Cell], metric: str) -> list[Row]:
    """A row for each cell, best first. A percentile that falls on a diverged trial is None."""
    labelled, rows = list(_labelled(cells)), []
    for cell, labels in (labelled[place] for place in summary.ranking(cells, metric)):
        values = *summary.final(cell, metric), summary.spent(cell, "gradient_calls")
        low, median, high, calls = (value if np.isfinite(value) else None for value in values)
        counts = {"trials": len(cell.trials), "diverged": summary.diverged(cell)}
        spread = {"median": median, "p10": low, "p90": high}
        rows.append(labels | counts | spread | {"gradient_calls": calls})
    return rows


def history_parts(cells: Sequence[Cell]) -> Iterator[tuple[Row, dict[str, np.ndarray]]]:
    """For each cell, the labels that its rows share, and its other columns."""
    names = ["step", *summary.metric_names(cells), *COSTS, "seconds"]
    for cell, labels in _labelled(cells):
        if cell.trials:
            lengths = [len(trial.history["step"]) for trial in cell.trials]
            columns = {"trial": np.repeat([trial.trial for trial in cell.trials], lengths)}
            for name in names:
                own = [trial.history[name] for trial in cell.trials if name in trial.history]
                values = np.concatenate(own) if own else np.full(sum(lengths), np.nan)
                columns[name] = values.astype(np.int64) if name in _WHOLE_NUMBERS else values
            yield labels, columns


def write_results(path: Path, cells: Sequence[Cell]) -> None:
    rows = result_rows(cells)
    with replacing(path, durable=False) as file:
        file.write(csv_line(rows[0] if rows else OWN_COLUMNS))
        file.writelines(csv_line(row.values()) for row in rows)


def write_histories(path: Path, cells: Sequence[Cell]) -> None:
    """pyarrow formats the numbers, which in Python would rival computing them."""
    import pyarrow as pa
    from pyarrow.csv import WriteOptions, write_csv

    with replacing(path, durable=False) as file:
        for labels, columns in history_parts(cells):
            if not file.tell():
                file.write(csv_line(labels | columns))
            arrays = [  # pa.array would import pandas
                pa.Array.from_buffers(
                    pa.from_numpy_dtype(own.dtype), len(own), [None, pa.py_buffer(own)]
                )
                for own in columns.values()
            ]
            start = csv_line(labels.values())[:-1] + b","
            for batch in pa.Table.from_arrays(arrays, list(columns)).to_batches(100_000):
                write_csv(batch, text := io.BytesIO(), WriteOptions(include_header=False))
                file.write(start + start.join(text.getvalue().splitlines(keepends=True)))


def _labelled(cells: Sequence[Cell]) -> Iterator[tuple[Cell, Row]]:
    axes = summary.axes(cells)
    for place, cell in enumerate(cells):
        labels = {_RENAMED_AXES.get(axis, axis): cell.labels.get(axis) for axis in axes}
        yield cell, {"cell": place} | labels
