"""Agents whose data is gone: finding them, and the problem of the others."""

import copy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from dolmpi.comm.world import World
from dolmpi.data import agent_files
from dolmpi.data.sources import InMemory, read_tables
from dolmpi.errors import InputError
from dolmpi.problems.base import Problem


def among(problem: Problem, present: list[int], agents: int, world: World) -> Problem:
    """Collective: the problem whose agent k is agent `present[k]` of all the `agents`."""
    if not _is_by_agent(_source(problem), len(present), world):
        raise InputError("without needs a problem in which each agent has data of its own")
    smaller = copy.copy(problem)
    for key in problem.by_agent:
        own = getattr(problem, key)
        if callable(own):
            own = partial(_renumbered, own, present)
        elif isinstance(own, InMemory) and isinstance(own.given, list) and len(own.given) == agents:
            own = InMemory([own.given[agent] for agent in present], key)
        elif agent_files.is_per_agent(own):
            first = _first_number(own, present, agents, world)
            own = agent_files.only(own, [first + agent for agent in present])
        object.__setattr__(smaller, key, own)
    return smaller


def first_file(problem: Problem) -> int:
    """The number of agent 0's file, which cannot be told once that file is gone."""
    source = _source(problem)
    return agent_files.first_number(source) if agent_files.is_per_agent(source) else 0


def absent(problem: Problem, present: list[int], first: int, world: World) -> list[int]:
    """Collective: those of the agents whose data no rank finds. `first` is as `first_file` was."""

    def lacking(agents: list[int]) -> list[set[int]]:
        return world.allgather({own for own in agents if not _has_data(problem, own, first)})

    suspects = set().union(*lacking([present[at] for at in world.hosted(len(present))]))
    return sorted(set.intersection(*lacking(sorted(suspects))))


def _source(problem: Problem) -> Any:
    return getattr(problem, problem.by_agent[0]) if problem.by_agent else None


def _is_by_agent(source: Any, agents: int, world: World) -> bool:
    """Collective. One table for all would be shared out anew, with the absent agents' rows."""
    if isinstance(source, InMemory) and not isinstance(source.given, list):
        if agents != world.size:
            return False
        return agents == 1 or read_tables(source, world, agents, None).is_per_agent
    return agent_files.is_per_agent(source) if isinstance(source, Path) else source is not None


def _renumbered(function: Callable[[int], Any], present: list[int], agent: int) -> Any:
    return function(present[agent])


def _has_data(problem: Problem, agent: int, first: int) -> bool:
    source = _source(problem)
    if not callable(source):
        is_listed = agent_files.is_per_agent(source)
        return not is_listed or agent_files.numbered(source, first + agent).exists()
    try:
        source(agent)
    except OSError:
        return False
    return True


def _first_number(pattern: Path, present: list[int], agents: int, world: World) -> int:
    """0 or 1: by which the present agents have their files, and else by which more agents do."""
    own = {at for at in range(agents + 1) if agent_files.numbered(pattern, at).exists()}
    found = set().union(*world.allgather(own))

    def fit(first: int) -> tuple[bool, int]:
        is_whole = all(first + agent in found for agent in present)
        return is_whole, len(found & {*range(first, first + agents)})

    return max((0, 1), key=fit)
