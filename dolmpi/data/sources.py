"""Where rows come from: one file or table that agents share out, or one for each agent."""

import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dolmpi.comm.world import World
from dolmpi.data.agent_files import count_files, hosted_paths, is_per_agent
from dolmpi.errors import InputError
from dolmpi.readers.formats import read_table
from dolmpi.readers.frames import from_memory, is_table
from dolmpi.readers.layout import Headings
from dolmpi.readers.table import Table
from dolmpi.wording import counted


class InMemory:
    """The user's table, or list of them. Specs and folders name it, and keep none of its rows."""

    def __init__(self, given: Any, key: str) -> None:
        def holds_rows(own: Any) -> bool:
            is_pair = isinstance(own, tuple) and len(own) == 2 and is_table(own[0])
            return is_pair or is_table(own) or type(own).__name__ == "LazyFrame"

        if isinstance(given, list):
            is_known = any(map(holds_rows, given))
            is_known &= all(own is None or holds_rows(own) for own in given)
        else:
            is_known = holds_rows(given)
        if not is_known:
            raise InputError(
                f"{key} must be a path, a table, a pair (X, y), or a list with one of these tables "
                f"or pairs for each agent, not {type(given).__name__}"
            )
        self.given, self.name = given, f"the {'test ' * (key == 'test')}table"

    def __repr__(self) -> str:
        return self.name


Source = Path | InMemory


class Tables(NamedTuple):
    own: list[Table]  # the hosted agents', or else all rows on rank 0 and nothing on the others
    is_per_agent: bool


def count_agents(source: Source) -> int:
    """How many agents have rows of their own there; 0 if it does not say."""
    if isinstance(source, Path):
        return count_files(source)
    return len(source.given) if isinstance(source.given, list) else 0


def read_tables(
    source: Source, world: World, agents: int, decimal: str | None, expected: Headings | None = None
) -> Tables:
    """Collective."""
    if isinstance(source, Path):
        each = is_per_agent(source)
        paths = hosted_paths(source, world, agents) if each else [source] * (world.rank == 0)
        return Tables([read_table(path, decimal, expected) for path in paths], each)
    if isinstance(source.given, list):
        tables = Tables(_listed(source, world, agents), True)
    else:
        tables = _of_each_rank(source, world, agents)
    for table in tables.own if decimal else ():
        table.set_decimal(decimal)
    return tables


def _listed(source: InMemory, world: World, agents: int) -> list[Table]:
    if len(source.given) != agents:
        raise InputError(
            f"there are {counted(len(source.given), 'table')} for {counted(agents, 'agent')}; "
            "give one for each"
        )
    hosted = {agent: source.given[agent] for agent in world.hosted(agents)}
    for agent in (agent for agent, own in hosted.items() if own is None):
        raise InputError(f"{source} of agent {agent} is None on rank {world.rank}, which hosts it")
    return [from_memory(own, f"{source} of agent {agent}") for agent, own in hosted.items()]


def _of_each_rank(source: InMemory, world: World, agents: int) -> Tables:
    """Ranks that pass the same rows share them out like a file. Else each has passed its own."""
    if world.size == 1:
        return Tables([from_memory(source.given, source.name)], False)
    table = from_memory(source.given, f"{source} of rank {world.rank}")
    if len(set(world.allgather(table.rows))) == 1 == len(set(world.allgather(_checksum(table)))):
        return Tables([] if world.rank else [from_memory(source.given, source.name)], False)
    if agents != world.size:
        raise InputError(
            f"the {world.size} ranks have passed different rows, so each is one agent, but the "
            f"network has {agents}; pass the same table on all, or a list with one for each agent"
        )
    return Tables([table], True)


def _checksum(table: Table) -> int:
    arrays, matrix = [column.values for column in table.columns.values()], table.matrix
    if isinstance(matrix, np.ndarray):
        arrays.append(matrix.T if matrix.flags.f_contiguous else matrix)
    elif matrix is not None:
        arrays += [matrix.data, matrix.indices, matrix.indptr]
    total = zlib.crc32(ascii([column.texts for column in table.columns.values()]).encode())
    for array in arrays:
        total = zlib.crc32(np.ascontiguousarray(array).data, total)
    return total
