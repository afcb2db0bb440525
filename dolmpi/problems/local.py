"""One agent's own functions, and calling them from Python."""

import inspect
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numba
import numpy as np
from numba.extending import is_jitted

from dolmpi.errors import InputError

Gradient = Callable[..., Any]

_unpinned: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


@dataclass(frozen=True)
class Local:
    """One agent's objective, by `grad_x(x, y, batch)` and `grad_y(x, y, batch)`. x and y are
    read-only and valid only during the call.

    `sample(rng)` or `sample(rng, data)` draws a batch, once a step for x and then once for y.
    Without it the gradients must be exact, and their `batch` is `data`. `rows` is the agent's
    share of the pooled data. If all its functions are numba's, the agent needs no Python in a
    step; such a gradient may also fill a fourth parameter, `out`, which starts at zero.
    """

    grad_x: Gradient
    grad_y: Gradient
    sample: Callable[..., Any] | None = None
    _: KW_ONLY
    data: Any = None
    rows: float | None = None
    x0: Any = None  # this agent's own start
    y0: Any = None

    def __post_init__(self) -> None:
        for name, function in self.functions().items():
            if not callable(function):
                raise InputError(f"{name} must be a function, not {type(function).__name__}")

    def functions(self) -> dict[str, Any]:
        sampling = {} if self.sample is None else {"sample": self.sample}
        return {"grad_x": self.grad_x, "grad_y": self.grad_y, **sampling}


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


def unpinned(function: Any) -> Any:
    """A numba function without its declared signatures, which would refuse read-only arrays."""
    if function._can_compile:
        return function
    if function not in _unpinned:
        _unpinned[function] = numba.jit(function.py_func, **function.targetoptions)
    return _unpinned[function]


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


def as_gradient(value: Any, shape: tuple[int, ...], player: str) -> np.ndarray:
    """A gradient that came as a list, a number, or another library's array."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"grad_{player} returned parts of unequal sizes; join them") from None
    if array.dtype.kind not in "fiub":
        found = f"{array.dtype} entries" if array.ndim else repr(type(value).__name__)
        found = "None" if value is None else found
        raise InputError(f"grad_{player} returned {found}, but {player} is real, of shape {shape}")
    if array.shape != shape and not array.size == math.prod(shape) == 1:
        raise InputError(
            f"grad_{player} returned shape {array.shape}, but {player} has shape {shape}"
        )
    return array.reshape(shape)
