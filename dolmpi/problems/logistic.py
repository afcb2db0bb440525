"""The logistic loss of many margins at once. The C library's exp and log take one number at a
time, and would be half of a pass over sparse rows; these series vectorise."""

import math

import numpy as np

from dolmpi.engine.jit import compiled, inlined

_LOG_2_HEAD, _LOG_2_TAIL = 0.693147180369123816490, 1.90821492927058770002e-10
_EXP_SERIES = np.array([1 / math.factorial(power) for power in range(13, -1, -1)])
_ATANH_SERIES = 1 / np.arange(33, 0, -2)
_FARTHEST = 300.0  # beyond it the slope is as good as zero, and products would be subnormal


@inlined
def decay(distance: float) -> float:
    """exp(-distance), as a power of two times the series of what is left."""
    exponent = -min(distance, _FARTHEST)
    halvings = np.rint(exponent * (1 / math.log(2)))
    rest, total = exponent - halvings * _LOG_2_HEAD - halvings * _LOG_2_TAIL, 0.0
    for term in range(len(_EXP_SERIES)):
        total = total * rest + _EXP_SERIES[term]
    return total * np.int64(np.int64(np.int32(halvings) + 1023) << 52).view(np.float64)


@inlined
def _log_of_one_plus(small: float) -> float:
    """2 atanh(small / (2 + small)), for a number from 0 to 1."""
    ratio, total = small / (2 + small), 0.0
    for term in range(len(_ATANH_SERIES)):
        total = total * (ratio * ratio) + _ATANH_SERIES[term]
    return 2 * ratio * total


@compiled
def write_misses(margins: np.ndarray, out: np.ndarray) -> None:
    """The chance given to the wrong class, 1 / (1 + exp(margin)): minus the loss's slope."""
    for at in range(len(margins)):
        small = decay(abs(margins[at]))
        out[at] = (small if margins[at] > 0 else 1.0) / (1 + small)


@compiled
def write_losses(margins: np.ndarray, out: np.ndarray) -> None:
    for at in range(len(margins)):
        out[at] = max(-margins[at], 0.0) + _log_of_one_plus(decay(abs(margins[at])))


def misses(margins: np.ndarray) -> np.ndarray:
    write_misses(margins, out := np.empty_like(margins))
    return out


def losses(margins: np.ndarray) -> np.ndarray:
    write_losses(margins, out := np.empty_like(margins))
    return out
