"""The gradients of sum_g y_g L_g(x) + l2 |w|^2 / 2, where L_g is the mean loss of group g."""

from typing import NamedTuple

import numpy as np

from dolmpi.data.shard import Shard
from dolmpi.engine.draws import uniform
from dolmpi.engine.jit import compiled, inlined
from dolmpi.engine.machine import EXACT, Query, sample_key
from dolmpi.problems.batches import CHUNK, prefetch_row, served_players
from dolmpi.problems.chunks import add_slopes, write_scores
from dolmpi.problems.logistic import write_losses, write_misses
from dolmpi.problems.pooled_rows import owners
from dolmpi.problems.softmax import write_chances

LOGISTIC, SOFTMAX, SQUARE = range(3)
_BELOW_ONE = 1 - 2.0**-52


class Strata(NamedTuple):
    """Batches draw a row in inverse proportion to its group's size, so rare groups are heard."""

    order: np.ndarray  # rows, sorted by agent and then by group
    starts: np.ndarray  # in `order`, of each agent's rows of each group
    shares: np.ndarray  # [agent, g]: its shares of groups 0 to g, added up


class GroupData(NamedTuple):
    train: Shard
    strata: Strata
    row_shares: np.ndarray  # one over each group's size
    weights: np.ndarray  # of the hosted agents, in the objective
    ridge: np.ndarray  # l2 for each entry of x, but 0 for an intercept
    fixed_y: np.ndarray  # the groups' weights, where agents hold no y
    loss: int
    intercept: bool
    batch: int
    drawn: np.ndarray  # room for a chunk's rows
    scores: np.ndarray  # for their scores, which become slopes
    room: np.ndarray  # for their targets, margins and losses


@inlined
def _draw_row(strata: Strata, agent: int, key: np.uint64, place: int, count: int) -> int:
    """Each place draws from its own slice of the shares, which steadies the mix of groups."""
    shares = strata.shares[agent]
    level = min((place + uniform(key, 2 * place)) / count, _BELOW_ONE) * shares[-1]
    low, high = 0, len(shares) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if shares[middle] > level else (middle + 1, high)
    cell = agent * len(shares) + low
    first, stop = strata.starts[cell], strata.starts[cell + 1]
    return strata.order[first + int(uniform(key, 2 * place + 1) * (stop - first))]


@inlined
def _differentiate(data: GroupData, count: int, wants_slopes: bool, wants_losses: bool) -> None:
    """Turn so many rows' scores into the slopes of their losses, and write those losses."""
    scores, targets, margins, losses = data.scores[0], data.room[0], data.room[1], data.room[2]
    if data.loss == SOFTMAX:
        write_chances(data.scores, targets[:count], losses)
        for at in range(count):
            data.scores[int(targets[at]), at] -= 1
    elif data.loss == SQUARE:
        for at in range(count):
            scores[at] -= targets[at]
            losses[at] = scores[at] * scores[at] / 2
    else:
        for at in range(count):
            margins[at] = targets[at] * scores[at]
        if wants_losses:
            write_losses(margins[:count], losses)
        if wants_slopes:
            write_misses(margins[:count], scores)
            for at in range(count):
                scores[at] *= -targets[at]


@compiled
def group_gradients(query: Query, data: GroupData) -> None:
    batch, size_x, slopes = data.batch, len(data.ridge), data.scores
    features, target, groups, bounds = data.train
    is_whole = batch == 0 or query.sampling == EXACT
    targets, factors, losses = data.room[0], data.room[1], data.room[2]
    for agent in range(len(query.points)):
        if not query.active[agent]:
            continue
        z, out = query.points[agent], query.out[agent]
        y, out_y = z[size_x:] if len(z) > size_x else data.fixed_y, out[size_x:]
        count = bounds[agent + 1] - bounds[agent] if is_whole else batch
        scale = (1 if is_whole else data.strata.shares[agent, -1] / count) / data.weights[agent]
        for draw in range(2):
            serves_x, serves_y = served_players(query, draw, batch)
            serves_y &= len(out_y) > 0
            if not (serves_x or serves_y):
                continue
            for at in range(size_x if serves_x else 0):
                out[at] = data.ridge[at] * z[at]
            if serves_y:
                out_y[:] = 0.0
            key = sample_key(query, agent, draw)
            for start in range(0, count, CHUNK):
                rows = data.drawn[: min(CHUNK, count - start)]
                for at in range(len(rows)):
                    rows[at] = bounds[agent] + start + at
                for at in range(0 if is_whole else len(rows)):
                    rows[at] = _draw_row(data.strata, agent, key, start + at, count)
                    prefetch_row(data.train, rows[at])
                write_scores(features, rows, z, data.intercept, slopes)
                for at, row in enumerate(rows):
                    targets[at] = target[row]
                _differentiate(data, len(rows), serves_x, serves_y)
                for at, row in enumerate(rows):
                    group = np.uint64(groups[row])
                    share = scale * data.row_shares[group] if is_whole else scale
                    factors[at] = share * y[group]
                    if serves_y:
                        out_y[group] += share * losses[at]
                if serves_x:
                    for line in range(len(slopes)):
                        for at in range(len(rows)):
                            slopes[line, at] *= factors[at]
                    add_slopes(features, rows, slopes, data.intercept, out)


def stratify(train: Shard, sizes: np.ndarray) -> Strata:
    cells = owners(train) * len(sizes) + train.groups
    counts = np.bincount(cells, minlength=(len(train.bounds) - 1) * len(sizes))
    shares = np.cumsum(counts.reshape(-1, len(sizes)) / sizes, axis=1)
    return Strata(np.argsort(cells, kind="stable"), np.append(0, counts.cumsum()), shares)
