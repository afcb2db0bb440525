"""Whether combination matrices mix, and to what weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dolmpi.errors import InputError
from dolmpi.network.links import Graph, Weights
from dolmpi.wording import listed

_FEW_AGENTS = 1000  # so few that any factorisation is quick


def cut_off(turns: Sequence[Graph | Weights]) -> np.ndarray:
    """The agents outside the largest strongly connected part of all the turns' links."""
    from scipy.sparse.csgraph import connected_components

    _, part = connected_components(_pattern(turns), connection="strong")
    return np.flatnonzero(part != np.bincount(part).argmax())


def check_mixing(turns: Sequence[Weights], names: Sequence[object], is_file: bool) -> None:
    from scipy.sparse.csgraph import shortest_path

    if len(outside := cut_off(turns)):
        hint = "; if that is a header, write it as source,target" * (is_file and len(outside) == 2)
        raise InputError(
            "the graph is not strongly connected: messages cannot pass both ways between "
            f"{listed(names[agent] for agent in outside)} and the other agents{hint}"
        )
    own_weights = [turn.values[turn.speakers == turn.listeners] for turn in turns]
    if len(turns) > 1:
        if not np.all(own_weights):
            raise InputError("in a schedule of matrices, every diagonal entry must be positive")
    elif not own_weights[0].any():
        (turn,) = turns
        depth = shortest_path(_pattern(turns), unweighted=True, indices=0).astype(int)
        period = np.gcd.reduce((depth[turn.speakers] + 1 - depth[turn.listeners])[turn.values > 0])
        if period > 1:
            raise InputError(
                f"A is not primitive: values would cycle with period {period} and never agree; "
                "give an agent a positive weight on itself"
            )


def perron_vector(turns: Sequence[Weights]) -> np.ndarray:
    """The p with A @ p = p and sum 1, which all the turns must share."""
    agents = turns[0].agents
    neighbourhoods = np.bincount(turns[0].listeners).astype(float)
    for guess in (np.ones(agents), neighbourhoods):  # doubly stochastic; averaging, undirected
        if _is_fixed(turns, guess, 1e-13):
            return guess / guess.sum()
    perron = _solve_perron(sum(turn.sparse() for turn in turns) / len(turns))
    if not (perron > 0).all() or (len(turns) == 1 and not _is_fixed(turns, perron, 1e-6)):
        raise InputError(
            "some agents have next to no influence on the others: their Perron weights are too "
            "small to compute; add links from them"
        )
    if not _is_fixed(turns, perron, 1e-6):
        raise InputError(
            "the schedule's matrices have different Perron vectors, so the objective would change "
            "from step to step; use undirected graphs with the Metropolis rule"
        )
    return perron


def is_balanced(turn: Weights, perron: np.ndarray) -> bool:
    """Whether A[l, k] p[k] = A[k, l] p[l] on every link."""
    reverse = np.argsort(turn.speakers * turn.agents + turn.listeners)
    flow = turn.values * perron[turn.listeners]
    same_links = np.array_equal(turn.speakers[reverse], turn.listeners) and np.array_equal(
        turn.listeners[reverse], turn.speakers
    )
    return same_links and np.allclose(flow, flow[reverse], rtol=1e-6, atol=0)


def _pattern(turns: Sequence[Graph | Weights]) -> Any:
    from scipy.sparse import csr_array

    speakers = np.concatenate([turn.speakers for turn in turns])
    listeners = np.concatenate([turn.listeners for turn in turns])
    return csr_array((np.ones(len(speakers)), (speakers, listeners)), (turns[0].agents,) * 2)


def _is_fixed(turns: Sequence[Weights], vector: np.ndarray, tolerance: float) -> bool:
    return all(np.allclose(turn.times(vector), vector, tolerance, 0) for turn in turns)


def _solve_perron(matrix: Any) -> np.ndarray:
    from scipy.sparse import eye_array
    from scipy.sparse.linalg import spsolve

    agents = matrix.shape[0]
    perron = np.full(agents, 1 / agents)
    # Well-connected graphs settle quickly and would fill a factorisation; the others do neither.
    for _ in range(2000 if agents > _FEW_AGENTS else 0):
        perron, last = (perron + matrix @ perron) / 2, perron
        if np.allclose(perron, last, 1e-14, 0):
            return perron / perron.sum()
    system = (eye_array(agents) - matrix).tocsc()
    perron = np.r_[1, spsolve(system[1:, 1:], matrix[1:, [0]].toarray())]
    return perron / perron.sum()
