"""The maps of `projections`, for rows that are torch's tensors on any device."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dolmpi.engine.segments import StepSizeOf, present_step_size

Map = Callable[[Any], Any]


def clip(like: Any, lower: np.ndarray, upper: np.ndarray) -> Map:
    bounds = _on_device(like, lower), _on_device(like, upper)
    return lambda rows: rows.clamp(*bounds)


def onto_ball(like: Any, radius: float) -> Map:
    return lambda rows: rows * (radius / rows.norm(dim=1, keepdim=True).clamp(radius))


def soft_threshold(like: Any, weights: np.ndarray, step: StepSizeOf) -> Map:
    own = _on_device(like, weights)

    def shrunk(rows: Any) -> Any:
        reach = own * present_step_size(step)
        return rows - rows.clamp(-reach, reach)

    return shrunk


def onto_simplices(like: Any, edges: np.ndarray) -> Map:
    def nearest(part: Any) -> Any:
        """The level is the greatest of (the sum of the largest k entries - 1) / k."""
        sums = part.sort(descending=True).values.cumsum(-1)
        levels = (sums - 1) / part.new_ones(part.shape[-1]).cumsum(0)
        return (part - levels.amax(-1, keepdim=True)).clamp(0)

    return _by_simplex(nearest, edges)


def normalise_logarithms(like: Any, edges: np.ndarray) -> Map:
    return _by_simplex(lambda part: part.log_softmax(-1), edges)


def _by_simplex(function: Map, edges: np.ndarray) -> Map:
    import torch

    sizes = np.diff(edges).tolist()
    if len(set(sizes)) == 1:
        return lambda rows: function(rows.unflatten(1, (len(sizes), -1))).flatten(1)
    return lambda rows: torch.hstack([function(part) for part in rows.split(sizes, 1)])


def _on_device(like: Any, values: np.ndarray) -> Any:
    """On its device; and only one, if all are alike."""
    return like.new_tensor(values[:1] if (values == values[0]).all() else values)
