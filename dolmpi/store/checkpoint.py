"""A run's state as one .npz file. Rank 0 alone touches it, so ranks need no common file system.

Agents' rows pass through rank 0 a chunk at a time, and the zip format checksums every array.
"""

import json
import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from dolmpi.comm.world import World

_HEADER = "checkpoint.json"
_CHUNK_BYTES = 1 << 24

Header = dict[str, Any]


class State(NamedTuple):
    """All that a run needs to go on from a step, as `Run.state` gives it on one rank."""

    rows: dict[str, np.ndarray]  # by "part/name", each with a row for each hosted agent
    common: dict[str, Any]  # arrays, or what JSON can hold
    history: dict[str, np.ndarray]  # on rank 0
    hosted: range


def layout(state: State) -> dict[str, Any]:
    """The number type and the row's shape of each array by agent."""
    return {
        name: [npy.dtype_to_descr(rows.dtype), rows.shape[1:]] for name, rows in state.rows.items()
    }


def save(
    state: State,
    world: World,
    agents: int,
    opener: Callable[[], AbstractContextManager[IO[bytes]]] | None,
) -> None:
    """Collective. Rank 0 passes what opens the file.

    An OSError is raised on rank 0 alone, once the other ranks are free to go on.
    """
    streams = {name: _gathered(world, rows, agents) for name, rows in state.rows.items()}
    try:
        if opener is None:
            return
        whole = {key: own for key, own in state.common.items() if isinstance(own, np.ndarray)}
        header = {key: own for key, own in state.common.items() if key not in whole}
        header |= {"arrays": layout(state), "common": list(whole), "columns": list(state.history)}
        whole |= {f"history/{at}": column for at, column in enumerate(state.history.values())}
        with opener() as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr(_HEADER, json.dumps(header, default=np.generic.item))
            for name, (descr, shape) in header["arrays"].items():
                form = {"descr": descr, "fortran_order": False, "shape": (agents, *shape)}
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array_header_1_0(member, form)
                    for piece in streams[name]:
                        member.write(piece.data)
            for name, array in whole.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array(member, array, allow_pickle=False)
    finally:
        for stream in streams.values():
            for _ in stream:
                pass


def inspect(file: IO[bytes]) -> Header | None:
    """The checkpoint's header, in today's format, or None if any of the file is damaged."""
    try:
        with zipfile.ZipFile(file) as archive:
            header = _upgraded(json.loads(archive.read(_HEADER)))
            columns = (f"history/{at}" for at in range(len(header["columns"])))
            names = {f"{name}.npy" for name in (*header["arrays"], *header["common"], *columns)}
            is_whole = set(archive.namelist()) == {_HEADER, *names}
            return header if is_whole and archive.testzip() is None else None
    except MemoryError:
        raise
    except Exception:  # zipfile has a dozen kinds, by where the damage lies
        return None


def load(file: IO[bytes] | None, header: Header, world: World, agents: int) -> State:
    """Collective. `file` is rank 0's, and `header` what `inspect` found in it."""
    with ExitStack() as files:
        archive = files.enter_context(zipfile.ZipFile(file)) if file else None

        def member(name: str) -> IO[bytes] | None:
            return files.enter_context(archive.open(f"{name}.npy")) if archive else None

        def whole(name: str) -> Any:
            return npy.read_array(own) if (own := member(name)) else None

        rows, hosted = {}, world.hosted(agents)
        for name, (descr, shape) in header["arrays"].items():
            rows[name] = np.empty((len(hosted), *shape), npy.descr_to_dtype(descr))
            _scatter(world, member(name), rows[name], agents)
        common = header | world.broadcast({name: whole(name) for name in header["common"]})
        columns = header["columns"] if archive else []
        history = {name: whole(f"history/{at}") for at, name in enumerate(columns)}
        return State(rows, common, history, hosted)


def _upgraded(header: Header) -> Header:
    """With what format 1 lacks. Its runs kept their timeline in run.json."""
    seconds = header["seconds"] if "seconds" in header else header["timeline"][-1][1]
    lacking = {"status": None, "reason": "", "tol": None, "steps": header["step"]}
    return lacking | {"common": [], "seconds": seconds, "timeline": []} | header


def _chunks(world: World, rows: np.ndarray, agents: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each chunk of all agents' bytes: this rank's part, and every rank's size."""
    row_bytes = math.prod(rows.shape[1:]) * rows.itemsize
    bounds = world.bounds(agents) * row_bytes
    own = np.ascontiguousarray(rows).reshape(-1).view(np.uint8)
    for first in range(0, bounds[-1], _CHUNK_BYTES):
        start, stop = np.maximum(np.array([first, first + _CHUNK_BYTES]) - bounds[world.rank], 0)
        yield own[start:stop], np.diff(bounds.clip(first, first + _CHUNK_BYTES))


def _gathered(world: World, rows: np.ndarray, agents: int) -> Iterator[np.ndarray]:
    for part, _ in _chunks(world, rows, agents):
        yield from world.gather(part)


def _scatter(world: World, member: IO[bytes] | None, rows: np.ndarray, agents: int) -> None:
    if member:
        npy.read_magic(member)
        npy.read_array_header_1_0(member)
    for part, sizes in _chunks(world, rows, agents):
        pieces = [np.frombuffer(member.read(size), np.uint8) for size in sizes] if member else None
        part[:] = world.scatter(pieces)
