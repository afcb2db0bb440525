"""Trying every cell for a few steps: it finds bad input early, and tells if a cell has changed."""

import json
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dolmpi.comm.world import World
from dolmpi.data.agent_files import is_per_agent
from dolmpi.errors import InputError
from dolmpi.spec import identity
from dolmpi.sweeps.attempt import Attempt, TableCache
from dolmpi.sweeps.cells import Cell, in_loading_order, naming
from dolmpi.sweeps.tables import OWN_COLUMNS

_STEPS = 3


class Rehearsal(NamedTuple):
    facts: identity.Facts
    reading: list[float]  # of the iterates and the metrics, which covers the user's own code
    records: int  # in one trial's history, at most
    notes: list[str]


def rehearse_all(cells: Sequence[Cell], world: World, cache: TableCache) -> list[Rehearsal]:
    """Collective, with the answer on rank 0. Each rank tries each source of data, as any rank
    may have to run any trial."""
    identity.refuse_disagreement(world, {"the grid": _checksum([cell.key for cell in cells])})
    sources, found = set(), {}
    for place, cell in in_loading_order(cells):
        data = getattr(cell.spec.problem, "data", None)
        source = data if isinstance(data, Path) else id(cell.spec.problem)
        is_common = source not in sources
        sources.add(source)
        if is_common or place % world.size == world.rank:
            with naming(cell.labels):
                found[place] = _rehearse_here(cell, cache, world.rank)
        if is_common:
            identity.refuse_disagreement(world, found[place].facts)
            if _moves_otherwise(world.broadcast(found[place].reading), found[place], cell):
                raise InputError(
                    f"rank {world.rank} takes other first steps than rank 0; in a sweep every "
                    "rank needs the same code, and all the agents' data"
                )
    everyone = {place: own for part in world.gather(found) for place, own in part.items()}
    return [everyone[place] for place in sorted(everyone)]


def rehearse(cell: Cell, cache: TableCache) -> Rehearsal:
    attempt = Attempt(cell, 0, cache)
    run, settings = attempt.run, cell.spec.settings
    while not attempt.run.status and run.steps < _STEPS:
        attempt.advance(most=1)
    for name in set(run.monitor.history.latest) & {*OWN_COLUMNS, *cell.labels}:
        raise InputError(f"a sweep's tables have their own column {name!r}; rename that metric")
    known = identity.identify(cell.spec, run.block)
    facts = identity.flattened(settings.to_table()) | {"the data": _checksum(known["checksums"])}
    facts = known["facts"] | facts
    with np.errstate(all="ignore"):
        z = run.program.points().ravel().astype(float)
        first = [*run.monitor.history.latest.values()]
        reading = [np.linalg.norm(z), z @ np.cos(np.arange(len(z))), *first]
    attempt.release()
    records = settings.steps // run.monitor.every + 1
    return Rehearsal(facts, np.array(reading).tolist(), records, list(run.block.notes))


def change(saved: dict[str, Any], now: Rehearsal, cell: Cell) -> str | None:
    """How the cell differs from what an earlier job ran."""
    for key in saved["facts"] | now.facts:
        was, value = saved["facts"].get(key, "not set"), now.facts.get(key, "not set")
        if was != value:
            return f"{key} was {was}, and is now {value}"
    if _moves_otherwise(saved["reading"], now, cell):
        return "its first steps differ, so its code or data has changed"
    return None


def _moves_otherwise(reading: list[float], own: Rehearsal, cell: Cell) -> bool:
    """Code that does not even repeat itself says nothing."""
    return not _agree(reading, own.reading) and _agree(
        own.reading, rehearse(cell, TableCache()).reading
    )


def _rehearse_here(cell: Cell, cache: TableCache, rank: int) -> Rehearsal:
    try:
        return rehearse(cell, cache)
    except InputError as error:
        if is_per_agent(getattr(cell.spec.problem, "data", None)) and "exist" in str(error):
            raise InputError(
                f"{error}; in a sweep, rank {rank} runs whole trials and needs every agent's file"
            ) from None
        raise


def _agree(first: list[float], second: list[float]) -> bool:
    """But for another processor's rounding."""
    return len(first) == len(second) and np.allclose(first, second, 1e-5, 1e-7 * first[0], True)


def _checksum(texts: list[str]) -> str:
    return f"checksum {zlib.crc32(json.dumps(texts).encode()):08x}"
