"""Trying every cell for a few steps: it finds bad input early, and tells if a cell has changed."""

import json
import zlib
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dolmpi.comm.world import World
from dolmpi.data.agent_files import count_files, is_per_agent
from dolmpi.errors import InputError
from dolmpi.spec import identity
from dolmpi.spec.probe import Reading, differing, probe
from dolmpi.sweeps.cells import CellSpec, in_loading_order, naming
from dolmpi.sweeps.tables import OWN_COLUMNS
from dolmpi.sweeps.trial_run import TableCache, TrialRun

_STEPS = 3


class DryRun(NamedTuple):
    cell: CellSpec
    facts: identity.Facts
    reading: Reading  # of the iterates after the first steps
    records: int  # in one trial's history, at most
    notes: list[str]

    def change(self, facts: identity.Facts, reading: Reading) -> str | None:
        """How the cell differs from one that gave these."""
        for key, was, value in identity.changes(facts, self.facts, self.cell.spec):
            return f"{key} was {was}, and is now {value}"
        if differing([reading[:2]], [self.reading], self.facts[identity.NUMBER_TYPE]):
            return "its first steps differ, so its code or data has changed"
        return None


def try_cells(cells: Sequence[CellSpec], world: World, cache: TableCache) -> list[DryRun]:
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
                if world.size > 1 and isinstance(data, Path) and is_per_agent(data):
                    _require_all_files(data, cell.spec.network.agents, world.rank)
                own = _try(cell, cache)
            found[place] = own[1:]  # a cell may hold what cannot be pickled
        if is_common:
            identity.refuse_disagreement(world, own.facts)
            if own.change(own.facts, world.broadcast(own.reading)):
                raise InputError(
                    f"rank {world.rank} takes other first steps than rank 0; in a sweep every "
                    "rank needs the same code, and all the agents' data"
                )
    everyone = {place: own for part in world.gather(found) for place, own in part.items()}
    return [DryRun(cells[place], *everyone[place]) for place in sorted(everyone)]


def _try(cell: CellSpec, cache: TableCache) -> DryRun:
    def first_steps() -> np.ndarray:
        if start and run.steps:
            run.restore(start)
        for _ in range(_STEPS):
            run.step()
        return run.program.points().reshape(1, -1).astype(float)

    with closing(TrialRun(cell, 0, cache)) as trial:
        run, settings = trial.run, trial.run.spec.settings
        has_users_code = cell.needs_python or bool(cell.spec.from_files)
        start = run.state() if has_users_code else None
        (reading,) = probe(first_steps, may_vary=has_users_code)
        for name in set(run.monitor.history.latest) & {*OWN_COLUMNS, *cell.labels}:
            raise InputError(f"a sweep's tables have their own column {name!r}; rename that metric")
        facts = identity.fixed_facts(cell.spec, run.block) | identity.flattened(settings.to_table())
        sums = run.block.fingerprints()
        if cell.first_format == 1:  # which lacks the part of a checksum after a "+"
            sums = [own.partition("+")[0] for own in sums]
        facts["the data"] = _checksum(list(sums))
    records = run.monitor.spacing.records(settings.fixed().most_steps)
    return DryRun(cell, facts, reading, records, list(run.block.notes))


def _require_all_files(pattern: Path, agents: int, rank: int) -> None:
    if (count := count_files(pattern)) < agents:
        raise InputError(
            f"rank {rank} finds {count} of the {agents} files {pattern}; in a sweep, each rank "
            "runs whole trials and needs every agent's file"
        )


def _checksum(texts: list[str]) -> str:
    return f"checksum {zlib.crc32(json.dumps(texts).encode()):08x}"
