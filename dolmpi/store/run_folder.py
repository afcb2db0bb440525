"""Writing a run folder. docs/run-folder.md describes the format."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from dolmpi.errors import InputError
from dolmpi.log import log
from dolmpi.store import checkpoint
from dolmpi.store.csvs import csv_line, csv_rows
from dolmpi.store.files import replacing
from dolmpi.store.folder import Folder
from dolmpi.store.names import (
    DAMAGED,
    HISTORY,
    PARTIAL,
    RUN_CHECKPOINTS,
    RUN_MANIFEST,
    checkpoint_at,
    checkpoints,
)
from dolmpi.store.trials import Columns

_KEPT_CHECKPOINTS = 2


class RunFolder(Folder):
    KIND, MANIFEST, SERIES = "run", RUN_MANIFEST, (RUN_CHECKPOINTS,)

    def __init__(self, path: Path, overwrite: bool, cleanup: ExitStack) -> None:
        super().__init__(path, overwrite, cleanup)
        self.failures: dict[str, str] = {}  # why, by what is not saved
        self.damaged: list[Path] = []  # checkpoints newer than the last good one

    def claim(self, create: bool) -> None:
        super().claim(create)
        if self.manifest and not self.overwrite and self.manifest.get("status") != "starting":
            raise InputError(
                f"{self.path} already holds a run; choose another folder, continue it with dolmpi "
                "resume, or replace it with --overwrite (in Python, overwrite=True)"
            )

    def mark_running(self, **facts: Any) -> None:
        """The manifest forgets how the run last ended."""
        kept = ("first_format", "files", "python_objects", "first_file", "recoveries")
        self.manifest = {key: self.manifest[key] for key in kept if key in self.manifest}
        self.write_manifest(status="running", **facts)

    def replace_history(self, columns: Columns, durable: bool) -> None:
        with replacing(self.path / HISTORY, durable) as file:
            file.write(csv_line(columns))
            file.writelines(csv_rows(columns))

    def append_history(self, columns: Columns, durable: bool) -> None:
        path = self.path / HISTORY
        size = path.stat().st_size
        try:
            with path.open("ab") as file:
                file.writelines(csv_rows(columns) if columns else ())
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
        except OSError:
            os.truncate(path, size)  # no half row stays
            raise

    @contextmanager
    def new_checkpoint(self, step: int) -> Iterator[BinaryIO]:
        path = checkpoint_at(self.path, step)
        path.parent.mkdir(exist_ok=True)
        with replacing(path) as file:
            yield file
        for old in checkpoints(self.path)[_KEPT_CHECKPOINTS:]:
            old.unlink()

    def last_checkpoint(self, checksum: int) -> tuple[Path | None, checkpoint.Header | None]:
        """The newest that is whole. It must be of the run whose identity has this checksum."""
        for path in checkpoints(self.path):
            try:
                with path.open("rb") as file:
                    header = checkpoint.inspect(file)
            except OSError as error:
                raise InputError(f"cannot read {path}: {error.strerror}") from None
            if header and header.get("run") != checksum:
                raise InputError(f"{path} is a checkpoint of another run")
            if header:
                return path, header
            self.damaged.append(path)
        return None, None

    def set_aside_broken_checkpoints(self) -> None:
        for path in self.damaged:
            path.replace(path.with_suffix(DAMAGED))
        self.damaged = []
        for path in RUN_CHECKPOINTS.files(self.path, leftovers=True):
            if path.suffix == PARTIAL:
                path.unlink()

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
