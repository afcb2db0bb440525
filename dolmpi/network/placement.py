"""Which host gets which block of agents, so that few links cross between hosts."""

from collections.abc import Sequence

import numpy as np

from dolmpi.network.links import Weights

_WORK = 3e7  # the entries that the search for swaps may look at, for each start


def place(turns: Sequence[Weights], bounds: np.ndarray, hosts: np.ndarray) -> np.ndarray:
    """The block for each rank, given each block's first agent and each rank's host, by number.

    Rank 0 keeps block 0, and all keep theirs unless fewer links would cross.
    """
    ranks, links = len(hosts), np.zeros((len(hosts),) * 2)
    for turn in turns:
        blocks = [bounds.searchsorted(ends, "right") - 1 for ends in turn[1:3]]
        links += np.bincount(blocks[0] * ranks + blocks[1], None, ranks**2).reshape(ranks, ranks)
    links += links.T
    np.fill_diagonal(links, 0)
    in_order = np.concatenate([hosts[hosts == host] for host in dict.fromkeys(hosts.tolist())])
    starts = hosts, in_order, _grown(links, in_order)
    homes = [hosts, *(_improved(links, start.copy()) for start in starts)]
    best = min(homes, key=lambda home: links[home[:, None] != home].sum())
    blocks_by_rank = np.empty(ranks, np.int64)
    blocks_by_rank[np.argsort(hosts, kind="stable")] = np.argsort(best, kind="stable")
    return blocks_by_rank


def _grown(links: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """Each slot in turn takes the block with the most links to those on its host."""
    homes, pull = np.full(len(slots), -1), np.zeros((slots.max() + 1, len(slots)))
    for host in slots:
        block = np.where(homes < 0, pull[host] + pull.sum(axis=0) * 1e-9, -1).argmax()
        homes[block] = host
        pull[host] += links[block]
    return homes


def _improved(links: np.ndarray, homes: np.ndarray) -> np.ndarray:
    """By the best swap of two blocks, for as long as one helps."""
    to_host = links @ (homes[:, None] == np.arange(homes.max() + 1))
    for _ in range(int(_WORK / links.size)):
        moving = to_host[:, homes] - to_host[np.arange(len(homes)), homes][:, None]
        gains = (moving + moving.T - 2 * links)[1:, 1:]
        if gains.max(initial=0) <= 0:
            break
        first, second = np.add(np.unravel_index(gains.argmax(), gains.shape), 1)
        to_host[:, homes[first]] += links[second] - links[first]
        to_host[:, homes[second]] += links[first] - links[second]
        homes[[first, second]] = homes[[second, first]]
    return homes
