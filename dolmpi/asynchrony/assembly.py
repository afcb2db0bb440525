"""The parts that an asynchronous run has in place of the usual ones."""

from dataclasses import replace
from typing import Any

from dolmpi.algorithms import BUILT_IN, Algorithm, OptimizerDiffusion
from dolmpi.algorithms.controller import Controller, Controls
from dolmpi.asynchrony.guard import Guard
from dolmpi.asynchrony.solver import StaleSolver
from dolmpi.network import Network
from dolmpi.problems.base import Block


def with_late_messages(
    algorithm: Algorithm, network: Network, block: Block
) -> tuple[Algorithm, Network]:
    """Both, set up so that no message need be waited for, if that keeps the pooled objective.

    Late messages shift the agents' weights, which only tracking undoes; and what a user's own
    algorithm needs of its exchanges is not known.
    """
    options = network.options
    is_tracked = algorithm.tracking is not False and not algorithm.exact_diffusion
    is_known = BUILT_IN.get(getattr(algorithm, "kind", "")) is type(algorithm)
    is_planned = bool(options.delay or options.merge or options.sleep)
    if options.simulates_delays and not options.late_messages:
        return algorithm, network
    if not (is_tracked and is_known) or is_planned or network.agents == 1:
        return algorithm, network
    if isinstance(algorithm, OptimizerDiffusion):
        block.leave_momentum()
    network = network.changed()
    network.has_late_messages = True
    return replace(algorithm, tracking=True), network


def controller(algorithm: Algorithm, controls: Controls) -> Controller:
    """Collective."""
    block: Any = controls.block
    if not block.open_ended:
        return algorithm.controller(controls)
    if type(block.inner).precondition is not Block.precondition:
        # It ends in tens of steps, as it keeps fitting its coordinates to all agents' rows.
        block.source.staleness[:] = 0
        block.notes = [*block.notes, "on a table the default solver waits for slow agents"]
        return algorithm.controller(controls)
    if algorithm.mu_x is None and not block.noisy:
        return Guard(StaleSolver(controls), controls, watches=False)
    return Guard(algorithm.controller(controls), controls, watches=True)
