"""Writing a sweep's folder. docs/sweeps.md describes the format."""

import hashlib
from collections.abc import Sequence
from typing import Any

from dolmpi.store import reading
from dolmpi.store.descriptions import read_cells
from dolmpi.store.files import replacing
from dolmpi.store.folder import Contents, Folder
from dolmpi.store.manifest import sweep_manifest
from dolmpi.store.names import (
    CELLS,
    HISTORIES,
    SWEEP_FILES,
    SWEEP_MANIFEST,
    TRIAL_CHECKPOINTS,
    TRIALS,
    UNFINISHED,
)
from dolmpi.store.trials import Trial, TrialId, save_trials


class SweepFolder(Folder):
    KIND, MANIFEST, SERIES = "sweep", SWEEP_MANIFEST, (TRIALS, TRIAL_CHECKPOINTS)

    @property
    def goes_on(self) -> bool:
        """Whether it holds a sweep that this job continues."""
        has_begun = self.manifest.get("status") != "starting" and (self.path / CELLS).exists()
        return has_begun and not self.overwrite

    def earlier_cells(self) -> dict[str, Any]:
        """Make the folder if need be. Gives the cells of the sweep that goes on in it."""
        self.claim(create=True)
        return read_cells(self.path) if self.goes_on and sweep_manifest(self.path) else {}

    def begin(self, contents: Contents, trials: int, **facts: Any) -> list[Trial]:
        """Gives the trials that earlier jobs finished. The sweep may have grown since then."""
        with self.refusing():
            if not self.goes_on:
                self.clear(dict.fromkeys([*SWEEP_FILES, *contents]))
            self.write(contents)
            trials = max(trials, self.manifest.get("trials", 0))
            self.write_manifest(status="running", trials=trials, **facts)
            (self.path / HISTORIES).unlink(missing_ok=True)
        self._parts = max((int(path.stem) for path in TRIALS.files(self.path)), default=0)
        self._checkpoints = {path.name for path in TRIAL_CHECKPOINTS.files(self.path)}
        self.unfinished: dict[TrialId, Trial] = {}
        return reading.finished_trials(self.path)

    def checkpoint(self, trial: TrialId) -> bytes | None:
        if self._checkpoints and (name := _file_name(trial)) in self._checkpoints:
            return (self.path / TRIAL_CHECKPOINTS.folder / name).read_bytes()
        return None

    def keep(self, finished: Sequence[Trial], saved: Sequence[tuple[Trial, bytes]]) -> None:
        """Put on the disk trials that have ended, and others with their checkpoints."""
        parts, states = self.path / TRIALS.folder, self.path / TRIAL_CHECKPOINTS.folder
        with self.refusing():
            if finished:
                self._parts += 1
                parts.mkdir(exist_ok=True)
                with replacing(parts / f"{self._parts:06}.npz") as file:
                    save_trials(file, finished)
            for trial, state in saved:
                states.mkdir(exist_ok=True)
                with replacing(states / (name := _file_name(trial.id))) as file:
                    file.write(state)
                self._checkpoints.add(name)
                self.unfinished[trial.id] = trial
            for trial in finished if self._checkpoints else ():
                self.unfinished.pop(trial.id, None)
                self._checkpoints.discard(name := _file_name(trial.id))
                (states / name).unlink(missing_ok=True)
            if saved:
                with replacing(self.path / UNFINISHED, durable=False) as file:
                    save_trials(file, list(self.unfinished.values()))

    def mark(self, status: str, **times: Any) -> None:
        if status == "finished":
            (self.path / UNFINISHED).unlink(missing_ok=True)
            self.remove(TRIAL_CHECKPOINTS)
        self.write_manifest(status=status, **times)


def _file_name(trial: TrialId) -> str:
    return f"{hashlib.sha256(trial[0].encode()).hexdigest()[:16]}-{trial[1]}.npz"
