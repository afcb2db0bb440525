"""Drawing an agent's batch of rows, inside a kernel."""

from typing import NamedTuple

import numpy as np

from dolmpi.data.shard import Shard
from dolmpi.engine.draws import uniform
from dolmpi.engine.jit import inlined, prefetch
from dolmpi.engine.machine import EXACT, Query, sample_key

PREFETCHED_ROWS = 128
CHUNK = 64  # rows that a kernel scores before it adds them up, while they are still in the cache


class Batch(NamedTuple):
    """`size` of an agent's rows: drawn with replacement, or all of them in order."""

    size: int
    first: int
    rows: int
    is_whole: bool
    key: np.uint64


@inlined
def draw_batch(query: Query, shard: Shard, agent: int, player: int, size: int) -> Batch:
    """This step's batch for one hosted agent and one player. A size of 0 takes every row."""
    first, is_whole = shard.bounds[agent], size == 0 or query.sampling == EXACT
    rows = shard.bounds[agent + 1] - first
    batch = Batch(
        rows if is_whole else size, first, rows, is_whole, sample_key(query, agent, player)
    )
    for place in range(0 if is_whole else min(size, PREFETCHED_ROWS)):
        prefetch_row(shard, batch_row(batch, place))
    return batch


@inlined
def prefetch_row(shard: Shard, row: int) -> None:
    """Drawn rows are rarely in cache. Asking for a whole batch at once overlaps the waits."""
    features = shard.features
    start, last = features.starts[row], features.starts[row + 1] - 1
    prefetch(shard.target, row)
    prefetch(features.values, start)
    prefetch(features.values, (start + last) // 2)
    prefetch(features.values, last)
    if len(features.columns):
        prefetch(features.columns, start)
        prefetch(features.columns, last)


@inlined
def batch_row(batch: Batch, place: int) -> int:
    return batch.first + (place if batch.is_whole else int(uniform(batch.key, place) * batch.rows))


@inlined
def served_players(query: Query, draw: int, size: int) -> tuple[bool, bool]:
    """Whether a step's draw 0 or 1 serves x, and y. Exact gradients share a single pass."""
    y_draw = 0 if size == 0 or query.sampling == EXACT else 1
    return query.wants_x and draw == 0, query.wants_y and draw == y_draw
