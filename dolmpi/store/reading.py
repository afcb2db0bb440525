"""Reading the trials in the folder of a run or a sweep, which may still be growing."""

import csv
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dolmpi.errors import InputError
from dolmpi.store.descriptions import read_cells
from dolmpi.store.manifest import run_manifest, sweep_manifest
from dolmpi.store.names import CELLS, HISTORY, NETWORK, RUN_MANIFEST, TRIALS, UNFINISHED, is_sweep
from dolmpi.store.trials import Columns, Trial, load_trials

UNREADABLE = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)  # of a cut-off .npz
_KEPT_LINES = 1000


class Cell(NamedTuple):
    """One point of a sweep's grid, or a whole run."""

    labels: dict[str, Any]  # by axis
    trials: list[Trial]


@dataclass(frozen=True)
class Study:
    folder: Path
    manifest: dict[str, Any]
    cells: list[Cell]
    networks: dict[str, str]  # a caption for each file
    is_sweep: bool

    def agent_names(self) -> list[str]:
        """Of a run, with those whose data is missing; none if its network cannot be read."""
        try:
            with np.load(self.folder / NETWORK) as saved:
                return saved["names"].tolist()
        except UNREADABLE:
            return []


def read_study(folder: Path) -> Study:
    if is_sweep(folder):
        manifest = sweep_manifest(folder)
        return Study(folder, manifest, _sweep_cells(folder), manifest["networks"], is_sweep=True)
    if not (folder / RUN_MANIFEST).is_file():
        what = "holds neither a run nor a sweep" if folder.is_dir() else "is not a folder"
        raise InputError(f"{folder} {what}; name a folder that dolmpi run or dolmpi sweep wrote")
    manifest = run_manifest(folder)
    history, trials = _read_history(folder / HISTORY), []
    if history:
        metrics = {name: _last_measured(values) for name, values in history.items()}
        at_the_end = manifest.get("metrics", {}).items()  # some are measured only there
        metrics = {name: value for name, value in at_the_end if value is not None} | metrics
        if timeline := manifest.get("timeline"):
            history["seconds"] = _seconds(history["step"], timeline)
        trials = [Trial("", 0, manifest["status"], {}, metrics, history)]
    return Study(folder, manifest, [Cell({}, trials)], {NETWORK: ""}, is_sweep=False)


def _sweep_cells(folder: Path) -> list[Cell]:
    trials, unfinished = finished_trials(folder), _trials_in(folder / UNFINISHED)
    listing = read_cells(folder)  # after the trials, as a grid may grow meanwhile
    if any(trial.cell not in listing for trial in trials + unfinished):
        raise InputError(f"{folder / CELLS} is damaged: it lacks a cell that has trials")
    return grouped({key: cell["labels"] for key, cell in listing.items()}, trials, unfinished)


def grouped(
    labels: Mapping[str, dict[str, Any]],
    finished: Iterable[Trial],
    unfinished: Iterable[Trial] = (),
) -> list[Cell]:
    """From each cell's labels, by its key. A cell with no finished trial shows the others."""
    cells = {key: Cell(own, []) for key, own in labels.items()}
    for trial in sorted(finished, key=lambda trial: trial.trial):
        cells[trial.cell].trials.append(trial)
    for trial in [own for own in unfinished if not cells[own.cell].trials]:
        cells[trial.cell].trials.append(trial)
    return list(cells.values())


def finished_trials(folder: Path) -> list[Trial]:
    found = (trial for path in TRIALS.files(folder) for trial in _trials_in(path))
    return list({trial.id: trial for trial in found}.values())


def _trials_in(path: Path) -> list[Trial]:
    """Nothing from a file that a power cut left short, so a sweep runs its trials again."""
    try:
        return load_trials(path)
    except UNREADABLE:
        return []


def _read_history(path: Path) -> Columns:
    """A sample of the whole lines, with its share of the rare ones that hold every metric."""
    if not path.is_file():
        return {}
    kept: list[bytes] = []
    with path.open("rb") as file:
        header, size = file.readline(), path.stat().st_size
        while header.count(b'"') % 2 and (more := file.readline()):  # a name with a line break
            header += more
        while lines := file.readlines(1 << 20):
            if not lines[-1].endswith(b"\n"):
                kept += _sample(lines[:-1], _KEPT_LINES)
                break
            kept += _sample(lines, _KEPT_LINES * min(size, 1 << 20) // max(size, 1) + 1)
    if not kept:
        return {}
    try:
        rows = np.loadtxt(kept, delimiter=",", ndmin=2)
        history = dict(zip(next(csv.reader([header.decode()])), rows.T, strict=True))
        order = np.unique(history["step"], return_index=True)[1]
    except (ValueError, KeyError):
        raise InputError(f"{path} is not as dolmpi wrote it") from None
    return {name: values[order] for name, values in history.items()}


def _sample(lines: list[bytes], count: int) -> list[bytes]:
    groups = lines, [line for line in lines if b"nan" not in line]
    return [line for own in groups for line in own[:: len(own) // count + 1] + own[-1:]]


def _last_measured(values: np.ndarray) -> float:
    measured = values[~np.isnan(values)]
    return float(measured[-1]) if len(measured) else np.nan


def _seconds(steps: np.ndarray, timeline: list[list[float]]) -> np.ndarray:
    """The history can be a moment ahead of the timeline; there the mean pace goes on."""
    known, seconds = np.array(timeline, float).T
    ahead = np.maximum(steps - known[-1], 0) * seconds[-1] / max(known[-1], 1)
    return np.interp(steps, known, seconds) + ahead
