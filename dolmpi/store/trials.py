"""One run's outcome and history, and the files in which a sweep keeps many of them."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

Columns = dict[str, np.ndarray]
TrialId = tuple[str, int]  # its cell's key, and its number


class Trial(NamedTuple):
    cell: str  # the key of its cell
    trial: int
    status: str
    settings: dict[str, float]  # its seed and step sizes
    metrics: dict[str, float]  # the last values
    history: Columns  # step, the metrics, the costs and seconds

    @property
    def id(self) -> TrialId:
        return self.cell, self.trial

    def last(self, column: str) -> float:
        return float(self.history[column][-1])


def save_trials(file: BinaryIO, trials: Sequence[Trial]) -> None:
    facts = [(*trial[:-1], list(trial.history), len(trial.history["step"])) for trial in trials]
    columns = [column for trial in trials for column in trial.history.values()]
    text = np.frombuffer(json.dumps(facts).encode(), np.uint8)
    np.savez(file, facts=text, values=np.concatenate([np.zeros(0), *columns]))


def load_trials(path: Path) -> list[Trial]:
    with np.load(path) as saved:
        facts, values = json.loads(saved["facts"].tobytes()), saved["values"]
    trials = []
    for *head, names, rows in facts:
        own, values = values[: len(names) * rows], values[len(names) * rows :]
        history = dict(zip(names, own.reshape(-1, rows), strict=True))
        trials.append(Trial._make([*head, history]))
    return trials
