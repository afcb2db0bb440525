"""What of a run goes into its folder and when, and going on from there."""

import json
import math
import time
import zlib
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dolmpi.comm.world import World
from dolmpi.log import log
from dolmpi.report.page import write_report
from dolmpi.runtime.result import Result, Status
from dolmpi.runtime.run import Run
from dolmpi.spec import identity
from dolmpi.spec.file import Table
from dolmpi.spec.spec import Spec
from dolmpi.spec.stored import Stored
from dolmpi.store import checkpoint
from dolmpi.store.checkpoint import State
from dolmpi.store.descriptions import read_identity
from dolmpi.store.folder import Contents
from dolmpi.store.names import (
    BLOCK_FILES,
    HISTORY,
    IDENTITY,
    MODEL,
    NETWORK,
    REPORT,
    RUN_FILES,
    SOLUTION,
    checkpoints,
    saved_step,
)
from dolmpi.store.run_folder import RunFolder
from dolmpi.supervision.notifications import notify
from dolmpi.wording import agents_named

CHECKPOINT_SECONDS = 60.0
_WRITE_SECONDS = 1.0
_MOST_SHARE = 0.02  # of a run's time, for each kind of writing that sets its own pace


class Description(NamedTuple):
    """What a run's folder says of it. Any rank that has this can write that folder."""

    spec: Spec
    identity: dict[str, Any]
    model: str  # JSON, or nothing
    facts: dict[str, Any]  # for the manifest

    @classmethod
    def of(cls, run: Run) -> "Description":
        """Collective. Only rank 0's is whole."""
        spec, found, text = run.spec, identity.identify(run.spec, run.block), ""
        if run.world.rank == 0 and (model := run.block.model()):
            text = json.dumps(model, default=lambda own: own.to_json())
        notes = list(run.block.notes)
        if absent := spec.settings.without:
            notes.append(f"the data of {agents_named(absent)} is missing")
        facts = {"notes": notes, "ranks": run.world.size, "timeline": [[0, 0.0]]}
        if spec.problem.by_agent:
            from dolmpi.problems.absence import first_file

            facts |= {"first_file": 1} if not absent and first_file(spec.problem) else {}
        return cls(spec, found, text, facts)

    def create(self, folder: RunFolder) -> None:
        stored = Stored(self.spec.to_table(NETWORK))
        contents: Contents = {
            NETWORK: self.spec.network.save,  # type: ignore[dict-item]
            **stored.files(),
            IDENTITY: json.dumps(self.identity),
            **({MODEL: self.model} if self.model else {}),
        }
        folder.claim(create=True)
        kept = {key: folder.manifest[key] for key in ["first_file"] if key in folder.manifest}
        with folder.refusing():
            folder.clear(dict.fromkeys([*RUN_FILES, *contents]))
            notify("folder", str(folder.path))
            folder.write(contents)
            facts = (kept if self.spec.settings.without else {}) | self.facts
            folder.mark_running(python_objects=stored.needed_objects(self.spec), **facts)

    def save(self, state: State, world: World, folder: RunFolder | None) -> None:
        """Collective: write a checkpoint."""
        state.common["run"], step = checksum(self.identity), state.common["step"]
        with folder.attempting("the checkpoint") if folder else nullcontext():
            opener = partial(folder.new_checkpoint, step) if folder else None
            checkpoint.save(state, world, len(self.spec.present), opener)
            if folder:
                notify("saved", step)


class Saver:
    """Every rank has one, and calls its public methods. Only rank 0 has the folder."""

    def __init__(self, run: Run, folder: RunFolder | None, description: Description) -> None:
        self._run, self._folder, self.description = run, folder, description
        self._saved_at, self._cost = time.monotonic(), 0.0
        self._parts_written, self._revision, self._next_write = 0, 0, -math.inf  # of the history
        self.has_ended = False  # whether a resumed run's last checkpoint is its end
        self._is_complete = False  # and its folder has all that the end writes

    @property
    def is_saved(self) -> bool:
        """On rank 0, whether the last writes have succeeded."""
        return self._folder is not None and not self._folder.failures

    def begin(self) -> None:
        if self._folder:
            self.description.create(self._folder)
            self._folder.manifest["timeline"] = self._run.timeline

    def resume(self, changed_spec: Table | None = None, held: State | None = None) -> bool:
        """Restore the last good checkpoint, or the `held` state if that is as recent. Says
        whether there was either."""
        run, folder, path, header, state = self._run, self._folder, None, None, held
        if folder:
            saved = read_identity(folder.path)
            identity.refuse_change(saved, self.description.identity, run.spec, folder.path)
            self.description = self.description._replace(identity=saved)
            held_step = held.common["step"] if held else -1
            if saved_step(folder.path) > held_step:
                path, header = folder.last_checkpoint(checksum(saved))
                header = header if header and header["step"] > held_step else None
        if header := run.world.broadcast(header):
            with path.open("rb") if path else nullcontext() as file:
                state = checkpoint.load(file, header, run.world, run.block.site.agents)
        if state:
            run.restore(state)
            self.has_ended = run.ended_at(state) and state is not held
        if folder:
            for each in folder.damaged:
                log.warning(f"{each} is damaged, so the run goes on from step {run.steps:,}")
            if not state and not folder.damaged:
                log.warning(f"{folder.path} has no checkpoint, so the run starts from step 0")
            if held:  # or frequent deaths would put the next checkpoint off for ever
                newest = next(iter(checkpoints(folder.path)), folder.path / IDENTITY)
                self._saved_at -= max(time.time() - newest.stat().st_mtime, 0)
            self._reopen(folder, changed_spec)
        return bool(state)

    def update(self) -> bool:
        """Append new history, at most once a second, so that a run can be watched.

        On rank 0, gives whether a checkpoint is due.
        """
        if self._folder and (began := time.monotonic()) >= self._next_write:
            with self._folder.attempting("the results"):
                self._write_history(self._folder)
                self._folder.write_manifest()
            self._next_write = began + max(_WRITE_SECONDS, (time.monotonic() - began) / _MOST_SHARE)
        every = self._run.spec.checkpoint.every_seconds
        every = max(CHECKPOINT_SECONDS, self._cost / _MOST_SHARE) if every is None else every
        return time.monotonic() - self._saved_at >= every

    def checkpoint(self) -> None:
        run, began = self._run, time.monotonic()
        state = run.live_state()
        forms = {f"the state {name}": str(own) for name, own in checkpoint.layout(state).items()}
        identity.refuse_disagreement(run.world, forms)
        self.description.save(state, run.world, self._folder)
        self._saved_at = time.monotonic()
        self._cost = self._saved_at - began

    def finish(self, result: Result, report: bool) -> str | None:
        """Gives why some of the run is not saved, if so."""
        run, folder = self._run, self._folder
        waited = run.communicator.state()["seconds_waiting"]
        if not folder:
            return run.world.broadcast(None)
        with folder.attempting("the model"):
            files = {} if result.status is Status.DIVERGED else run.block.files()
            folder.write({name: own for name, own in files.items() if self._is_wanted(name)})
            folder.discard(set(BLOCK_FILES) - set(files))
        if not self._is_complete:
            names = "x", "y", "x_average", "y_average"
            arrays = {name: own for name in names if (own := getattr(result, name)) is not None}
            if result.variables.keys() - arrays.keys():
                arrays |= {f"variables/{name}": own for name, own in result.variables.items()}
            with folder.attempting("the results"):
                folder.write({SOLUTION: partial(np.savez, **arrays)})
                self._write_history(folder, durable=True)
                if result.model:
                    from dolmpi.runtime.export import largest_coefficients

                    folder.manifest["coefficients"] = largest_coefficients(result.model)
                folder.write_manifest(
                    **outcome(result), seconds=run.seconds, seconds_waiting=waited
                )
        if report and not folder.failures and self._is_wanted(REPORT):
            try:
                write_report(folder.path)
            except Exception as error:  # the run is saved, and no trouble may cost its result
                log.warning(f"the run is saved, but its report is not: {error}")
        return run.world.broadcast(next(iter(folder.failures.values()), None))

    def _reopen(self, folder: RunFolder, changed_spec: Table | None) -> None:
        """What was written after the run's present step is dropped."""
        run, before = self._run, folder.manifest
        is_whole = all((folder.path / name).exists() for name in (HISTORY, SOLUTION))
        is_same_end = (before["status"], before.get("steps")) == (run.status, run.steps)
        self._is_complete = self.has_ended and is_whole and is_same_end
        if self._is_complete:
            return
        if not run.timeline:  # which a checkpoint of format 1 lacks
            earlier = [entry for entry in before["timeline"] if entry[0] < run.steps]
            run.timeline = [*earlier, [run.steps, run.seconds]]
        with folder.refusing():
            folder.write(Stored(changed_spec).files() if changed_spec else {})
            self._mark_running(folder)
            notify("folder", str(folder.path))
            self._write_history(folder)
            folder.set_aside_broken_checkpoints()

    def _is_wanted(self, name: str) -> bool:
        """A complete folder gains only the files that it lacks."""
        return not (self._is_complete and self._folder and (self._folder.path / name).exists())

    def _mark_running(self, folder: RunFolder) -> None:
        run, notes = self._run, self.description.facts["notes"]
        folder.mark_running(ranks=run.world.size, notes=notes, timeline=run.timeline)

    def _write_history(self, folder: RunFolder, durable: bool = False) -> None:
        history, written = self._run.monitor.history, self._parts_written
        if written and self._revision == history.revision:
            is_longer = len(history.parts) > written
            folder.append_history(history.columns(written) if is_longer else {}, durable)
        elif history.parts:
            folder.replace_history(history.columns(), durable)
        self._parts_written, self._revision = len(history.parts), history.revision


def checksum(identified: dict[str, Any]) -> int:
    """By which a checkpoint is known to be of the run with that identity."""
    return zlib.crc32(json.dumps(identified).encode())


def outcome(result: Result) -> dict[str, Any]:
    """As strict JSON can hold it: a metric that is not finite is null."""
    metrics = {name: _finite(value) for name, value in result.metrics.items()}
    tables = {
        key: {name: list(map(_finite, own.tolist())) for name, own in columns.items()}
        for key in ("sites", "groups", "stragglers")
        if (columns := getattr(result, key))
    }
    return {
        "status": str(result.status),
        **({"reason": result.reason} if result.reason else {}),
        "steps": result.steps,
        "seconds_per_step": result.seconds_per_step,
        **({} if result.wire_bytes is None else {"wire_bytes": result.wire_bytes}),
        "metrics": metrics,
        **({"rows": result.rows} if result.rows else {}),
        **({"missing": list(result.missing)} if result.missing else {}),
        **tables,
        **({} if result.best_step is None else {"best_step": result.best_step}),
    }


def _finite(value: float | str) -> float | str | None:
    return value if isinstance(value, str) or math.isfinite(value) else None
