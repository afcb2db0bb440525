"""Simulated faults: links that fail and agents that sleep, drawn from the run's seed."""

from typing import NamedTuple

import numpy as np

from dolmpi.comm.links import Links
from dolmpi.comm.transport import TURN
from dolmpi.engine.draws import subkey, uniform
from dolmpi.engine.jit import compiled, inlined
from dolmpi.engine.machine import STEP, pass_key


class Faults(NamedTuple):
    link_failure: float
    sleep: float
    key: np.uint64
    clock: np.ndarray


@inlined
def is_asleep(faults: Faults, agent: int) -> bool:
    key = subkey(pass_key(faults.key, faults.clock), 2 * faults.clock[STEP])
    return faults.sleep > 0 and uniform(key, agent) < faults.sleep


@inlined
def _round_key(faults: Faults, round_: int) -> np.uint64:
    return subkey(subkey(pass_key(faults.key, faults.clock), 2 * faults.clock[STEP] + 1), round_)


@inlined
def _is_down(faults: Faults, key: np.uint64, first: int, second: int) -> bool:
    """A link fails in both directions at once."""
    chance = uniform(subkey(key, min(first, second)), max(first, second))
    has_failed = chance < faults.link_failure
    return first != second and (has_failed or is_asleep(faults, first) or is_asleep(faults, second))


@compiled
def drop_links(
    links: Links,
    refunds: Links,
    now: np.ndarray,
    faults: Faults,
    round_: int,
    message_bytes: int,
    billed_bytes: np.ndarray,
) -> None:
    """Set the live weights, and take what is not sent off the bill."""
    starts, refund_starts = links.starts[now[TURN]], refunds.starts[now[TURN]]
    key = _round_key(faults, round_)
    for row in range(len(starts) - 1):
        agent, refund = links.first_agent + row, 0.0
        for link in range(refund_starts[row], refund_starts[row + 1]):
            if _is_down(faults, key, refunds.speakers[link], agent):
                refund += refunds.weights[link]
        for link in range(starts[row], starts[row + 1]):
            speaker = links.speakers[link]
            links.live_weights[link] = links.weights[link] + (refund if speaker == agent else 0.0)
            if _is_down(faults, key, speaker, agent):
                links.live_weights[link] = 0.0
                billed_bytes[0] -= message_bytes


@compiled
def cut_links(
    weights: np.ndarray, speakers: np.ndarray, listeners: np.ndarray, faults: Faults, round_: int
) -> None:
    """Zero the weights of those that are down in this round."""
    key = _round_key(faults, round_)
    for link in range(len(weights)):
        weights[link] *= not _is_down(faults, key, speakers[link], listeners[link])


@compiled
def spare_sleepers(
    billed_calls: np.ndarray, calls: float, active: np.ndarray, faults: Faults, first_agent: int
) -> None:
    """Take off the bill the gradients of agents that sit out this whole step."""
    key = subkey(faults.key, 2 * faults.clock[STEP])
    for row in range(len(active)):
        billed_calls[0] -= calls * (active[row] and uniform(key, first_agent + row) < faults.sleep)


@compiled
def find_sleepers(faults: Faults, first_agent: int, asleep: np.ndarray) -> None:
    for row in range(len(asleep)):
        asleep[row] = is_asleep(faults, first_agent + row)


@compiled
def hold_sleepers(new: np.ndarray, old: np.ndarray, faults: Faults, first_agent: int) -> None:
    for row in range(len(new)):
        if is_asleep(faults, first_agent + row):
            for at in range(new.shape[1]):
                new[row, at] = old[row, at]
