"""Choosing stable step sizes from the problem's curvature and the network.

The size is a third of 1 / L. L is the largest curvature that any agent feels, after its gradient is
scaled by its share of the rows over its Perron weight. Problems on tables compute it, and for
others it is measured near the start. The step shrinks where the network would amplify
disagreement, as tracking does on a bipartite graph or a directed ring.

The correction is exact diffusion on a fixed, balanced network, and tracking on others. With exact
gradients and no `steps`, every built-in algorithm but Adam gets one, and runs until the default
test is met. Otherwise only DOL does, unless that would cut its step too far. Setting either key, or
a `schedule`, turns this off.

Where noise or a bias remains, the step decays along a cosine to 1%, and a run that is extended goes
on at that size. With `tol` the decay is `inverse`, over a horizon of at most 1,000 steps.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from dolmpi.algorithms import ALGORITHMS, DOL, Algorithm, OptimisticAdam
from dolmpi.algorithms.adaptive.gossip import needs_ratio
from dolmpi.algorithms.adaptive.space import prefer_euclidean
from dolmpi.algorithms.curvature import measure
from dolmpi.algorithms.stability import correction_rate, mixing_gap, stable_step
from dolmpi.errors import InputError
from dolmpi.network import Network
from dolmpi.problems.base import Block

_ADAM_STEP = 1e-3  # Adam's steps are in the parameters' own units
_WATCHED = set(ALGORITHMS.values()) - {OptimisticAdam}  # at rest only at a solution
_OPEN_HORIZON = 1000
_LONG_ENOUGH = 100  # a run's steps added up, in units of 1 / curvature


def complete(
    algorithm: Algorithm,
    block: Block,
    network: Network,
    steps: int,
    tol: float | None = None,
    is_open: bool = False,
) -> Algorithm:
    """Collective: the algorithm with its step sizes and schedule filled in, or marked as adaptive.

    The run `is_open` if the user gave no number of steps.
    """
    is_exact = block.open_ended and not block.noisy
    if algorithm.may_adapt and block.open_ended and (is_exact or block.has_endless_noise):
        prefer_euclidean(block)
        return replace(algorithm, schedule="adaptive", tracking=None, exact_diffusion=None)
    is_unset = algorithm.tracking is algorithm.exact_diffusion is None
    if is_unset and type(algorithm) in ALGORITHMS.values() and _loses_agreement(network):
        algorithm = replace(algorithm, exact_diffusion=True)
    if algorithm.mu_x is None and algorithm.mu_y is None:
        algorithm = fixed_steps(algorithm, block, network, steps, tol, is_open and is_exact)
    mu_x, mu_y = algorithm.mu_x, algorithm.mu_y
    algorithm = replace(
        algorithm,
        mu_x=mu_y if mu_x is None else mu_x,
        mu_y=mu_x if mu_y is None else mu_y,
        schedule=algorithm.schedule or "constant",
        tracking=bool(algorithm.tracking),
        exact_diffusion=bool(algorithm.exact_diffusion),
    )
    if algorithm.exact_diffusion and not algorithm.correction_rate:
        algorithm = replace(algorithm, correction_rate=correction_rate(network))
    if algorithm.schedule in ("constant", "adaptive") or algorithm.horizon:
        return algorithm
    return replace(algorithm, horizon=algorithm.default_horizon(steps))


def slowing(algorithm: Algorithm, block: Block, network: Network) -> float:
    """Collective: a factor on given step sizes, so that a correction that is stable with plain
    exchanges stays so with coarse or late ones. Steps that are short enough are left alone."""
    is_corrected = algorithm.tracking or algorithm.exact_diffusion
    if not (is_corrected and network.is_weakened and block.open_ended):
        return 1.0
    steps = None
    if block.site.world.rank == 0:
        plain = network.changed(compression=None, delay=None, merge=None, damping=None)
        plain.codec_error = 0.0
        steps = stable_step(algorithm, network), stable_step(algorithm, plain)
    stable, usual = block.site.world.broadcast(steps)
    if isinstance(algorithm, OptimisticAdam) or stable >= usual:
        return 1.0
    longest = (np.array([algorithm.mu_x, algorithm.mu_y]) * _curvatures(block)).max()
    return float(f"{max(1.1 * stable / max(longest, 1.1 * stable), stable / usual):.2g}")


def _loses_agreement(network: Network) -> bool:
    """Whether plain exchanges would leave all agents alike, and so unbiased, and these do not."""
    return network.is_weakened and network.is_all_to_all and not network.is_changing


def fixed_steps(
    algorithm: Algorithm,
    block: Block,
    network: Network,
    steps: int,
    tol: float | None,
    may_watch: bool = False,
    as_in_format_1: bool = False,
) -> Algorithm:
    """Sampling, and agents whose data differ, each leave an error in proportion to the step.
    A correction removes the second; otherwise the step has to shrink."""
    world = block.site.world
    facts = block.noisy, steps, tol, may_watch and type(algorithm) in _WATCHED, as_in_format_1
    planned = _plan(algorithm, network, *facts) if world.rank == 0 else None
    changes, step = world.broadcast(planned)
    if isinstance(algorithm, OptimisticAdam):
        return replace(algorithm, **changes, mu_x=_ADAM_STEP)
    mu_x, mu_y = (float(f"{size:.3g}") for size in step / _curvatures(block))
    return replace(algorithm, **changes, mu_x=mu_x, mu_y=mu_y)


def _plan(
    algorithm: Algorithm,
    network: Network,
    noisy: bool,
    steps: int,
    tol: float | None,
    is_watched: bool,
    as_in_format_1: bool,
) -> tuple[dict[str, Any], float]:
    """The keys to set, and the step at a curvature of 1."""
    step = stable_step(algorithm, network)
    if algorithm.schedule:
        return {}, step
    is_corrected = algorithm.tracking or algorithm.exact_diffusion
    ends_in_agreement = mixing_gap(network) > 1 - 1e-9 and (
        as_in_format_1 or not network.is_changing
    )
    is_biased = not is_corrected and network.agents > 1 and not ends_in_agreement
    changes: dict[str, Any] = {}
    is_open = algorithm.tracking is algorithm.exact_diffusion is None
    is_open &= not (as_in_format_1 and needs_ratio(network))
    if is_biased and is_open and (is_watched or type(algorithm) is DOL):
        name = "exact_diffusion" if network.is_balanced and not network.is_changing else "tracking"
        corrected = stable_step(replace(algorithm, **{name: True}), network)  # type: ignore[arg-type]
        # Is the smaller step worth it? With noise the step decays anyway, and the bias with it.
        lasts = is_watched or tol is not None or corrected * steps >= _LONG_ENOUGH
        if corrected >= step / 2 or (lasts and not noisy):
            changes, step, is_biased = {name: True}, corrected, False
    if noisy or is_biased:
        changes |= _decay(algorithm, steps, tol)
    elif is_watched:
        changes["schedule"] = "adaptive"
    return changes, step


def _decay(algorithm: Algorithm, steps: int, tol: float | None) -> dict[str, Any]:
    if tol is None:
        return {"schedule": "cosine"}
    # `steps` is then only a bound, so the decay cannot be timed by it.
    horizon = algorithm.horizon or min(max(steps // 10, 1), _OPEN_HORIZON)
    return {"schedule": "inverse", "horizon": horizon}


def _curvatures(block: Block) -> np.ndarray:
    """The largest that any agent's x, and y, feels once its gradient is scaled by its gain."""
    site = block.site
    own = block.curvatures()
    own = measure(block) if own is None else own
    own = np.broadcast_to(own.reshape(len(own), -1), (len(own), 2))
    curvatures = np.concatenate(site.world.allgather(own)) * (block.weights / site.perron)[:, None]
    if not np.isfinite(curvatures).all():
        agent = np.argwhere(~np.isfinite(curvatures))[0, 0]
        raise InputError(f"agent {agent}'s gradient is not finite near the start")
    largest = curvatures.max(axis=0)
    return np.where(largest > 0, largest, 1.0)
