"""Weighted sums of rows: the arithmetic of both adapting and combining."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from dolmpi.compiled import inlined


@intrinsic
def _pointer(_: Any, address: Any, like: Any) -> Any:
    pointer = types.CPointer(like.dtype)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(pointer))

    return pointer(address, like), codegen


@inlined
def weighted_sum(
    out: np.ndarray,
    first: int,
    stop: int,
    sources: np.ndarray,
    offset: int,
    weights: np.ndarray,
) -> None:
    """out[first:stop] = sum of weights[t] * row[first:stop], the row at sources[t] + offset.

    Terms are added in order and without fused arithmetic, so the result is the same bits wherever
    the rows lie. Three terms share a pass over memory.
    """
    real, last = out.dtype.type, len(sources) - 1
    for term in range(0, last + 1, 3):
        second, third = min(term + 1, last), min(term + 2, last)
        a = _pointer(sources[term] + offset, out)
        b = _pointer(sources[second] + offset, out)
        c = _pointer(sources[third] + offset, out)
        u = real(weights[term])
        v = real(weights[second] if second > term else 0.0)
        w = real(weights[third] if third > second else 0.0)
        if term == 0:
            for at in range(np.uint64(first), np.uint64(stop)):
                out[at] = u * a[at] + v * b[at] + w * c[at]
        else:
            for at in range(np.uint64(first), np.uint64(stop)):
                out[at] += u * a[at] + v * b[at] + w * c[at]
