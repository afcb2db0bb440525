"""From a spec to one rank's parts of a run."""

import dataclasses
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import cast

import numpy as np

from dolmpi.algorithms import step_sizes
from dolmpi.algorithms.adaptive.gossip import without_local_steps
from dolmpi.algorithms.controller import Controller, Controls
from dolmpi.comm.communicator import Communicator
from dolmpi.comm.link import slow_link
from dolmpi.comm.world import World
from dolmpi.engine.jit import OBSTACLE
from dolmpi.engine.jit.support import DISABLED
from dolmpi.engine.machine import Machine
from dolmpi.engine.program import EXECUTORS, Program, choose_executor
from dolmpi.errors import InputError
from dolmpi.network import Network
from dolmpi.network.compression import is_sparse
from dolmpi.network.mending import mended
from dolmpi.problems.base import Block, Problem
from dolmpi.problems.site import Site
from dolmpi.runtime import spacing
from dolmpi.runtime.recorder import Recorder
from dolmpi.spec import identity
from dolmpi.spec.kinds import codec_in_file
from dolmpi.spec.spec import Spec
from dolmpi.wording import counted

Loader = Callable[[Problem, Site], Block]  # in place of `Problem.build`, as to keep a table


def prepare(spec: Spec, world: World, load: Loader | None = None) -> tuple[Spec, Block, Network]:
    """Collective: load the problem, and fill in everything that the spec leaves to be chosen.

    The network is the one that the algorithm combines over.
    """
    network, settings = spec.network, spec.settings
    if world.size > 1:
        identity.refuse_disagreement(world, identity.spec_facts(spec))
    problem = spec.problem
    if settings.without:
        from dolmpi.problems.absence import among

        network = mended(network, settings.without)
        problem = among(problem, spec.present, spec.network.agents, world)
    if world.size > network.agents:
        raise InputError(
            f"there are more ranks ({world.size}) than agents ({network.agents}); "
            "each rank needs an agent, so start fewer ranks or add agents"
        )
    is_automatic = network.options.compression == "auto"
    link = slow_link(world) if is_automatic else None
    world.sent = 0 if network.uses_channels and world.size > 1 else None
    left_open = spec.algorithm.may_adapt, settings.steps is None
    site = Site(world, network.perron, settings.objective, settings.seed, *left_open)
    block = (load(problem, site) if load else problem.build(site)).preconditioned()
    spec = dataclasses.replace(spec, problem=spec.problem.completed(site))
    if world.size > 1:
        identity.refuse_disagreement(world, identity.dimensions(block))
    block.check_algorithm(spec.algorithm)
    if is_automatic:
        from dolmpi.runtime.automatic import settle

        spec = dataclasses.replace(spec, network=settle(spec, block, link))
        network = mended(spec.network, settings.without) if settings.without else spec.network
    network = spec.algorithm.runs_on(network, block.sets)
    planned = settings.fixed()
    limits = planned.most_steps, planned.tol, settings.steps is None
    algorithm = spec.algorithm
    if network.options.asynchronous:
        from dolmpi.asynchrony.assembly import with_late_messages

        algorithm, network = with_late_messages(algorithm, network, block)
    damped = _calibrated(network, block)
    spec.algorithm.check_codec(damped)
    algorithm = step_sizes.complete(algorithm, block, damped, *limits)
    if algorithm.mu_x is None:
        network = _calibrated(without_local_steps(network), block, is_refined=True)
    else:
        network = damped
        network.step_factor = step_sizes.slowing(algorithm, block, network)
    if not block.open_ended or (settings.tol is None and not algorithm.is_steered):
        settings = planned
    least = spacing.least_for_traffic(block, network, algorithm)
    monitor = spacing.complete(spec.monitor, block, settings, least)
    if network.uses_channels:
        block.notes = [*block.notes, _exchanges(network)]
        block.site = dataclasses.replace(site, spreads_sums=True)
    if not network.uses_channels or network.has_late_messages:
        world.sent = None  # other transports do not count
    completed = dataclasses.replace(spec, algorithm=algorithm, settings=settings, monitor=monitor)
    return completed, block, network


def _calibrated(network: Network, block: Block, is_refined: bool = False) -> Network:
    if not network.uses_channels:
        return network
    from dolmpi.comm.codecs.damping import calibrated

    if isinstance(name := network.options.compression, str) and ".py:" in name:
        network = network.changed(compression=codec_in_file(name))
    return calibrated(network, block.segments, block.start.dtype, block.site.world, is_refined)


def _exchanges(network: Network) -> str:
    """What was chosen for them, in words."""
    options, parts = network.options, []
    if options.compression:
        nearly = "at least" if is_sparse(options.compression) else "about"
        parts.append(f"are {nearly} {1 / network.codec_bytes:.3g} times smaller")
    if options.delay or options.merge:
        parts.append(f"count {counted(options.delay, 'step')} late" if options.delay else "merge")
    if options.damping != 1:
        parts.append(f"are damped to {options.damping:g}")
    slower = f"; to stay stable, steps are {network.step_factor:g} of those given"
    return f"messages {', '.join(parts) or 'are whole'}{slower * (network.step_factor < 1)}"


def stepped_block(block: Block, network: Network) -> Block:
    """The block as a run's steps use it."""
    if not network.options.asynchronous:
        return block
    from dolmpi.asynchrony.block import AsynchronousBlock

    return cast(Block, AsynchronousBlock(block, network))


def build_controller(spec: Spec, controls: Controls) -> Controller:
    """Collective."""
    if not controls.network.options.asynchronous:
        return spec.algorithm.controller(controls)
    from dolmpi.asynchrony.assembly import controller

    return controller(spec.algorithm, controls)


def agreed_executor(block: Block) -> str:
    """Collective. Ranks exchange in their executor's way, so the plainest one counts for all."""
    world = block.site.world
    names, obstacles = zip(*world.allgather((choose_executor(block), OBSTACLE)), strict=True)
    if world.rank == 0:
        for obstacle in set(obstacles) - {None, DISABLED}:
            warnings.warn(f"{obstacle}, so steps take the slower, plain executor", stacklevel=1)
    return max(names, key=EXECUTORS.index)


def build_communicator(
    block: Block, network: Network, clock: np.ndarray, executor: str, cleanup: ExitStack
) -> Communicator:
    """Collective: one whose messages suit that executor."""
    site, device = block.site, (block.device or "cpu") if executor == "torch" else None
    if network.has_late_messages:  # on one rank too, whose run may have had more
        from dolmpi.asynchrony.gossip import LateCommunicator

        return LateCommunicator(block, network, clock, cleanup, device)
    details = block.start, clock, site.seed, executor == "compiled", cleanup, device
    return Communicator(site.world, network, *details)


def build_program(
    spec: Spec,
    block: Block,
    communicator: Communicator,
    recorder: Recorder | None,
    clock: np.ndarray,
    executor: str,
) -> Program:
    """Collective."""
    site = block.site
    gains = site.own(block.weights / site.perron)
    machine = Machine(
        problem=block,
        combiner=communicator,
        gains=np.where(np.abs(gains - 1) < 1e-15, 1.0, gains),
        perron=site.own(site.perron),
        seed=spec.settings.seed,
        first_agent=site.hosted.start,
        clock=clock,
    )
    block.attach(machine)
    with site.world.root_first():
        return Program(machine, spec.algorithm.record, recorder, executor)
