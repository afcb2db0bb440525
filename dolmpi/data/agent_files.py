"""A path with {agent} in it, which names a file for each agent."""

import re
from pathlib import Path

from dolmpi.comm.world import World
from dolmpi.data.options import TableOptions
from dolmpi.errors import InputError
from dolmpi.readers.formats import read_table
from dolmpi.readers.table import Table

_AGENT = re.compile(r"\{agent(:0?\d+d?)?\}")


def is_per_agent(path: Path) -> bool:
    return _AGENT.search(str(path)) is not None


def count_files(pattern: Path) -> int:
    """How many agents have a file on this machine; 0 if the path holds no {agent}."""
    first = number = _first_number(pattern)
    while is_per_agent(pattern) and _agent_path(pattern, number).exists():
        number += 1
    return number - first


def read_own(pattern: Path, options: TableOptions, world: World, agents: int) -> list[Table]:
    first, hosted = world.allgather(_first_number(pattern))[0], world.hosted(agents)
    spare = _agent_path(pattern, agents + first)
    if agents - 1 in hosted and spare.exists():
        raise InputError(
            f"{spare} would be left out, as there are only {agents} agents; "
            "set [network] agents to the number of files"
        )
    return [read_table(_agent_path(pattern, agent + first), options.decimal) for agent in hosted]


def _agent_path(pattern: Path, number: int) -> Path:
    return Path(_AGENT.sub(lambda match: match[0].format(agent=number), str(pattern)))


def _first_number(pattern: Path) -> int:
    """Agents' files may be numbered from 0 or from 1."""
    return int(not _agent_path(pattern, 0).exists() and _agent_path(pattern, 1).exists())
