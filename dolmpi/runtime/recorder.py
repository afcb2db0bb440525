"""Each rank's buffer of recent iterates, and their centroids on rank 0."""

from functools import partial
from typing import NamedTuple

import numpy as np

from dolmpi.engine.jit import compiled
from dolmpi.engine.jit.calls import Call, Op
from dolmpi.engine.layout import aligned_zeros
from dolmpi.problems.base import Block
from dolmpi.problems.site import CHUNK_ENTRIES

_MOST_RECORDS = 512
_EACH_STEP = np.ones(1, np.int64)


class Records(NamedTuple):
    """A row for each record, until the next are handed in. Off rank 0, only `steps` is filled."""

    steps: np.ndarray
    centroids: np.ndarray
    averages: np.ndarray  # the centroid's time average, if the problem follows it
    consensus: np.ndarray  # sum of p_k |z_k - centroid|^2
    costs: np.ndarray


class _Buffer(NamedTuple):
    points: np.ndarray  # by hosted agent, record, (iterate, time average) and column
    facts: np.ndarray  # by record: the step, then this rank's costs
    filled: np.ndarray


class Recorder:
    """Ranks write records as they step, without waiting for each other, and hand them in later."""

    def __init__(self, block: Block, clock: np.ndarray, costs: np.ndarray) -> None:
        self._site, self._clock, self._costs = block.site, clock, costs
        self.every = np.full(1, 2**62)  # steps between records, which the driver sets
        hosted, width, views = len(block.start), block.shared, 1 + block.averaged
        # Several records make one chunk, so that sums do not depend on how many there are.
        room = CHUNK_ENTRIES // (block.site.agents * views * width)
        self.capacity = min(max(room, 1), _MOST_RECORDS)
        self.total = np.zeros((hosted, width * block.averaged))  # of all iterates so far
        self._buffer = _Buffer(
            aligned_zeros((hosted, self.capacity, views, width), block.start.dtype),
            np.empty((self.capacity, 1 + len(costs))),
            np.zeros(1, np.int64),
        )
        on_root = self.capacity, views, 0 if block.site.world.rank else width
        self._centroids = aligned_zeros(on_root, np.dtype(float))

    def observe(self, points: np.ndarray) -> list[Op]:
        """The ops that follow each step."""
        timing = self._clock, self.every
        record = Call(_record, self._buffer, points, self.total, self._costs, *timing)
        return [Call(_accumulate, self.total, points), record] if self.total.size else [record]

    def is_looking(self) -> bool:
        return bool(self.total.size) or self._clock[0] % self.every[0] == 0

    def record_now(self, points: np.ndarray) -> None:
        """In place of any record that this step already has."""
        _, facts, filled = self._buffer
        if filled[0] and facts[filled[0] - 1, 0] == self._clock[0]:
            filled[0] -= 1
        Call(_record, self._buffer, points, self.total, self._costs, self._clock, _EACH_STEP)()

    def state(self) -> dict[str, np.ndarray]:
        return {"total": self.total} if self.total.size else {}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        if self.total.size:
            self.total[:] = state["total"]

    def __len__(self) -> int:
        return int(self._buffer.filled[0])

    def hand_in(self) -> Records:
        """Collective: reduce the buffered records on rank 0, and empty the buffer."""
        site, count, (points, facts, _) = self._site, len(self), self._buffer
        self._buffer.filled[0] = 0
        centroids, consensus = self._centroids[:count], np.zeros(count)
        for columns, (own, spread) in site.reduce(points[:, :count], partial(_centre, site.perron)):
            centroids[..., columns] = own
            consensus += spread
        by_rank = site.world.gather_rows(site.world.size, facts[None, :count, 1:])
        costs = facts[:count, 1:] if by_rank is None else by_rank.sum(axis=0)
        steps = facts[:count, 0].astype(np.int64)
        return Records(steps, centroids[:, 0], centroids[:, -1], consensus, costs)


@compiled
def _accumulate(total: np.ndarray, points: np.ndarray) -> None:
    for row in range(len(total)):
        for at in range(total.shape[1]):
            total[row, at] += points[row, at]


@compiled
def _record(
    buffer: _Buffer,
    points: np.ndarray,
    total: np.ndarray,
    costs: np.ndarray,
    clock: np.ndarray,
    every: np.ndarray,
) -> None:
    step, slot = clock[0], buffer.filled[0]
    if step % every[0]:
        return
    if slot == len(buffer.facts):
        raise RuntimeError("a stretch has more records than the buffer holds")
    for row in range(len(points)):
        kept = buffer.points[row, slot]
        for at in range(kept.shape[1]):
            kept[0, at] = points[row, at]
        for at in range(total.shape[1]):
            kept[1, at] = total[row, at] / step if step else points[row, at]
    buffer.facts[slot, 0] = step
    for at in range(len(costs)):
        buffer.facts[slot, 1 + at] = costs[at]
    buffer.filled[0] += 1


def _centre(perron: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each record's centroids, and the agents' disagreement."""
    centroids, consensus = np.zeros(rows.shape[1:]), np.zeros(rows.shape[1])
    _add_up(perron, rows, centroids, consensus)
    return centroids, consensus


@compiled(fastmath={"reassoc"})
def _add_up(
    perron: np.ndarray, rows: np.ndarray, centroids: np.ndarray, consensus: np.ndarray
) -> None:
    agents, records, views, width = rows.shape
    for agent in range(agents):
        for record in range(records):
            for view in range(views):
                for at in range(width):
                    centroids[record, view, at] += perron[agent] * rows[agent, record, view, at]
    for agent in range(agents):
        for record in range(records):
            square = 0.0
            for at in range(width):
                square += (rows[agent, record, 0, at] - centroids[record, 0, at]) ** 2
            consensus[record] += perron[agent] * square
