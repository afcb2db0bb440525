"""The stable step on a network, for agents whose gradients have Lipschitz constant 1."""

import numpy as np

from dolmpi.algorithms import Algorithm
from dolmpi.network import Network
from dolmpi.network.compression import FINE

ALONE = 1 / 3  # one optimistic agent is stable below 1 / 2
_MOST_ANALYSED = 300  # agents
_FIELDS = np.exp(1j * np.pi * np.linspace(-0.5, 0.5, 5))  # from pure descent to pure rotation


def mixing_gap(network: Network) -> float:
    """The share of agents' disagreement that an average step removes."""
    return (1 - network.radius) * _live(network)


def correction_rate(network: Network) -> float | None:
    """For exact diffusion, unless it is 1. Where disagreement circulates or links change, the
    correction must change no faster than agents come to agree."""
    options = network.options
    is_steady = network.is_balanced and not network.is_random and len(network.turns) == 1
    rate = 1.0 if is_steady else mixing_gap(network) * options.local_steps / 3
    if network.is_weakened:
        rate = min(rate, (options.damping or 1) / 2)
    return float(f"{rate / options.local_steps:.3g}") if rate < options.local_steps else None


def stable_step(algorithm: Algorithm, network: Network) -> float:
    """Disagreement that flips or circulates, as on a bipartite or a directed graph, can be
    amplified by a step, above all when tracking feeds it back."""
    if network.agents == 1:
        return ALONE
    # A correction adds up what a coarse codec loses, and gradients pass that to the next message.
    is_fed_back = (algorithm.tracking or algorithm.exact_diffusion) and network.codec_error > FINE
    return _linear_step(algorithm, network) * np.sqrt(1 - network.codec_error * bool(is_fed_back))


def _linear_step(algorithm: Algorithm, network: Network) -> float:
    gap = mixing_gap(network)
    is_corrected = algorithm.tracking or algorithm.exact_diffusion
    # A correction leaves each agent to its own field until the others' pull arrives.
    most = min(ALONE, np.sqrt(gap)) if is_corrected else ALONE
    options = network.options
    if algorithm.exact_diffusion:  # it combines by (I + W) / 2, which does not flip
        is_plain = not correction_rate(network)
        return most if is_plain else np.sqrt(gap / options.local_steps) / 3
    if network.agents > _MOST_ANALYSED or len(network.turns) > 1:
        return min(most, gap**1.5 / 3 if algorithm.tracking else np.sqrt(gap) / 3)
    modes = np.linalg.eigvals(network.A).round(9)
    modes = (modes + (1 - (options.damping or 1)) * (1 - modes)) ** options.gossip_rounds
    late = 2 if options.delay else int(bool(options.merge))
    step, tracking = 1.5 * ALONE, bool(algorithm.tracking)
    while step > 1e-9 and _growth(np.unique(modes), step, tracking, late) > 1 + 1e-9:
        step *= 0.8
    return min(most, step / 1.5 * (_live(network) if tracking else 1))


def _live(network: Network) -> float:
    options = network.options
    return (1 - options.link_failure) * (1 - options.sleep) ** 2 / options.local_steps


def _growth(modes: np.ndarray, step: float, tracking: bool, late: int) -> float:
    """The most by which a step of DOL multiplies a disturbance of alike agents, over the
    eigenvalues w of W. Its state is (z, z_old, the tracker's lead), and F(z) = h z.
    The tracker's exchange counts a step late if `late` is 1, and the iterate's too if it is 2."""
    w, h = np.meshgrid(modes, step * _FIELDS)
    v = w if tracking else np.ones_like(w)  # what combining the direction does to it
    one, zero = np.ones_like(w), np.zeros_like(w)
    both = (w * v, w, one)[late]
    rows = [
        [w - 2 * both * h, both * h, -both * tracking],
        [one, zero, zero],
        [2 * (v - 1) * h, (1 - v) * h, v * tracking],
    ]
    return abs(np.linalg.eigvals(np.moveaxis(np.array(rows), (0, 1), (-2, -1)))).max()
