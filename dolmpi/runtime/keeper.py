"""Keeping a run safe: when to save, and which checkpoint to go on from."""

import json
import time
import zlib
from pathlib import Path
from typing import Any

from dolmpi.errors import InputError
from dolmpi.runtime import checkpoint
from dolmpi.runtime.folder import MOST_SHARE, RunFolder
from dolmpi.runtime.result import Status
from dolmpi.runtime.run import Run
from dolmpi.spec import identity
from dolmpi.store.manifest import read_json
from dolmpi.store.names import IDENTITY, checkpoint_at, checkpoints
from dolmpi.wording import warn

_EVERY_SECONDS = 60.0


class Keeper:
    """Every rank has one, and its methods are collective. Only rank 0 has the folder."""

    def __init__(self, run: Run, folder: RunFolder | None) -> None:
        self._run, self._folder = run, folder
        self._identity = identity.identify(run.spec, run.block)
        self._saved_at, self._cost = time.monotonic(), 0.0
        self.seconds = 0.0  # of the loop, before this job
        self.has_ended = False  # whether a resumed run's last checkpoint is its end

    def begin(self) -> None:
        if self._folder:
            self._folder.begin(self._run, self._identity)

    def resume(self) -> Status | None:
        """Restore the last good checkpoint, if there is one. A status if no step is left."""
        run, folder, settings = self._run, self._folder, self._run.spec.settings
        path, facts = None, None
        damaged: list[Path] = []
        if folder:
            saved = read_json(folder.path / IDENTITY)
            identity.refuse_change(saved, self._identity, run.spec, folder.path)
            self._identity = saved
            path, facts, damaged = self._last_good(folder)
        facts, status = run.world.broadcast(facts), None
        if facts:
            if facts["step"] > settings.steps:
                raise InputError(
                    f"steps is {settings.steps:,}, but the run has already taken {facts['step']:,}"
                )
            checkpoint.load(run, path, facts)
            self.seconds = facts["seconds"]
            is_converged = facts["status"] == Status.CONVERGED and facts["tol"] == settings.tol
            is_last = run.step == settings.steps
            self.has_ended = is_converged or (is_last and facts["status"] is not None)
            status = Status.CONVERGED if is_converged else Status.FINISHED if is_last else None
            run.locate()
            if not self.has_ended:
                run.monitor.reopen(run.step)
            if status and not self.has_ended:
                run.close()
        if folder:
            for each in damaged:
                warn(f"{each} is damaged, so the run goes on from step {run.step:,}")
            if not facts and not damaged:
                warn(f"{folder.path} has no checkpoint, so the run starts from step 0")
            folder.reopen(run, self.has_ended, damaged)
        return status

    def is_due(self) -> bool:
        """On rank 0, and not collective."""
        every = self._run.spec.checkpoint.every_seconds
        every = max(_EVERY_SECONDS, self._cost / MOST_SHARE) if every is None else every
        return time.monotonic() - self._saved_at >= every

    def save(self, seconds: float, status: Status | None = None) -> None:
        """`status` is that of a run that has reached its end."""
        run, folder, began = self._run, self._folder, time.monotonic()
        if folder:
            facts = {"status": status, "tol": run.spec.settings.tol, "seconds": seconds}
            with folder.attempting("the checkpoint"):
                path = checkpoint_at(folder.path, run.step)
                checkpoint.save(run, path, facts | {"run": self._checksum()})
                for old in checkpoints(folder.path)[2:]:
                    old.unlink()
        else:
            checkpoint.save(run, None, {})
        self._saved_at = time.monotonic()
        self._cost = self._saved_at - began

    def _last_good(self, folder: RunFolder) -> tuple[Path | None, Any, list[Path]]:
        damaged: list[Path] = []
        for path in checkpoints(folder.path):
            try:
                facts = checkpoint.inspect(path)
            except OSError as error:
                raise InputError(f"cannot read {path}: {error.strerror}") from None
            if facts and facts["run"] != self._checksum():
                raise InputError(f"{path} is a checkpoint of another run")
            if facts:
                return path, facts, damaged
            damaged.append(path)
        return None, None, damaged

    def _checksum(self) -> int:
        return zlib.crc32(json.dumps(self._identity).encode())
