"""`test = 0.2`: which rows each agent keeps out of training."""

import numpy as np

_STREAM = 0x7E57  # keeps the choice apart from the split and the agents' own random numbers


def held_out(share: float, seed: list[int], owners: np.ndarray, *strata: np.ndarray) -> np.ndarray:
    """True for that share of each owner's rows, and as nearly of each stratum's among them, such
    as a class's. Every owner and every stratum keeps a row to train on."""
    shuffled = np.random.default_rng([_STREAM, *seed]).permutation(len(owners))
    order = np.lexsort((shuffled, *strata, owners))
    places = np.arange(len(order)) - np.searchsorted(owners[order], owners[order])
    is_held = np.empty(len(order), bool)
    is_held[order] = np.floor((places + 1) * share + 0.5) > np.floor(places * share + 0.5)
    for codes in (owners, *strata):
        _, first, places = np.unique(codes, return_index=True, return_inverse=True)
        is_held[first[np.bincount(places, ~is_held) == 0]] = False
    return is_held
