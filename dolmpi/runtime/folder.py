"""Writing a run folder. docs/run-folder.md describes the format."""

import json
import math
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from dolmpi.errors import InputError
from dolmpi.log import log
from dolmpi.report.page import write_report
from dolmpi.runtime.result import Result, Status
from dolmpi.runtime.run import Run
from dolmpi.spec.stored import needed_objects, storable
from dolmpi.store.csvs import csv_line, csv_rows
from dolmpi.store.files import PARTIAL, Claim, replacing, write_text
from dolmpi.store.manifest import FORMAT_VERSION, run_manifest, status_of
from dolmpi.store.names import (
    BLOCK_FILES,
    CHECKPOINTS,
    HISTORY,
    IDENTITY,
    MODEL,
    NETWORK,
    REPORT,
    RUN_MANIFEST,
    SOLUTION,
    SPEC,
)
from dolmpi.supervision.notifications import notify

MOST_SHARE = 0.02  # of a run's time, for each kind of writing that sets its own pace
_WRITE_SECONDS = 1.0


class RunFolder:
    """Used on rank 0. Nothing is written or replaced until the run is ready to start."""

    def __init__(self, path: Path, overwrite: bool, cleanup: ExitStack) -> None:
        """`cleanup` releases the lock."""
        self.path, self._overwrite = path, overwrite
        self._hold = Claim(path, "run", RUN_MANIFEST, cleanup)
        self.failures: dict[str, str] = {}  # why, by what is not saved
        self.changed_spec: dict[str, Any] | None = None  # what a resume makes of spec.toml
        self._manifest: dict[str, Any] = {}
        self._is_complete = False
        self._parts_written, self._revision, self._next_write = 0, 0, -math.inf
        with self._refusing():
            self._claim(create=False)

    def begin(self, run: Run, identity: dict[str, Any]) -> None:
        self._run = run
        self._manifest = {"format_version": FORMAT_VERSION, "status": "starting"}
        with self._refusing():
            self._claim(create=True)
            self._write_manifest()
            notify("folder", str(self.path))
            if (self.path / CHECKPOINTS).exists():
                shutil.rmtree(self.path / CHECKPOINTS)
            for name in (HISTORY, SOLUTION, MODEL, REPORT, *BLOCK_FILES):
                (self.path / name).unlink(missing_ok=True)
            with replacing(self.path / NETWORK) as file:
                run.spec.network.save(file)  # type: ignore[arg-type]
            table = storable(run.spec.to_table(NETWORK), self.path)
            write_text(self.path / SPEC, tomli_w.dumps(table))
            write_text(self.path / IDENTITY, json.dumps(identity))
            if model := run.block.model():
                write_text(self.path / MODEL, json.dumps(model))
            self._mark_running(needed_objects(run.spec, table))

    def reopen(self, run: Run, has_ended: bool, damaged: list[Path]) -> None:
        """Go on from the run's present step. What was written after that step is dropped."""
        self._run, before = run, run_manifest(self.path)
        is_whole = all((self.path / name).exists() for name in (HISTORY, SOLUTION))
        ending = before["status"] == run.status, before.get("steps") == run.steps
        self._is_complete = has_ended and is_whole and all(ending)
        if self._is_complete:
            return
        with self._refusing():
            if self.changed_spec:
                write_text(self.path / SPEC, tomli_w.dumps(storable(self.changed_spec, self.path)))
            if not run.timeline:  # which a checkpoint of format 1 lacks
                earlier = [entry for entry in before["timeline"] if entry[0] < run.steps]
                run.timeline = [*earlier, [run.steps, run.seconds]]
            self._mark_running(before["python_objects"])
            notify("folder", str(self.path))
            self._write_history()
            for path in damaged:
                path.replace(path.with_suffix(".damaged"))
            for path in (self.path / CHECKPOINTS).glob(f"*{PARTIAL}"):
                path.unlink()

    def update(self) -> None:
        """Append new history, at most once a second, so that a run can be watched."""
        if (began := time.monotonic()) >= self._next_write:
            with self.attempting("the results"):
                self._write_history()
                self._write_manifest()
            self._next_write = began + max(_WRITE_SECONDS, (time.monotonic() - began) / MOST_SHARE)

    def finish(self, result: Result, waited: list[float]) -> None:
        with self.attempting("the model"):
            self._write_block_files(result.status)
        if self._is_complete:
            return
        arrays: dict[str, Any] = {"x": result.x, "y": result.y}
        if result.x_average is not None:
            arrays |= {"x_average": result.x_average, "y_average": result.y_average}
        self._manifest |= outcome(result) | {
            "seconds": self._run.seconds,
            "seconds_waiting": waited,
        }
        with self.attempting("the results"):
            with replacing(self.path / SOLUTION) as file:
                np.savez(file, **arrays)
            self._write_history(durable=True)
            self._write_manifest()

    def write_report(self) -> None:
        """The run is saved by now, so no trouble with its report may cost the result."""
        if self.failures or (self._is_complete and (self.path / REPORT).exists()):
            return
        try:
            write_report(self.path)
        except Exception as error:
            log.warning(f"the run is saved, but its report is not: {error}")

    @contextmanager
    def attempting(self, what: str) -> Iterator[None]:
        """A write that fails leaves the run going, as there may be room by the next one."""
        try:
            yield
        except OSError as error:
            message = f"cannot write {what} in {self.path}: {error.strerror or error}"
            if self.failures.get(what) != message:
                log.warning(f"{message}; earlier checkpoints are kept")
            self.failures[what] = message
        else:
            self.failures.pop(what, None)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"cannot write the run folder {self.path}: {error.strerror}") from None

    def _claim(self, create: bool) -> None:
        """Lock the folder, and refuse one that holds something else."""
        path = self.path
        self._hold.take(create)
        if (path / RUN_MANIFEST).exists() and not self._overwrite and status_of(path) != "starting":
            raise InputError(
                f"{path} already holds a run; choose another folder, continue it with dolmpi "
                "resume, or replace it with --overwrite (in Python, overwrite=True)"
            )

    def _mark_running(self, python_objects: list[str]) -> None:
        self._manifest = {
            "format_version": FORMAT_VERSION,
            "status": "running",
            "ranks": self._run.world.size,
            "notes": list(self._run.block.notes),
            "python_objects": python_objects,
            "timeline": self._run.timeline,
        }
        self._write_manifest()

    def _write_block_files(self, status: Status) -> None:
        """A complete folder gains only those that it lacks."""
        files = {} if status is Status.DIVERGED else self._run.block.files()
        for name, contents in files.items():
            if not (self._is_complete and (self.path / name).exists()):
                with replacing(self.path / name) as file:
                    file.write(contents)
        for name in set(BLOCK_FILES) - set(files):
            (self.path / name).unlink(missing_ok=True)

    def _write_history(self, durable: bool = False) -> None:
        history, path = self._run.monitor.history, self.path / HISTORY
        if not history.parts:
            return
        if not self._parts_written or self._revision != history.revision:
            with replacing(path, durable) as file:
                file.write(csv_line(columns := history.columns()))
                file.writelines(csv_rows(columns))
        else:
            size = path.stat().st_size
            try:
                with path.open("ab") as file:
                    if len(history.parts) > self._parts_written:
                        file.writelines(csv_rows(history.columns(self._parts_written)))
                    if durable:
                        file.flush()
                        os.fsync(file.fileno())
            except OSError:
                os.truncate(path, size)  # no half row stays
                raise
        self._parts_written, self._revision = len(history.parts), history.revision

    def _write_manifest(self) -> None:
        write_text(self.path / RUN_MANIFEST, json.dumps(self._manifest))


def outcome(result: Result) -> dict[str, Any]:
    """As strict JSON can hold it: a metric that is not finite is null."""
    metrics = {name: v if math.isfinite(v) else None for name, v in result.metrics.items()}
    return {
        "status": str(result.status),
        **({"reason": result.reason} if result.reason else {}),
        "steps": result.steps,
        "seconds_per_step": result.seconds_per_step,
        "metrics": metrics,
    }
