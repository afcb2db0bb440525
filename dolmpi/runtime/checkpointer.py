"""When to save a run, and which checkpoint to go on from."""

import json
import time
import zlib
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from dolmpi.errors import InputError
from dolmpi.log import log
from dolmpi.runtime.folder import MOST_SHARE, RunFolder
from dolmpi.runtime.run import Run
from dolmpi.spec import identity
from dolmpi.store import checkpoint
from dolmpi.store.files import replacing
from dolmpi.store.manifest import read_json
from dolmpi.store.names import CHECKPOINTS, IDENTITY, checkpoint_at, checkpoints

EVERY_SECONDS = 60.0


class Checkpointer:
    """Every rank has one, and its methods are collective. Only rank 0 has the folder."""

    def __init__(self, run: Run, folder: RunFolder | None) -> None:
        self._run, self._folder = run, folder
        self._identity = identity.identify(run.spec, run.block)
        self._saved_at, self._cost = time.monotonic(), 0.0
        self.has_ended = False  # whether a resumed run's last checkpoint is its end

    def begin(self) -> None:
        if self._folder:
            self._folder.begin(self._run, self._identity)

    def resume(self) -> bool:
        """Restore the last good checkpoint. Gives whether there was one."""
        run, folder = self._run, self._folder
        path, header = None, None
        damaged: list[Path] = []
        if folder:
            saved = read_json(folder.path / IDENTITY)
            identity.refuse_change(saved, self._identity, run.spec, folder.path)
            self._identity = saved
            path, header, damaged = self._last_good(folder)
        if header := run.world.broadcast(header):
            with ExitStack() as files:
                file = files.enter_context(path.open("rb")) if path else None
                state = checkpoint.load(file, header, run.world, run.block.site.agents)
            run.restore(state)
            self.has_ended = run.ended_at(state)
        if folder:
            for each in damaged:
                log.warning(f"{each} is damaged, so the run goes on from step {run.steps:,}")
            if not header and not damaged:
                log.warning(f"{folder.path} has no checkpoint, so the run starts from step 0")
            folder.reopen(run, self.has_ended, damaged)
        return bool(header)

    def is_due(self) -> bool:
        """On rank 0, and not collective."""
        every = self._run.spec.checkpoint.every_seconds
        every = max(EVERY_SECONDS, self._cost / MOST_SHARE) if every is None else every
        return time.monotonic() - self._saved_at >= every

    def save(self) -> None:
        run, folder, began = self._run, self._folder, time.monotonic()
        state = run.live_state()
        forms = {f"the state {name}": str(own) for name, own in checkpoint.layout(state).items()}
        identity.refuse_disagreement(run.world, forms)
        state.common["run"] = self._checksum()
        save = partial(checkpoint.save, state, run.world, run.block.site.agents)
        if folder:
            with folder.attempting("the checkpoint"):
                save(partial(self._new_file, folder.path))
                for old in checkpoints(folder.path)[2:]:
                    old.unlink()
        else:
            save(None)
        self._saved_at = time.monotonic()
        self._cost = self._saved_at - began

    def _new_file(self, folder: Path) -> AbstractContextManager[BinaryIO]:
        (folder / CHECKPOINTS).mkdir(exist_ok=True)
        return replacing(checkpoint_at(folder, self._run.steps))

    def _last_good(self, folder: RunFolder) -> tuple[Path | None, Any, list[Path]]:
        damaged: list[Path] = []
        for path in checkpoints(folder.path):
            try:
                with path.open("rb") as file:
                    header = checkpoint.inspect(file)
            except OSError as error:
                raise InputError(f"cannot read {path}: {error.strerror}") from None
            if header and header.get("run") != self._checksum():
                raise InputError(f"{path} is a checkpoint of another run")
            if header:
                return path, header, damaged
            damaged.append(path)
        return None, None, damaged

    def _checksum(self) -> int:
        return zlib.crc32(json.dumps(self._identity).encode())
