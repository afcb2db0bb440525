"""Choosing stable step sizes from the problem's curvature and the network."""

from dataclasses import replace

import numpy as np

from dolmpi.algorithms import DOL, Algorithm, OptimisticAdam
from dolmpi.engine.machine import FRESH, REPEATED
from dolmpi.errors import InputError
from dolmpi.network import Network
from dolmpi.problems.base import Block

_ADAM_STEP = 1e-3  # Adam's steps are in the parameters' own units
_OPEN_HORIZON = 1000
_SAMPLES, _ITERATIONS = 3, 8


def complete(
    algorithm: Algorithm, block: Block, network: Network, steps: int, tol: float | None = None
) -> Algorithm:
    """Collective: the algorithm with every step size and schedule setting filled in."""
    if algorithm.mu_x is None and algorithm.mu_y is None:
        algorithm = _choose(algorithm, block, network, steps, tol)
    mu_x, mu_y = algorithm.mu_x, algorithm.mu_y
    algorithm = replace(
        algorithm,
        mu_x=mu_y if mu_x is None else mu_x,
        mu_y=mu_x if mu_y is None else mu_y,
        schedule=algorithm.schedule or "constant",
    )
    if algorithm.schedule == "constant" or algorithm.horizon:
        return algorithm
    return replace(algorithm, horizon=algorithm.default_horizon(steps))


def _choose(
    algorithm: Algorithm, block: Block, network: Network, steps: int, tol: float | None
) -> Algorithm:
    """Sampling, and agents whose data differ, each leave an error in proportion to the step.
    A correction removes the second; otherwise the step has to shrink."""
    if algorithm.schedule is None:
        if type(algorithm) is DOL and not block.noisy and _is_biased(algorithm, network):
            algorithm = _corrected(algorithm, network)
        if block.noisy or _is_biased(algorithm, network):
            algorithm = _decaying(algorithm, steps, tol)
    if isinstance(algorithm, OptimisticAdam):
        return replace(algorithm, mu_x=_ADAM_STEP)
    sizes = _fraction(algorithm, network) / _curvatures(block)
    mu_x, mu_y = (float(f"{size:.3g}") for size in sizes)
    return replace(algorithm, mu_x=mu_x, mu_y=mu_y)


def _gap(network: Network) -> float:
    """The share of agents' disagreement that an average step removes."""
    options = network.options
    live = (1 - options.link_failure) * (1 - options.sleep) ** 2 / options.local_steps
    return (1 - (1 - network.spectral_gap) ** options.gossip_rounds) * live


def _is_biased(algorithm: Algorithm, network: Network) -> bool:
    is_corrected = algorithm.tracking or algorithm.exact_diffusion
    return network.agents > 1 and not is_corrected and _gap(network) < 1 - 1e-9


def _corrected(algorithm: Algorithm, network: Network) -> Algorithm:
    """With the cheapest correction that works on this network, if any does."""
    if network.is_balanced and not network.is_changing:
        return replace(algorithm, exact_diffusion=True)
    return replace(algorithm, tracking=network.is_balanced or not network.is_random)


def _decaying(algorithm: Algorithm, steps: int, tol: float | None) -> Algorithm:
    if tol is None:
        return replace(algorithm, schedule="cosine")
    # `steps` is then only a bound, so the decay cannot be timed by it.
    horizon = algorithm.horizon or min(max(steps // 10, 1), _OPEN_HORIZON)
    return replace(algorithm, schedule="inverse", horizon=horizon)


def _fraction(algorithm: Algorithm, network: Network) -> float:
    """Of 1 / L. One optimistic agent is stable below 1 / 2. Slow mixing asks for less where agents'
    disagreement is fed back, as by a correction, or circulates, as on an unbalanced network."""
    if network.agents == 1:
        return 1 / 3
    if algorithm.tracking:
        return min(1 / 3, _gap(network) / 2)
    if algorithm.exact_diffusion or not network.is_balanced:
        return np.sqrt(_gap(network)) / 3
    return 1 / 3


def _curvatures(block: Block) -> np.ndarray:
    """The largest that any agent's x, and y, feels once its gradient is scaled by its gain."""
    site = block.site
    own = block.curvatures()
    own = _measure_curvatures(block) if own is None else own
    own = np.broadcast_to(own.reshape(len(own), -1), (len(own), 2))
    curvatures = np.concatenate(site.world.allgather(own)) * (block.weights / site.perron)[:, None]
    if not np.isfinite(curvatures).all():
        agent = np.argwhere(~np.isfinite(curvatures))[0, 0]
        raise InputError(f"agent {agent}'s gradient is not finite near the start")
    largest = curvatures.max(axis=0)
    return np.where(largest > 0, largest, 1.0)


def _measure_curvatures(block: Block) -> np.ndarray:
    """Each hosted agent's Lipschitz constant near its start, by power iteration on differences of
    gradients; the worst of a few samples. The run's own random numbers are left as they were."""
    start, before = block.start, block.state()
    radius = 0.1 * np.maximum(_norms(start), 1)
    curvatures = np.zeros(len(start))
    first = np.random.default_rng(0).standard_normal(start.shape[1])
    for sample in range(_SAMPLES if block.noisy else 1):
        base = block.answer(block.query(start, FRESH, sample))
        direction = np.tile(first, (len(start), 1))
        for _ in range(_ITERATIONS):
            points = _feasible(block, start + radius * direction / _norms(direction))
            direction = block.answer(block.query(points, REPEATED, sample)) - base
            curvatures = np.maximum(curvatures, (_norms(direction) / _norms(points - start))[:, 0])
            direction = np.where(direction.any(axis=1, keepdims=True), direction, first)
    block.restore(before)
    return curvatures


def _feasible(block: Block, points: np.ndarray) -> np.ndarray:
    for rule, columns in zip(block.sets, block.columns(), strict=True):
        if rule:
            nearest = rule.nearest(points[:, columns])
            # Halfway stays inside an entropic simplex, where gradients may have logarithms.
            points[:, columns] = (
                (nearest + block.start[:, columns]) / 2 if rule.in_log_space else nearest
            )
    return points


def _norms(rows: np.ndarray) -> np.ndarray:
    return np.maximum(np.sqrt(np.square(rows, dtype=float).sum(axis=1, keepdims=True)), 1e-300)
