"""What problems on rows of data share: their spec keys, loading, and drawing batches."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from dolmpi.compiled import compiled, inlined
from dolmpi.data.dataset import Dataset, Shard, TableOptions, count_files
from dolmpi.data.rows import Rows, prefetch, row_add, row_dot
from dolmpi.engine.draws import uniform
from dolmpi.engine.machine import EXACT, Query, sample_key
from dolmpi.options import option
from dolmpi.problems.base import Block, Problem, Sets
from dolmpi.problems.basis import Basis, condition_features
from dolmpi.problems.site import Site

# The logistic loss bends by 1/4 at a margin of zero, and by about this at a trained model's.
# Steps from it are stable even at the start, since descent tolerates twice what rotation does.
LOGISTIC_BEND = 0.14

_PREFETCHED_ROWS = 128
_MEASURED_ROWS, _ITERATIONS = 4096, 10  # of the power iteration, for each agent


@dataclass(frozen=True, kw_only=True, eq=False)
class TabularProblem(Problem, TableOptions):
    batch: int | Literal["all"] = option(
        32, 'rows an agent draws for each gradient; "all" is exact', at_least=1, at_most=10**7
    )

    def agents(self) -> int | None:
        return count_files(self.data) or None

    @property
    def may_change_variables(self) -> bool:
        """Not where the user wants the numbers as they are, or has constrained the variables."""
        return self.scale and not (self.x_set or self.y_set)


class TabularBlock(Block):
    """x starts with a weight for each feature and then, if there is one, the intercept."""

    intercept = False
    output = "linear"  # how `predict` reads a score: "linear", "logistic" or "auc"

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
        self.basis = Basis(np.eye(0), np.ones(dataset.train.features.width))
        self.evaluation_cost = self.cost_of(passes=2)

    def cost_of(self, passes: float) -> float:
        """Of so many passes over an agent's rows, and a pause, in steps."""
        rows = self.dataset.counts.mean()
        return 5 + passes * rows / (self.batch or rows)

    def shards(self) -> dict[str, Shard]:
        """The training rows and any test rows, by the prefix of their metrics."""
        both = {"": self.dataset.train, "test_": self.dataset.test}
        return {prefix: shard for prefix, shard in both.items() if shard}

    def scores(self, shard: Shard, z: np.ndarray) -> np.ndarray:
        return linear_scores(shard.features, z, self.intercept)

    def means(self, shard: Shard, **per_row: np.ndarray) -> dict[str, float]:
        """Collective: each quantity's mean over all agents' rows, on rank 0."""
        *sums, rows = self.sums(shard, [*per_row.values(), np.ones(len(shard.target))])[:, 0]
        return {name: total / max(rows, 1) for name, total in zip(per_row, sums, strict=True)}

    def sums(
        self, shard: Shard, per_row: list[np.ndarray], groups: Any = 0, count: int = 1
    ) -> np.ndarray:
        """Collective: each quantity's sum over all agents' rows in each group, on rank 0."""
        hosted, cells = len(self.start), owners(shard) * count + groups
        own = [np.bincount(cells, values, hosted * count).reshape(hosted, -1) for values in per_row]
        return self.site.pool(np.stack(own, axis=1).astype(float), np.ones(self.site.agents))

    def row_curvatures(self, weights: Any = 1.0, features: Rows | None = None) -> np.ndarray:
        """Each hosted agent's curvature of the mean of weight * score^2 / 2, as batches feel it."""
        mean, single = self.row_spectra(weights, features)
        return mean + single / (self.batch or np.inf)

    def row_spectra(self, weights: Any = 1.0, features: Rows | None = None) -> np.ndarray:
        """That curvature over all of an agent's rows, and for a single one."""
        train = self.dataset.train
        weights = np.full(len(train.target), weights, float)
        return _curvatures(features or train.features, train.bounds, weights, self.intercept)

    def split(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y = super().split(z)
        return self.basis.weights(x), y

    def condition(self, problem: TabularProblem, l2: float = 0.0) -> None:
        """Collective: train in a basis that converges faster, given a ridge penalty of `l2`."""
        if problem.may_change_variables:
            self.basis = condition_features(self.site, self.dataset, self.batch, l2)

    def fingerprints(self) -> list[str]:
        return self.dataset.digests

    def model(self) -> dict[str, Any]:
        return {
            "encoding": self.dataset.encoding.to_json(),
            "output": self.output,
            "intercept": self.intercept,
            "positive_share": self.dataset.positive_share,
        }


def owners(shard: Shard) -> np.ndarray:
    """Each row's agent, counted from the first that this rank hosts."""
    return np.repeat(np.arange(len(shard.bounds) - 1), np.diff(shard.bounds))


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


@inlined
def served_players(query: Query, draw: int, size: int) -> tuple[bool, bool]:
    """Whether a step's draw 0 or 1 serves x, and y. Exact gradients share a single pass."""
    y_draw = 0 if size == 0 or query.sampling == EXACT else 1
    return query.wants_x and draw == 0, query.wants_y and draw == y_draw


@inlined
def row_score(features: Rows, row: int, z: np.ndarray, intercept: bool) -> float:
    return row_dot(features, row, z) + (z[features.width] if intercept else 0.0)


@inlined
def add_slope(features: Rows, row: int, slope: float, out: np.ndarray, intercept: bool) -> None:
    """Add the gradient of slope * `row_score`."""
    row_add(features, row, slope, out)
    if intercept:
        out[features.width] += slope


@inlined
def logistic_loss(margin: float) -> float:
    return max(-margin, 0.0) + math.log1p(math.exp(-abs(margin)))


@inlined
def logistic_slope(margin: float) -> float:
    return -1 / (1 + math.exp(margin))


@compiled(allocates=True)
def linear_scores(features: Rows, weights: np.ndarray, intercept: bool) -> np.ndarray:
    scores = np.empty(len(features.starts) - 1)
    for row in range(len(scores)):
        scores[row] = row_score(features, row, weights, intercept)
    return scores


@compiled(allocates=True)
def _curvatures(
    features: Rows, bounds: np.ndarray, weights: np.ndarray, intercept: bool
) -> np.ndarray:
    """For each agent, the top eigenvalue of the mean of weight * row row^T; and one row's own,
    averaged with itself as the weight, so that the rare large rows that upset a step count."""
    found, width = np.zeros((2, len(bounds) - 1)), features.width + 1
    direction, image = np.empty(width), np.empty(width)
    for agent in range(len(bounds) - 1):
        first, stop = bounds[agent], bounds[agent + 1]
        total, squares = 1e-300, 0.0
        for row in range(first, stop):
            size = 1.0 * intercept
            for at in range(features.starts[row], features.starts[row + 1]):
                size += features.values[at] * features.values[at]
            size *= weights[row]
            total, squares = total + size, squares + size * size
        found[1, agent] = squares / total
        for at in range(width):
            image[at] = uniform(np.uint64(0), at) - 0.25
        stride, norm = (stop - first) // _MEASURED_ROWS + 1, 1.0
        for _ in range(_ITERATIONS):
            for at in range(width):
                direction[at], image[at] = image[at] / norm, 0.0
            for row in range(first, stop, stride):
                slope = weights[row] * row_score(features, row, direction, intercept)
                add_slope(features, row, slope * stride / (stop - first), image, intercept)
            square = 1e-300
            for at in range(width):
                square += image[at] * image[at]
            found[0, agent] = norm = math.sqrt(square)
    return found
