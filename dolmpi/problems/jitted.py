"""Users' numba gradients, called from the compiled step.

Each agent has one `Call` a player, made once, on views of its start. A cached kernel runs them all,
having noted how far this step's buffers lie from the starts. Only the kernels of `_kernel` see a
user's types, and those are never cached on disk.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numba import njit
from numba.core.errors import NumbaError
from numba.extending import is_jitted

from dolmpi.engine.jit import compiled, unpinned
from dolmpi.engine.jit.calls import Call
from dolmpi.engine.jit.frames import frame_of
from dolmpi.engine.jit.intrinsics import (
    GENERATOR_FIELDS,
    as_generator,
    enter_blaming,
    generator_words,
    moved,
)
from dolmpi.engine.machine import Query
from dolmpi.errors import InputError
from dolmpi.problems.base import Block
from dolmpi.problems.local import Local, fills_out, takes_data

MOST_POINTS = 64  # at which an algorithm may ask for gradients on one sample


class JittedAgents:
    """Those of a block's agents whose functions can run without Python."""

    def __init__(
        self, block: Block, agents: Sequence[Local], generators: Sequence[np.random.Generator]
    ) -> None:
        self._start = block.start
        self._request = np.zeros(1 + 2 * MOST_POINTS, np.int64)  # a count, then pairs of offsets
        self.calls: dict[int, list[Call]] = {}  # by row, for x and for y
        self.obstacles: dict[int, str] = {}  # by row, why the others need Python
        for row, local in enumerate(agents):
            plain = [name for name, each in local.functions().items() if not is_jitted(each)]
            if not local.grad_x:
                self.obstacles[row] = "functions are not grad_x and grad_y"
                continue
            if plain:
                self.obstacles[row] = f"{plain[0]} is not a numba function"
                continue
            words = (
                generator_words(generators[row]) if local.sample else (0,) * len(GENERATOR_FIELDS)
            )
            try:
                self.calls[row] = [self._call(block, row, local, side, words) for side in (0, 1)]
            except NumbaError:
                self.obstacles[row] = "functions cannot be compiled into one call"
            except (TypeError, ValueError):
                self.obstacles[row] = "data is not arrays, 64-bit numbers and tuples of these"
        frames = [
            (block.site.hosted[row], side, row, frame_of(call))
            for row, calls in self.calls.items()
            for side, call in enumerate(calls)
        ]
        self._frames = np.array(frames, np.int64)

    def answer(self, queries: Sequence[Query]) -> Call:
        """The op that answers the queries for these agents, from one fresh sample."""
        if len(queries) > MOST_POINTS:
            raise InputError(f"numba gradients take at most {MOST_POINTS} points on one sample")
        arrays = tuple(array for query in queries for array in (query.points, query.out))
        assert all(array.flags.c_contiguous for array in arrays)
        offsets = [array.ctypes.data - self._start.ctypes.data for array in arrays]
        request = np.array([len(queries), *offsets])
        wants, active = (queries[0].wants_x, queries[0].wants_y), queries[0].active
        call = Call(_answer, self._frames, wants, active, request, self._request)
        call.needs = arrays
        return call

    def _call(
        self, block: Block, row: int, local: Local, side: int, generator: tuple[int, ...]
    ) -> Call:
        start = block.start[row]
        x, y = block.split(start)
        x.flags.writeable = y.flags.writeable = False
        has_data = local.data is not None
        kernel = _kernel((local.grad_x, local.grad_y)[side], local.sample, has_data, "xy"[side])
        out, data = block.split(start)[side], local.data if has_data else ()
        call = Call(kernel, self._request, x, y, out, data, generator)
        frame_of(call)  # compiles it, and so finds what numba cannot take
        return call


@compiled
def _answer(
    frames: np.ndarray,
    wants: tuple[bool, bool],
    active: np.ndarray,
    request: np.ndarray,
    posted: np.ndarray,
) -> None:
    for at in range(len(request)):
        posted[at] = request[at]
    for at in range(len(frames)):
        if wants[frames[at, 1]] and active[frames[at, 2]]:
            enter_blaming(frames[at, 3], frames[at, 0])


@lru_cache(maxsize=64)  # a kernel keeps the arrays of its functions' closures
def _kernel(gradient: Any, sample: Any, has_data: bool, player: str) -> Any:
    """One agent's gradient for one player, at each requested point. numba prunes the flags."""
    gradient, fills = unpinned(gradient), fills_out(gradient)
    draws, from_data = sample is not None, sample is not None and takes_data(sample)
    wrong_shape = f"grad_{player} returned an array that does not have {player}'s shape"

    @njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
    def kernel(request: Any, x0: Any, y0: Any, out0: Any, given: Any, generator: Any) -> None:
        data = given if has_data else None
        if from_data:
            batch = sample(as_generator(generator), data)
        elif draws:
            batch = sample(as_generator(generator))
        else:
            batch = data
        for query in range(request[0]):
            points, out = request[1 + 2 * query], moved(out0, request[2 + 2 * query])
            x, y = moved(x0, points)[()], moved(y0, points)[()]
            if fills:
                out.fill(0)
                gradient(x, y, batch, out)
            else:
                value = np.asarray(gradient(x, y, batch))
                if value.shape != out.shape and not value.size == out.size == 1:
                    raise InputError(wrong_shape)
                for at in range(out.size):
                    out.flat[at] = value.flat[at]

    return kernel
