"""A path with {agent} or {agent:02} in it, which names a file for each agent."""

import re
from pathlib import Path

from dolmpi.comm.world import World
from dolmpi.errors import InputError

_AGENT = re.compile(r"\{agent(:0?\d+d?)?(?:=([\d,]+))?\}")  # `only` lists files after the =


def is_per_agent(path: object) -> bool:
    return isinstance(path, Path | str) and _AGENT.search(str(path)) is not None


def count_files(pattern: Path) -> int:
    """How many agents have a file on this machine; 0 if the path holds no {agent}."""
    first = number = first_number(pattern)
    while is_per_agent(pattern) and numbered(pattern, number).exists():
        number += 1
    return number - first


def hosted_paths(pattern: Path, world: World, agents: int) -> list[Path]:
    """The file of each agent on this rank. Collective, as only rank 0 may see the first file."""
    if (found := _AGENT.search(str(pattern))) and found[2]:
        numbers = found[2].split(",")
        return [numbered(pattern, int(numbers[agent])) for agent in world.hosted(agents)]
    first, hosted = world.allgather(first_number(pattern))[0], world.hosted(agents)
    spare = numbered(pattern, agents + first)
    if agents - 1 in hosted and spare.exists():
        raise InputError(
            f"{spare} would be left out, as there are only {agents} agents; "
            "set [network] agents to the number of files"
        )
    return [numbered(pattern, agent + first) for agent in hosted]


def only(pattern: Path, numbers: list[int]) -> Path:
    """The pattern whose agents have the files of those numbers."""
    listing = ",".join(map(str, numbers))
    return Path(_AGENT.sub(lambda match: f"{match[0][:-1]}={listing}}}", str(pattern)))


def numbered(pattern: Path, number: int) -> Path:
    return Path(_AGENT.sub(lambda match: format(number, (match[1] or "")[1:]), str(pattern)))


def first_number(pattern: Path) -> int:
    """Agents' files may be numbered from 0 or from 1."""
    return int(not numbered(pattern, 0).exists() and numbered(pattern, 1).exists())
