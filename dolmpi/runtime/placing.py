"""Giving neighbouring agents to the ranks of one host."""

import os
from pathlib import Path

import numpy as np

from dolmpi.comm.world import World
from dolmpi.problems import PROBLEMS
from dolmpi.problems.base import Problem
from dolmpi.spec.spec import Spec

_MOST_RANKS = 2048


def place_agents(spec: Spec, world: World) -> None:
    """Collective: renumber the ranks, if fewer links then cross between hosts. Rank 0 stays."""
    if not 2 < world.size <= _MOST_RANKS:
        return
    names, free = zip(*world.allgather((os.uname().nodename, _may_move(spec.problem))), strict=True)
    if not (all(free) and 1 < len(set(names)) < world.size):
        return
    from dolmpi.network.placement import place

    network, blocks = spec.network, None
    if world.rank == 0 and world.size <= network.agents and not spec.settings.without:
        hosts = np.unique(names, return_inverse=True)[1]
        blocks = place(network.turns, world.bounds(network.agents), hosts).tolist()
    if (blocks := world.broadcast(blocks)) and blocks != sorted(blocks):
        world.renumber(blocks[world.rank])


def _may_move(problem: Problem) -> bool:
    """The user's code or tables may differ by rank, and an agent's file be on one host only."""
    cls, sources = type(problem), [getattr(problem, key) for key in problem.by_agent]
    is_built_in = PROBLEMS.get(cls.kind) == f"{cls.__module__}:{cls.__qualname__}"
    return is_built_in and all(
        own is None or (isinstance(own, Path) and "{agent" not in str(own)) for own in sources
    )
