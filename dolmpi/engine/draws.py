"""Counter-based random numbers: each is a hash of its key and its place, and needs no state.

Keys derive from the seed, the agent and the step, so draws depend neither on the number of ranks
nor on a resume. The hash is SplitMix64's; normals come from a 256-layer ziggurat.
"""

import math

import numpy as np

from dolmpi.engine.jit import compiled, inlined

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
DISTRIBUTIONS = "uniform", "normal"
_LAYERS = 256
_TAIL = 3.6541528853610088  # where the base layer ends, for 256 layers


def _layer_edges() -> np.ndarray:
    """Half-widths of equal-area layers under exp(-x^2 / 2), from the base up."""
    height = math.exp(-(_TAIL**2) / 2)
    area = _TAIL * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    edges = [area / height, _TAIL]
    while len(edges) < _LAYERS:
        height += area / edges[-1]
        edges.append(math.sqrt(-2 * math.log(height)))
    return np.array([*edges, 0.0])


_EDGES = _layer_edges()
_HEIGHTS = np.exp(-(_EDGES**2) / 2)


def root_key(seed: int, purpose: int) -> np.uint64:
    return np.random.SeedSequence([seed, purpose]).generate_state(1, np.uint64)[0]


@inlined
def subkey(key: np.uint64, place: int) -> np.uint64:
    """64 random bits, which also serve as the key of a further stream."""
    bits = np.uint64(key) + (np.uint64(place) + np.uint64(1)) * _GOLDEN
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inlined
def uniform(key: np.uint64, place: int) -> float:
    """Uniform on [0, 1)."""
    return np.int64(subkey(key, place) >> np.uint64(11)) * 2.0**-53  # type: ignore[return-value]


@inlined
def normal(key: np.uint64, place: int) -> float:
    """Standard normal."""
    bits = subkey(key, place)
    layer, value = _candidate(bits)
    if abs(value) < _EDGES[layer + 1]:
        return value
    return _normal_at_edge(bits)


@inlined
def _candidate(bits: np.uint64) -> tuple[int, float]:
    layer = np.int64(bits & np.uint64(_LAYERS - 1))
    return layer, (np.int64(bits) >> 10) * 2.0**-53 * _EDGES[layer]  # type: ignore[return-value]


@compiled
def _normal_at_edge(bits: np.uint64) -> float:
    while True:
        layer, value = _candidate(bits)
        if abs(value) < _EDGES[layer + 1]:
            return value
        if layer == 0:
            while True:
                beyond = -math.log1p(-uniform(bits, 1)) / _TAIL
                if -2 * math.log1p(-uniform(bits, 2)) > beyond**2:
                    return math.copysign(_TAIL + beyond, value)
                bits = subkey(bits, 0)
        height = _HEIGHTS[layer] + uniform(bits, 1) * (_HEIGHTS[layer + 1] - _HEIGHTS[layer])
        if height < math.exp(-(value**2) / 2):
            return value
        bits = subkey(bits, 0)
