"""What problems on rows of data share: their spec keys, loading, and drawing batches."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from dolmpi.compiled import compiled, inlined
from dolmpi.data.dataset import Dataset, Shard, TableOptions, count_files
from dolmpi.data.rows import Rows, prefetch, row_dot
from dolmpi.engine.draws import uniform
from dolmpi.engine.machine import EXACT, Query, sample_key
from dolmpi.options import option
from dolmpi.problems.base import Block, Problem, Sets
from dolmpi.problems.site import Site

_PREFETCHED_ROWS = 128


@dataclass(frozen=True, kw_only=True, eq=False)
class TabularProblem(Problem, TableOptions):
    batch: int | Literal["all"] = option(
        32, 'rows an agent draws for each gradient; "all" is exact', at_least=1, at_most=10**7
    )

    def agents(self) -> int | None:
        return count_files(self.data) or None


class TabularBlock(Block):
    def __init__(
        self,
        problem: TabularProblem,
        site: Site,
        dataset: Dataset,
        x0: np.ndarray,
        y0: np.ndarray,
        sets: Sets = (None, None),
    ) -> None:
        """Every agent starts at (x0, y0)."""
        x0, y0 = (np.broadcast_to(start, (len(site.hosted), *start.shape)) for start in (x0, y0))
        super().__init__(problem, site, x0, y0, dataset.counts, sets)
        self.dataset, self.notes = dataset, dataset.notes
        self.batch = 0 if problem.batch == "all" else problem.batch  # as kernels take it
        self.noisy = self.batch > 0
        self.evaluation_cost = 5 + 2 * dataset.counts.mean() / (self.batch or np.inf)

    def fingerprints(self) -> list[str]:
        return self.dataset.digests

    def model(self) -> dict[str, Any]:
        return {"encoding": self.dataset.encoding.to_json()}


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
    # Drawn rows are rarely in cache. Asking for them all at once overlaps the waits.
    features, ahead = shard.features, 0 if is_whole else min(size, _PREFETCHED_ROWS)
    for place in range(ahead):
        row = batch_row(batch, place)
        start, last = features.starts[row], features.starts[row + 1] - 1
        prefetch(shard.target, row)
        prefetch(features.values, start)
        prefetch(features.values, (start + last) // 2)
        prefetch(features.values, last)
        if len(features.columns):
            prefetch(features.columns, start)
            prefetch(features.columns, last)
    return batch


@inlined
def batch_row(batch: Batch, place: int) -> int:
    return batch.first + (place if batch.is_whole else int(uniform(batch.key, place) * batch.rows))


@compiled
def linear_scores(features: Rows, weights: np.ndarray) -> np.ndarray:
    scores = np.empty(len(features.starts) - 1)
    for row in range(len(scores)):
        scores[row] = row_dot(features, row, weights)
    return scores
