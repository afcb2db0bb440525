"""How much of an exchange can count, when copies are only near their messages or arrive late."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from dolmpi.comm.codecs.coder import Coder, Shape, shapes_of
from dolmpi.comm.codecs.selection import LEFT_OUT
from dolmpi.comm.world import World
from dolmpi.engine.norms import squared_norms
from dolmpi.engine.segments import Segments
from dolmpi.errors import InputError
from dolmpi.network import Network
from dolmpi.network.compression import FINE, Codec, is_sparse, scheme

_SAMPLE, _LONGEST = 4096, 65536  # numbers


def calibrated(
    network: Network, segments: Segments, dtype: np.dtype, world: World, is_refined: bool = False
) -> Network:
    """Collective: the network with its codec's error and its `damping` filled in. The default
    solvers have each message refined until its error is small."""
    found = None
    if world.rank == 0:
        shapes = list(shapes_of([each for each in segments if not each.private]))
        error, share = measured(network.options.compression, shapes, dtype)
        if not error < 1 - 1e-5:
            raise InputError(
                f"the codec's error is {error:.3g} times the size of its input, so copies would "
                "never catch up; it must be below 1, so keep more, or scale down what is decoded"
            )
        if is_refined and error > FINE:
            error, share = FINE, share + measured("4bit", shapes, dtype)[1]
        found = error, min(share, 1), network.options.damping or _damping(network, error)
    error, share, damping = world.broadcast(found)
    network = network.changed(damping=damping)
    network.codec_error, network.codec_bytes = error, share
    return network


def measured(
    compression: str | Codec | None, shapes: Sequence[Shape], dtype: np.dtype
) -> tuple[float, float]:
    """On normal random numbers: the error in the worst of these tensors, as a share of its norm,
    and the share of their bytes that a message takes."""
    if not compression or not shapes:
        return 0.0, 1.0
    if isinstance(compression, Codec):
        trials = {shape: _trial(compression, shape, dtype) for shape in set(shapes)}
    else:
        has_rank = scheme(compression).rank
        sample = {
            own: own if has_rank and own[1:] else (min(math.prod(own), _LONGEST),) for own in shapes
        }
        trials = {shape: _known_trial(compression, sample[shape], dtype) for shape in sample}
    errors, shares = np.array([trials[shape] for shape in shapes]).T
    if is_sparse(compression):
        errors = np.maximum(errors, LEFT_OUT**0.5)  # random numbers would all be sent
    return float(errors.max()), float(np.average(shares, weights=list(map(math.prod, shapes))))


def _trial(compression: str | Codec, shape: Shape, dtype: np.dtype) -> tuple[float, float]:
    coder = Coder(compression, [shape], dtype)
    count = min(1 + _SAMPLE // coder.width, 64)
    rows = np.random.default_rng(0).standard_normal((count, coder.width), dtype)
    messages, lengths = coder.encode(rows, np.zeros((count, coder.remembers), dtype))
    coder.add(messages, errors := -rows, np.arange(count))
    return math.sqrt(
        squared_norms(errors).sum() / squared_norms(rows).sum()
    ), lengths.sum() / rows.nbytes


_known_trial = lru_cache(1024)(_trial)


def _damping(network: Network, error: float) -> float:
    """A mode of W whose eigenvalue w is far from 1 swings, so it makes messages large and their
    errors too. They return to it with a gain of error^2 |1 - w|^4 / (1 - |w|^2), which the
    smallest diagonal entry bounds, and so does the spectral gap."""
    options = network.options
    own = min(turn.values[turn.speakers == turn.listeners].min() for turn in network.turns)
    radius = 1 - network.spectral_gap if len(network.turns) == 1 else 1.0
    swing = min(2 * (1 - own), 1 + radius)  # the most that |1 - w| can be
    is_calm = error**2 * swing**4 <= max(4 * own * (1 - own), 1 - radius**2) / 2
    damping = 1.0 if error <= FINE and is_calm else 1 - error
    if error > FINE and not network.is_balanced:
        damping /= 3  # disagreement that circulates is pushed on by copies that lag behind it
    if (options.delay or options.merge or 0) == options.local_steps:
        # The next message then holds this one's pull, and that must die out by itself.
        damping *= 0.9 / max(swing, 0.9)
    return float(f"{damping:.2g}")
