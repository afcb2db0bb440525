"""How a linear model does at each site and in each group, on the training and the test rows.

In policy evaluation, `rmse` is of the temporal differences, on the training rows.
"""

from typing import Any

import numpy as np

from dolmpi.data.shard import Shard
from dolmpi.problems import logistic
from dolmpi.problems.base import Breakdown
from dolmpi.problems.linear import ordered_pairs
from dolmpi.problems.pooled_rows import owners

Columns = dict[str, np.ndarray]
Ratios = dict[str, tuple[np.ndarray, np.ndarray]]  # each row's part of a sum, and of its divisor


def break_down(block: Any, z: np.ndarray) -> Breakdown:
    """Collective, for a `TabularBlock`. Agents send sums, and for `auc` by group their scores."""
    dataset, world, count = block.dataset, block.site.world, len(block.dataset.group_names)
    sites = {"site": np.array(dataset.site_names)} if dataset.site_names else {}
    groups = {"group": np.array(dataset.group_names)} if count else {}
    for prefix, shard in block.shards().items():
        scores = block.scores(shard, z)
        means, rates = _ratios(block, shard, scores)
        own = _columns(means, np.diff(shard.bounds), owners(shard))
        if block.output == "auc":
            own["auc"] = _areas(scores, shard.target > 0, own["rows"])
        parts = world.allgather(own)
        sites |= {prefix + name: np.concatenate([each[name] for each in parts]) for name in own}
        if count:
            pooled = _by_group(block, shard, scores, means | rates)
            groups |= {prefix + name: column for name, column in pooled.items()}
    rows = {"training": int(dataset.counts.sum()), "test": dataset.test_rows}
    return Breakdown({kind: count for kind, count in rows.items() if count}, sites, groups)


def _ratios(block: Any, shard: Shard, scores: np.ndarray) -> tuple[Ratios, Ratios]:
    """The usual means, and the rates by which groups of two classes are compared."""
    target, label = shard.target, block.dataset.encoding.label
    every = np.ones(len(target))
    if block.output == "auc":
        return {}, {}
    if not label.classes:
        return {"rmse": ((label.scale * (scores - target)) ** 2, every)}, {}
    if scores.ndim == 2:
        classes = target.astype(int)
        losses = np.logaddexp.reduce(scores) - scores[classes, np.arange(len(target))]
        return {"loss": (losses, every), "accuracy": (scores.argmax(0) == classes, every)}, {}
    chosen, is_positive = scores > 0, target > 0
    means = {}
    if block.output == "logistic":
        means["loss"] = logistic.losses(target * scores), every
    return means | {"accuracy": (chosen == is_positive, every)}, {
        "positive_rate": (chosen, every),
        "true_positive_rate": (chosen & is_positive, is_positive),
        "false_positive_rate": (chosen & ~is_positive, ~is_positive),
    }


def _columns(ratios: Ratios, rows: np.ndarray, cells: np.ndarray) -> Columns:
    sums = [np.bincount(cells, part, len(rows)) for pair in ratios.values() for part in pair]
    return _divided(ratios, rows, sums)


def _divided(ratios: Ratios, rows: np.ndarray, sums: list[np.ndarray]) -> Columns:
    columns = {"rows": rows.astype(int)}
    for name, above, below in zip(ratios, sums[::2], sums[1::2], strict=True):
        mean = above / np.where(below > 0, below, np.nan)
        columns[name] = np.sqrt(mean) if name == "rmse" else mean
    return columns


def _by_group(block: Any, shard: Shard, scores: np.ndarray, ratios: Ratios) -> Columns:
    world, count = block.site.world, len(block.dataset.group_names)
    per_row = [np.ones(len(shard.target)), *(part for pair in ratios.values() for part in pair)]
    rows, *sums = (block.sums(shard, [own], shard.groups, count)[0] for own in per_row)
    columns = _divided(ratios, rows, sums)
    if block.output == "auc":
        order = np.argsort(scores)
        if parts := world.gather((scores[order], shard.target[order] > 0, shard.groups[order])):
            pooled, is_positive, groups = map(np.concatenate, zip(*parts, strict=True))
            order = np.argsort(groups)
            columns["auc"] = _areas(pooled[order], is_positive[order], columns["rows"])
    return world.broadcast(columns)


def _areas(scores: np.ndarray, is_positive: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The AUC of each run of so many rows; ties count half."""

    def area(own: np.ndarray, chosen: np.ndarray) -> float:
        high, low = np.sort(own.compress(chosen)), np.sort(own.compress(~chosen))
        return ordered_pairs(high, low) / pairs if (pairs := len(high) * len(low)) else np.nan

    cuts = np.cumsum(sizes)[:-1]
    return np.array(list(map(area, np.split(scores, cuts), np.split(is_positive, cuts))))
