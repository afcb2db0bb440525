"""A checkpoint is one .npz file. Rank 0 alone touches it, so ranks need no common file system.

Agents' rows pass through rank 0 a slab at a time, and the zip format checksums every array.
"""

import json
import math
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from dolmpi.comm.world import World
from dolmpi.errors import InputError
from dolmpi.runtime.run import Run
from dolmpi.spec.identity import refuse_disagreement
from dolmpi.store.files import replacing
from dolmpi.wording import listed

_FACTS = "checkpoint.json"
_SLAB_BYTES = 1 << 24

Facts = dict[str, Any]


def save(run: Run, path: Path | None, facts: Facts) -> None:
    """Collective, between two stretches. `path` and `facts` are rank 0's.

    An OSError is raised on rank 0 alone, once the other ranks are free to go on.
    """
    world, agents, monitor = run.world, run.block.site.agents, run.monitor
    arrays = _live_arrays(run) | {f"problem/{key}": rows for key, rows in run.block.state().items()}
    layout = {
        name: [npy.dtype_to_descr(rows.dtype), rows.shape[1:]] for name, rows in arrays.items()
    }
    refuse_disagreement(world, {f"the state {name}": str(form) for name, form in layout.items()})
    counters = world.gather((run.communicator.costs, float(run.communicator.waited[0])))
    streams = {name: _gathered(world, rows, agents) for name, rows in arrays.items()}
    try:
        if path is None:
            return
        history = monitor.history.columns()
        facts = facts | {
            "step": run.step,
            "costs": np.sum([costs for costs, _ in counters], axis=0).tolist(),
            "seconds_waiting": [waited for _, waited in counters],
            "scale": monitor.scale,
            "columns": list(history),
            "evaluated": monitor.evaluated_names,
            "arrays": layout,
        }
        path.parent.mkdir(exist_ok=True)
        with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr(_FACTS, json.dumps(facts))
            for name, (descr, shape) in layout.items():
                header = {"descr": descr, "fortran_order": False, "shape": (agents, *shape)}
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array_header_1_0(member, header)
                    for piece in streams[name]:
                        member.write(piece.data)
            for at, column in enumerate(history.values()):
                with archive.open(f"history/{at}.npy", "w", force_zip64=True) as member:
                    npy.write_array(member, column, allow_pickle=False)
    finally:
        for stream in streams.values():
            for _ in stream:
                pass


def inspect(path: Path) -> Facts | None:
    """The checkpoint's facts, or None if any of it is damaged."""
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                facts = json.loads(archive.read(_FACTS))
                names = [
                    *facts["arrays"],
                    *(f"history/{at}" for at in range(len(facts["columns"]))),
                ]
                is_whole = set(archive.namelist()) == {_FACTS, *(f"{name}.npy" for name in names)}
                return facts if is_whole and archive.testzip() is None else None
        except MemoryError:
            raise
        except Exception:  # zipfile has a dozen kinds, by where the damage lies
            return None


def load(run: Run, path: Path | None, facts: Facts) -> None:
    """Collective, on a run that has taken no step. `path` is rank 0's, and passed `inspect`."""
    world, site, monitor = run.world, run.block.site, run.monitor
    run.clock[0] = facts["step"]  # first, as it says which buffers are live
    live, own = _live_arrays(run), {}
    saved = {name for name in facts["arrays"] if not name.startswith("problem/")}
    if saved != set(live):
        names = listed(sorted(saved ^ set(live)))
        raise InputError(f"the algorithm has changed since the checkpoint: it differs in {names}")
    with ExitStack() as files:
        archive = files.enter_context(zipfile.ZipFile(path)) if path else None
        for name, (descr, shape) in facts["arrays"].items():
            rows = live.get(name)
            if rows is None:
                rows = np.empty((len(site.hosted), *shape), npy.descr_to_dtype(descr))
                own[name.removeprefix("problem/")] = rows
            member = files.enter_context(archive.open(f"{name}.npy")) if archive else None
            _scatter(world, member, rows, site.agents)
        if archive:
            columns = {
                name: npy.read_array(files.enter_context(archive.open(f"history/{at}.npy")))
                for at, name in enumerate(facts["columns"])
            }
            monitor.history.add(columns)
            monitor.scale, monitor.evaluated_names = facts["scale"], facts["evaluated"]
            run.communicator.costs[:] = facts["costs"]
    run.block.restore(own)
    waited = facts["seconds_waiting"]
    run.communicator.waited[0] = (
        waited[world.rank] if len(waited) == world.size else np.mean(waited)
    )


def _live_arrays(run: Run) -> dict[str, np.ndarray]:
    arrays = {f"algorithm/{name}": rows for name, rows in run.program.state().items()}
    return arrays | ({"monitor/total": run.recorder.total} if run.block.averaged else {})


def _slabs(world: World, rows: np.ndarray, agents: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each slab of all agents' bytes: this rank's part, and every rank's size."""
    row_bytes = math.prod(rows.shape[1:]) * rows.itemsize
    bounds = world.bounds(agents) * row_bytes
    own = np.ascontiguousarray(rows).reshape(-1).view(np.uint8)
    for first in range(0, bounds[-1], _SLAB_BYTES):
        start, stop = np.maximum(np.array([first, first + _SLAB_BYTES]) - bounds[world.rank], 0)
        yield own[start:stop], np.diff(bounds.clip(first, first + _SLAB_BYTES))


def _gathered(world: World, rows: np.ndarray, agents: int) -> Iterator[np.ndarray]:
    for part, _ in _slabs(world, rows, agents):
        yield from world.gather(part)


def _scatter(world: World, member: IO[bytes] | None, rows: np.ndarray, agents: int) -> None:
    if member:
        npy.read_magic(member)
        npy.read_array_header_1_0(member)
    for part, sizes in _slabs(world, rows, agents):
        pieces = [np.frombuffer(member.read(size), np.uint8) for size in sizes] if member else None
        part[:] = world.scatter(pieces)
