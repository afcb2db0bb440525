"""Why iterates have blown up, from how sampled fields change on the way that they took."""

from typing import NamedTuple

import numpy as np

from dolmpi.algorithms.sampled.space import SampledSpace


class Diagnosis(NamedTuple):
    """Changes of the field against the move that makes them, in the metric of the step sizes."""

    slopes: np.ndarray  # of the mean field, in each segment
    pull: float  # the part of that along the move; below zero it repels
    noise: float  # the variance of one sample's slope


def diagnose(
    space: SampledSpace, safe: np.ndarray, z: np.ndarray, mu: np.ndarray, reach: float
) -> Diagnosis:
    """Collective: from `safe`, as far as `reach` towards z."""
    root, fields = space.spread(np.sqrt(mu)), space.fields(safe)
    way = (z - safe) / root
    way = np.where((abs(way) < 1e100).all(axis=1, keepdims=True), way, -root * fields)
    lengths = np.sqrt(space.squares(way).sum(axis=1, keepdims=True))
    there = space.project(safe + root * way * np.where(lengths > 0, reach / lengths, 0))
    first, second = (root * space.change(safe, fields, there) for _ in range(2))
    way, apart = (there - safe) / root, first - second
    pairs = (first, second), ((first + second) / 2, way), (apart, apart), (way, way)
    products = np.stack([space.squares(a + b) - space.squares(a - b) for a, b in pairs], axis=1)
    (means,) = space.means(products)
    squares, pulls, scatter = np.nan_to_num(means[:3] / means[3].sum(), posinf=0, neginf=0)
    return Diagnosis(np.sqrt(squares.clip(0)), pulls.sum(), scatter.sum() * space.samples / 2)
