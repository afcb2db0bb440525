"""The network that is left when agents are gone."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from dolmpi.errors import InputError
from dolmpi.network import links, spectrum
from dolmpi.network.network import Network


def mended(network: Network, absent: Sequence[int]) -> Network:
    """Whoever listened to an absent agent listens to that agent's speakers in its place.

    This is the stochastic complement of A. It stays connected, symmetric if A was, and keeps the
    ratios of the Perron weights.
    """
    if not set(absent) < set(range(network.agents)):
        raise InputError(
            f"without must name some of the agents 0 to {network.agents - 1}, and not all"
        )
    matrices = [turn.sparse().tocsr() for turn in network.turns]
    turns = [_complement(matrix, absent) for matrix in matrices]
    if len(spectrum.cut_off(turns)):
        # An absent agent passed messages on from one turn of the schedule to another.
        turns = [_complement(sum(matrices[1:], matrices[0]) / len(matrices), absent)]
    smaller = Network.__new__(Network)
    smaller.agents, smaller.sources, smaller.turns = turns[0].agents, [None], turns
    slow = network.options.slow_agents
    slow = slow and tuple(own - sum(at < own for at in absent) for own in slow if own not in absent)
    smaller.options = dataclasses.replace(network.options, agents=smaller.agents, slow_agents=slow)
    smaller.names = [name for agent, name in enumerate(network.names) if agent not in absent]
    smaller.perron = spectrum.perron_vector(turns)
    return smaller


def _complement(matrix: Any, absent: Sequence[int]) -> links.Weights:
    for agent in sorted(absent, reverse=True):
        others = np.delete(np.arange(matrix.shape[0]), agent)
        heard, told = matrix[others][:, [agent]], matrix[[agent]][:, others]
        matrix = matrix[others][:, others]
        if total := heard.sum():
            matrix = matrix + heard @ told / total
    return links.from_matrix(matrix)
