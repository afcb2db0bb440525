"""A path with {agent} or {agent:02} in it, which names a file for each agent."""

import re
from pathlib import Path

from dolmpi.comm.world import World
from dolmpi.errors import InputError

_AGENT = re.compile(r"\{agent(:0?\d+d?)?\}")


def is_per_agent(path: object) -> bool:
    return isinstance(path, Path | str) and _AGENT.search(str(path)) is not None


def count_files(pattern: Path) -> int:
    """How many agents have a file on this machine; 0 if the path holds no {agent}."""
    first = number = _first_number(pattern)
    while is_per_agent(pattern) and _numbered(pattern, number).exists():
        number += 1
    return number - first


def hosted_paths(pattern: Path, world: World, agents: int) -> list[Path]:
    """The file of each agent on this rank. Collective, as only rank 0 may see the first file."""
    first, hosted = world.allgather(_first_number(pattern))[0], world.hosted(agents)
    spare = _numbered(pattern, agents + first)
    if agents - 1 in hosted and spare.exists():
        raise InputError(
            f"{spare} would be left out, as there are only {agents} agents; "
            "set [network] agents to the number of files"
        )
    return [_numbered(pattern, agent + first) for agent in hosted]


def _numbered(pattern: Path, number: int) -> Path:
    return Path(_AGENT.sub(lambda match: match[0].format(agent=number), str(pattern)))


def _first_number(pattern: Path) -> int:
    """Agents' files may be numbered from 0 or from 1."""
    return int(not _numbered(pattern, 0).exists() and _numbered(pattern, 1).exists())
