"""Writing a sweep's folder, on rank 0. docs/sweeps.md describes the format."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import tomli_w

from dolmpi.errors import InputError
from dolmpi.report import reading
from dolmpi.report.page import write_page
from dolmpi.report.trials import Trial, save_trials
from dolmpi.store.files import Claim, replacing, write_text
from dolmpi.store.manifest import FORMAT_VERSION, sweep_manifest
from dolmpi.store.names import (
    CELLS,
    CHECKPOINTS,
    HISTORIES,
    REPORT,
    RESULTS,
    SPEC,
    SWEEP_MANIFEST,
    TRIALS,
    UNFINISHED,
)
from dolmpi.sweeps import tables
from dolmpi.sweeps.cells import Cell, title
from dolmpi.sweeps.crew import Job, Shift
from dolmpi.sweeps.rehearsal import Rehearsal, change

_MOST_NETWORKS = 6


class SweepFolder:
    """Nothing is written or replaced until every cell has been tried."""

    def __init__(self, path: Path, overwrite: bool, cleanup: ExitStack) -> None:
        """`cleanup` releases the lock."""
        self.path, self._overwrite = path, overwrite
        self.manifest: dict[str, Any] = {}
        self._claim = Claim(path, "sweep", SWEEP_MANIFEST, cleanup)
        self._unfinished: dict[Job, Trial] = {}
        with self._writing():
            self._claim.take(create=False)

    def begin(
        self, cells: Sequence[Cell], rehearsals: Sequence[Rehearsal], trials: int
    ) -> list[Trial]:
        """Gives the trials that earlier jobs finished. The sweep may have grown since then."""
        path = self.path
        with self._writing():
            self._claim.take(create=True)
            if not self._overwrite and (path / CELLS).exists():
                self.manifest = sweep_manifest(path)
                self._refuse_changes(cells, rehearsals)
            else:
                self._clear()
            self.manifest |= {
                "format_version": FORMAT_VERSION,
                "trials": max(trials, self.manifest.get("trials", 0)),
                "needs_python": any(cell.needs_python for cell in cells),
                "notes": [*dict.fromkeys(note for own in rehearsals for note in own.notes)][:40],
                "networks": {},
            }
            self._write_manifest("running")
            listing = {
                cell.key: {"labels": cell.labels, "spec": cell.table}
                | {"facts": own.facts, "reading": own.reading}
                for cell, own in zip(cells, rehearsals, strict=True)
            }
            (path / TRIALS).mkdir(exist_ok=True)
            write_text(path / CELLS, json.dumps(listing))
            write_text(path / SPEC, _shared_spec(cells), durable=False)
            self._save_networks(cells)
            (path / HISTORIES).unlink(missing_ok=True)
        self._parts = max((int(p.stem) for p in (path / TRIALS).glob("[0-9]*.npz")), default=0)
        self._checkpoints = {own.name for own in (path / CHECKPOINTS).glob("*.npz")}
        return reading.finished_trials(path)

    def checkpoint(self, job: Job) -> bytes | None:
        is_saved = self._checkpoints and _file_name(job) in self._checkpoints
        return (self.path / CHECKPOINTS / _file_name(job)).read_bytes() if is_saved else None

    def keep(self, shifts: Sequence[Shift]) -> None:
        """Put the ranks' work on the disk."""
        finished = [trial for shift in shifts for trial in shift.finished]
        saved = [shift.saved for shift in shifts if shift.saved]
        with self._writing():
            if finished:
                self._parts += 1
                with replacing(self.path / TRIALS / f"{self._parts:06}.npz") as file:
                    save_trials(file, finished)
            for trial, state in saved:
                (self.path / CHECKPOINTS).mkdir(exist_ok=True)
                with replacing(self.path / CHECKPOINTS / _file_name(trial[:2])) as file:
                    file.write(state)
                self._checkpoints.add(_file_name(trial[:2]))
                self._unfinished[trial[:2]] = trial
            for trial in finished if self._checkpoints else ():
                self._unfinished.pop(trial[:2], None)
                self._checkpoints.discard(name := _file_name(trial[:2]))
                (self.path / CHECKPOINTS / name).unlink(missing_ok=True)
            if saved:
                with replacing(self.path / UNFINISHED, durable=False) as file:
                    save_trials(file, list(self._unfinished.values()))

    def publish(self, status: str, labels: dict[str, Any], finished: list[Trial]) -> None:
        """Bring the tables and the page up to date. The histories wait for the job's end."""
        cells = reading.grouped(labels, finished)
        with self._writing():
            tables.write_results(self.path / RESULTS, cells)
            if status != "running" and any(cell.trials for cell in cells):
                tables.write_histories(self.path / HISTORIES, cells)
            if status == "finished":
                (self.path / UNFINISHED).unlink(missing_ok=True)
                shutil.rmtree(self.path / CHECKPOINTS, ignore_errors=True)
            self._write_manifest(status)
        cells = reading.grouped(labels, finished, self._unfinished.values())
        write_page(reading.Study(self.path, self.manifest, cells, self.manifest["networks"], True))

    def _clear(self) -> None:
        for name in (CELLS, RESULTS, UNFINISHED, REPORT):
            (self.path / name).unlink(missing_ok=True)
        for name in (TRIALS, CHECKPOINTS):
            if (self.path / name).exists():
                shutil.rmtree(self.path / name)

    def _refuse_changes(self, cells: Sequence[Cell], rehearsals: Sequence[Rehearsal]) -> None:
        now = {cell.key: (own, cell) for cell, own in zip(cells, rehearsals, strict=True)}
        for key, saved in reading.read_listing(self.path).items():
            cell = f"the cell {title(saved['labels']) or 'of the plain spec'}"
            if key not in now:
                reason = f"the grid no longer has {cell}"
            elif difference := change(saved, *now[key]):
                reason = f"in {cell}, {difference}"
            else:
                continue
            raise InputError(
                f"cannot go on with the sweep in {self.path}: {reason}; choose another folder, "
                "or start afresh with --overwrite (in Python, overwrite=True)"
            )

    def _save_networks(self, cells: Sequence[Cell]) -> None:
        networks = {}
        for cell in cells:
            network, labels = cell.spec.network, cell.labels
            caption = labels.get("network") or labels.get("network.graph")
            graph = str(network).partition(", ")[2]
            networks[str(caption or graph), str(network)] = network
        for number, (key, network) in enumerate(list(networks.items())[:_MOST_NETWORKS], 1):
            network.save(self.path / f"network-{number}.npz")
            self.manifest["networks"][f"network-{number}.npz"] = key[0]

    def _write_manifest(self, status: str) -> None:
        self.manifest["status"] = status
        write_text(self.path / SWEEP_MANIFEST, json.dumps(self.manifest))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            reason = error.strerror or error
            raise InputError(f"cannot write the sweep's folder {self.path}: {reason}") from None


def _file_name(job: Job) -> str:
    return f"{hashlib.sha256(job[0].encode()).hexdigest()[:16]}-{job[1]}.npz"


def _shared_spec(cells: Sequence[Cell]) -> str:
    def common(own: list[dict[str, Any]]) -> dict[str, Any]:
        shared = {}
        for key, first in own[0].items():
            values = [table.get(key) for table in own]
            if all(isinstance(value, dict) for value in values):
                first = common(values) or None  # type: ignore[arg-type]
            elif any(value != first for value in values):
                continue
            if first is not None:
                shared[key] = first
        return shared

    heading = f"# What all cells share. Each cell's whole spec is in {CELLS}.\n"
    return heading + tomli_w.dumps(common([cell.table for cell in cells]))
