"""Simulated faults: links that fail and agents that sleep, drawn from the run's seed."""

from typing import NamedTuple

import numpy as np

from dolmpi.comm.links import Links
from dolmpi.engine.draws import subkey, uniform
from dolmpi.engine.jit import compiled, inlined


class Faults(NamedTuple):
    link_failure: float
    sleep: float
    key: np.uint64
    clock: np.ndarray


@inlined
def is_asleep(faults: Faults, agent: int) -> bool:
    return (
        faults.sleep > 0 and uniform(subkey(faults.key, 2 * faults.clock[0]), agent) < faults.sleep
    )


@inlined
def drop_links(links: Links, turn: int, faults: Faults, round_: int) -> int:
    """Set the live weights, and count the links that are down. A link fails in both directions
    at once, and its weight goes to the listener itself."""
    starts, down = links.starts[turn], 0
    key = subkey(subkey(faults.key, 2 * faults.clock[0] + 1), round_)
    for row in range(len(starts) - 1):
        listener, own, lost = links.first_agent + row, 0, 0.0
        for link in range(starts[row], starts[row + 1]):
            speaker = links.speakers[link]
            links.live_weights[link] = links.weights[link]
            chance = uniform(subkey(key, min(speaker, listener)), max(speaker, listener))
            if speaker == listener:
                own = link
            elif (
                chance < faults.link_failure
                or is_asleep(faults, speaker)
                or is_asleep(faults, listener)
            ):
                lost += links.weights[link]
                links.live_weights[link] = 0.0
                down += 1
        links.live_weights[own] += lost
    return down


@compiled
def hold_sleepers(new: np.ndarray, old: np.ndarray, faults: Faults, first_agent: int) -> None:
    for row in range(len(new)):
        if is_asleep(faults, first_agent + row):
            for at in range(new.shape[1]):
                new[row, at] = old[row, at]
