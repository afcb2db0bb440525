"""One agent's own functions, and calling them from Python."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
from numba.extending import is_jitted

from dolmpi.engine.jit import unpinned
from dolmpi.errors import InputError

Gradient = Callable[..., Any]


@dataclass(frozen=True)
class Local:
    """One agent's objective: by `grad_x` and `grad_y`, by `gradients`, or as an `objective`.

    Each function takes the problem's variables in their order, such as x and y, and then a batch.
    The variables are read-only, and valid only during the call. A gradient may be an array, a list,
    a number, or a torch or jax array. An exception or a wrong shape names the agent, and a NaN
    ends the run as `diverged`.

    Agent k's `rng` is `default_rng(SeedSequence(seed, spawn_key=[k]))`, and checkpoints hold its
    state. With `sample`, the metric `stationarity` comes from one batch an agent: the latest, or
    for a compiled agent the next. So `tol` must then be met at five checks in a row.

    Args:
        grad_x, grad_y: each gives the gradient in that player's shape. If these and `sample` are
            numba's, the agent needs no Python in a step, and may fill a fourth parameter, `out`,
            which starts at zero.
        sample: `sample(rng)` or `sample(rng, data)` draws a batch: for `grad_x` and then for
            `grad_y`, or one for all variables. Without it the gradients must be exact.
        gradients: gives a tuple with each variable's gradient, or the only one's by itself. They
            need not be of one function, so this also poses games and variational inequalities.
        objective: takes torch tensors and gives one number, which torch differentiates. It runs
            on the device of `x0`, if that is a tensor.
        data: `sample`'s second argument or, without `sample`, the batch. For numba it is an
            array, a number or a tuple of these. A compiled `sample` must not change it, since the
            monitor calls `sample` too.
        rows: the agent's share of the pooled data. If no agent gives it, shares are equal.
        x0, y0, starts: this agent's own start; `starts` is by the variables' names.
        sets: this agent's own sets for private variables, by name.

    Examples:
        >>> pair = dm.Local(grad_x=lambda x, y, batch: y + x, grad_y=lambda x, y, batch: x)
        >>> same = dm.Local(gradients=lambda x, y, batch: (y + x, x))
        >>> by_torch = dm.Local(objective=lambda x, y, batch: x @ y + x @ x / 2)
    """

    grad_x: Gradient | None = None
    grad_y: Gradient | None = None
    sample: Callable[..., Any] | None = None
    _: KW_ONLY
    gradients: Gradient | None = None
    objective: Callable[..., Any] | None = None
    data: Any = None
    rows: float | None = None
    x0: Any = None
    y0: Any = None
    starts: Mapping[str, Any] = field(default_factory=dict)
    sets: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        given = self.functions()
        if given.keys() - {"sample"} not in ({"grad_x", "grad_y"}, {"gradients"}, {"objective"}):
            raise InputError("Local needs grad_x and grad_y, or else gradients, or else objective")
        for name, function in given.items():
            if not callable(function):
                raise InputError(f"{name} must be a function, not {type(function).__name__}")
        if not (isinstance(self.starts, Mapping) and isinstance(self.sets, Mapping)):
            raise InputError("starts and sets must be dicts, by the variables' names")

    def functions(self) -> dict[str, Any]:
        names = "grad_x", "grad_y", "gradients", "objective", "sample"
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


def takes_data(sample: Any) -> bool:
    """Whether it is sample(rng, data)."""
    return len(_required(sample)) == 2


def fills_out(gradient: Any) -> bool:
    return is_jitted(gradient) and _required(gradient)[3:] == ["out"]


def _required(function: Any) -> list[str]:
    try:
        parameters = inspect.signature(getattr(function, "py_func", function)).parameters.values()
    except ValueError:  # a function written in C need not say
        return []
    return [p.name for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]


def drawer(local: Local, generator: np.random.Generator) -> tuple[Any, tuple[Any, ...]] | None:
    """The function that draws the agent's next batch, and its arguments."""
    if local.sample is None:
        return None
    return local.sample, (generator, local.data) if takes_data(local.sample) else (generator,)


def callable_on_views(
    gradient: Gradient, shapes: tuple[tuple[int, ...], ...], side: int
) -> Gradient:
    """The gradient as a function of two arrays and a batch that returns its value."""
    if is_jitted(gradient):
        gradient = unpinned(gradient)
    if fills_out(gradient):

        def filled(x: np.ndarray, y: np.ndarray, batch: Any) -> np.ndarray:
            out = np.zeros(shapes[side], x.dtype)
            returned = gradient(x[()], y[()], batch, out)
            if returned is not None and not np.shares_memory(returned, out):
                raise InputError("a gradient that takes out must fill it, not return a new value")
            return out

        return filled
    if () in shapes:  # a player that is one number gets it as a number
        return lambda x, y, batch: gradient(x[()], y[()], batch)
    return gradient


def as_gradient(value: Any, shape: tuple[int, ...], function: str, variable: str) -> np.ndarray:
    """A gradient that came as a list, a number, or another library's array."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"{function} returned parts of unequal sizes; join them") from None
    if array.dtype.kind not in "fiub":
        found = f"{array.dtype} entries" if array.ndim else repr(type(value).__name__)
        found = "None" if value is None else found
        raise InputError(f"{function} returned {found}, but {variable} is real, of shape {shape}")
    if array.shape != shape and not array.size == math.prod(shape) == 1:
        raise InputError(
            f"{function} returned shape {array.shape}, but {variable} has shape {shape}"
        )
    return array.reshape(shape)
