"""The encoded rows of a block of agents."""

import zlib
from typing import NamedTuple

import numpy as np

from dolmpi.data.rows import Rows


class Shard(NamedTuple):
    features: Rows
    target: np.ndarray  # float64: +1 or -1, or a standardised number
    groups: np.ndarray  # int64 codes; empty without a group column
    bounds: np.ndarray  # int64: the block's agent j owns rows bounds[j]:bounds[j + 1]


def select(shard: Shard, agents: range) -> Shard:
    """A view of some of the shard's agents."""
    bounds = shard.bounds[agents.start : agents.stop + 1]
    first, last = bounds[0], bounds[-1]
    values, columns, starts, width = shard.features
    entries = slice(starts[first], starts[last])
    rows = Rows(values[entries], columns[entries], starts[first : last + 1] - starts[first], width)
    return Shard(rows, shard.target[first:last], shard.groups[first:last], bounds - first)


def join(shards: list[Shard]) -> Shard:
    """The shards one after another, in new arrays."""

    def chained(offsets: tuple[np.ndarray, ...]) -> np.ndarray:
        return np.concatenate([[0], *map(np.diff, offsets)]).cumsum()

    features, targets, groups, bounds = zip(*shards, strict=True)
    values, columns, starts, widths = zip(*features, strict=True)
    rows = Rows(np.concatenate(values), np.concatenate(columns), chained(starts), widths[0])
    return Shard(rows, np.concatenate(targets), np.concatenate(groups), chained(bounds))


def checksum(shard: Shard, agent: int) -> str:
    rows, target, groups, _ = select(shard, range(agent, agent + 1))
    total = 0
    for array in (rows.values, rows.columns, rows.starts, target, groups):
        total = zlib.crc32(array.data, total)
    return f"{len(target)}x{rows.width}:{total:08x}"
