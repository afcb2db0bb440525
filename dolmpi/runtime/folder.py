"""Writing a run folder. docs/run-folder.md describes the format."""

import csv
import json
import math
import time
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from dolmpi.errors import InputError
from dolmpi.runtime.result import Result
from dolmpi.runtime.run import Run

FORMAT_VERSION = 1
MANIFEST, SPEC, NETWORK = "run.json", "spec.toml", "network.npz"
HISTORY, SOLUTION, MODEL = "history.csv", "solution.npz", "model.json"

_WRITE_SECONDS = 1.0
_INLINE_ENTRIES = 1000  # a larger array in a spec gets a file of its own


class RunFolder:
    """Used on rank 0. Nothing is written or replaced until the run is ready to start."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path = path
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file, so it cannot be the run folder")
        if path.exists() and any(path.iterdir()):
            if not (path / MANIFEST).is_file():
                raise InputError(f"{path} holds files that are not a run's; choose another folder")
            if not overwrite:
                raise InputError(
                    f"{path} already holds a run; choose another folder, or replace it with "
                    "--overwrite (in Python, overwrite=True)"
                )
        self._manifest: dict[str, Any] = {}
        self._parts_written, self._written_at = 0, -math.inf

    def begin(self, run: Run) -> None:
        self._manifest = {
            "format_version": FORMAT_VERSION,
            "status": "running",
            "ranks": run.world.size,
            "notes": list(run.block.notes),
            "timeline": [],
        }
        self._run = run
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._write_manifest()
            for name in (HISTORY, SOLUTION, MODEL):
                (self.path / name).unlink(missing_ok=True)
            run.spec.network.save(self.path / NETWORK)
            table = self._storable(run.spec.to_table(NETWORK), "")
            (self.path / SPEC).write_text(tomli_w.dumps(table), encoding="utf-8")
            if model := run.block.model():
                (self.path / MODEL).write_text(json.dumps(model), encoding="utf-8")
        except OSError as error:
            raise InputError(f"cannot write the run folder {self.path}: {error.strerror}") from None

    def update(self, run: Run, seconds: float) -> None:
        """Append new history, at most once a second, so that a run can be watched."""
        timeline = self._manifest["timeline"]
        if not timeline or seconds >= 1.02 * timeline[-1][1]:
            timeline.append([run.step, seconds])
        if time.monotonic() - self._written_at >= _WRITE_SECONDS:
            self._append_history()
            self._write_manifest()

    def finish(self, result: Result, seconds: float, waited: list[float]) -> None:
        self._append_history()
        arrays: dict[str, Any] = {"x": result.x, "y": result.y}
        if result.x_average is not None:
            arrays |= {"x_average": result.x_average, "y_average": result.y_average}
        np.savez(self.path / SOLUTION, **arrays)
        self._manifest["timeline"].append([self._run.step, seconds])
        self._manifest |= outcome(result) | {"seconds": seconds, "seconds_waiting": waited}
        self._write_manifest()

    def _append_history(self) -> None:
        history, self._written_at = self._run.monitor.history, time.monotonic()
        if len(history.parts) == self._parts_written:
            return
        columns = history.columns(self._parts_written)
        with (self.path / HISTORY).open("a", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator="\n")
            if not self._parts_written:
                writer.writerow(map(csv_text, columns))
            writer.writerows(zip(*(column.tolist() for column in columns.values()), strict=True))
        self._parts_written = len(history.parts)

    def _write_manifest(self) -> None:
        partial = self.path / f"{MANIFEST}.partial"
        partial.write_text(json.dumps(self._manifest), encoding="utf-8")
        partial.replace(self.path / MANIFEST)

    def _storable(self, value: Any, key: str) -> Any:
        """The value as TOML can hold it. What exists only in Python is named by its type."""
        if isinstance(value, dict):
            return {name: self._storable(item, f"{key}{name}.") for name, item in value.items()}
        if isinstance(value, np.ndarray) and value.size > _INLINE_ENTRIES and value.ndim > 1:
            np.save(self.path / f"{key}npy", value)
            return f"{key}npy"
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        if isinstance(value, list):
            return [self._storable(item, f"{key}{at}.") for at, item in enumerate(value)]
        return value if isinstance(value, str | int | float) else f"<{type(value).__name__}>"


def outcome(result: Result) -> dict[str, Any]:
    """As strict JSON can hold it: a metric that is not finite is null."""
    metrics = {name: v if math.isfinite(v) else None for name, v in result.metrics.items()}
    return {
        "status": str(result.status),
        "steps": result.steps,
        "seconds_per_step": result.seconds_per_step,
        "metrics": metrics,
    }


def csv_text(text: str) -> str:
    """The user's text, marked so that no spreadsheet takes it for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
