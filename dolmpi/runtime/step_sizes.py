"""Choosing stable step sizes from the problem's curvature and the network."""

import dataclasses

import numpy as np

from dolmpi.algorithms import Algorithm, OptimisticAdam
from dolmpi.engine.machine import FRESH, REPEATED
from dolmpi.errors import InputError
from dolmpi.network import Network
from dolmpi.problems.base import Block

_ADAM_STEP = 1e-3  # Adam's steps are in the parameters' own units
_SAMPLES, _ITERATIONS = 3, 8


def complete(algorithm: Algorithm, block: Block, network: Network, steps: int) -> Algorithm:
    """Collective: the algorithm with every step size and schedule setting filled in."""
    mu_x, mu_y, schedule = algorithm.mu_x, algorithm.mu_y, algorithm.schedule
    if mu_x is None and mu_y is None:
        mu_x = (
            _ADAM_STEP
            if isinstance(algorithm, OptimisticAdam)
            else _stable(algorithm, block, network)
        )
        # Sampling leaves an error in proportion to the step, so the step has to shrink.
        schedule = schedule or ("cosine" if block.noisy else None)
    algorithm = dataclasses.replace(
        algorithm,
        mu_x=mu_y if mu_x is None else mu_x,
        mu_y=mu_x if mu_y is None else mu_y,
        schedule=schedule or "constant",
    )
    if algorithm.schedule == "constant" or algorithm.horizon:
        return algorithm
    return dataclasses.replace(algorithm, horizon=algorithm.default_horizon(steps))


def _stable(algorithm: Algorithm, block: Block, network: Network) -> float:
    """One optimistic agent is stable below 1 / (2 L). Slow mixing asks for less where agents'
    disagreement is fed back, as in tracking, or circulates, as on an unbalanced network."""
    site = block.site
    own = block.curvatures()
    own = _measure_curvatures(block) if own is None else own
    curvatures = np.concatenate(site.world.allgather(own)) * block.weights / site.perron
    if not np.isfinite(curvatures).all():
        agent = np.flatnonzero(~np.isfinite(curvatures))[0]
        raise InputError(f"agent {agent}'s gradient is not finite near the start")
    fraction = 1 / 3
    if network.agents > 1 and (
        algorithm.tracking or algorithm.exact_diffusion or not network.is_balanced
    ):
        options = network.options
        live = (1 - options.link_failure) * (1 - options.sleep) ** 2 / options.local_steps
        gap = (1 - (1 - network.spectral_gap) ** options.gossip_rounds) * live
        fraction = min(fraction, gap / 2 if algorithm.tracking else np.sqrt(gap) / 3)
    return float(f"{fraction / (curvatures.max() or 1.0):.3g}")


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
