"""`compression = "auto"`: the gentlest setting whose steps are nearly as quick as any other's."""

import time
from dataclasses import replace

import numpy as np

from dolmpi.algorithms import Algorithm
from dolmpi.algorithms.optimizers import OptimizerDiffusion
from dolmpi.comm.codecs.coder import shapes_of
from dolmpi.comm.codecs.damping import measured
from dolmpi.comm.link import Link
from dolmpi.engine.machine import FRESH
from dolmpi.network import Network
from dolmpi.problems.base import Block
from dolmpi.spec.spec import Spec

FAST = "compression auto: the link is fast, so nothing changes"

_BITS = "8bit", "4bit"
# With the steps between exchanges. Beyond 4, accuracy falls off.
_FOR_OPTIMIZERS = (
    *((bits, 1) for bits in _BITS),
    ("rank16+8bit", 1),
    ("rank8+8bit", 1),
    ("rank8+8bit", 2),
    ("rank8+8bit", 4),
    ("rank8+4bit", 4),
)
_MOST_AGENTS = 64  # that all hear each other
_FEWEST_MOVES = 750  # of the optimizers, in a run whose length is known
_NEARLY = 1.2
_CODING_SECONDS, _CODING_RATE = 1e-4, 3e9  # a message's; and the bytes a second that it stands for


def settle(spec: Spec, block: Block, link: Link | None) -> Network:
    """Collective: the network to use in place of the spec's. The block's notes say which."""
    chosen, note = spec.network.changed(compression=None), FAST
    if link:
        networks = candidates(chosen, spec.algorithm, block, spec.settings.fixed().most_steps)
        chosen, note = choose(networks, spec.algorithm, block, link, _gradient_seconds(block))
    block.notes = [*block.notes, note]
    return chosen


def candidates(
    network: Network, algorithm: Algorithm, block: Block, steps: int | None = None
) -> list[Network]:
    """From the network as it is to the one that sends least. Other keys that are set stay."""
    plain, options = network.changed(compression=None), network.options
    is_bound = network.is_random or options.one_peer or options.asynchronous
    if is_bound or network.agents > _MOST_AGENTS or not isinstance(algorithm, OptimizerDiffusion):
        return [plain, *(plain.changed(compression=bits) for bits in _BITS)]
    is_even = np.ptp(network.perron) < 1e-12
    everyone = Network("complete" if is_even else network.centralized().A, agents=network.agents)
    everyone.options = replace(options, rule=everyone.options.rule, gossip_rounds=1, directed=None)
    fewest = most = options.local_steps
    if fewest == 1 and block.may_accumulate():
        most = max(steps // _FEWEST_MOVES, 1) if steps else _FOR_OPTIMIZERS[-1][1]
    return [plain] + [
        everyone.changed(compression=name, local_steps=min(max(every, fewest), most))
        for name, every in _FOR_OPTIMIZERS
    ]


def choose(
    networks: list[Network], algorithm: Algorithm, block: Block, link: Link, gradient: float
) -> tuple[Network, str]:
    """Collective: one of the `candidates`, given this rank's seconds a gradient, and a note."""
    world = block.site.world
    gradient, found = max(world.allgather(gradient)), None
    if world.rank == 0:
        seconds = [gradient + _exchange_seconds(each, algorithm, block, link) for each in networks]
        found = next(at for at, own in enumerate(seconds) if own <= _NEARLY * min(seconds))
    chosen = networks[world.broadcast(found)]
    keys = "a complete graph, " * (chosen.turns is not networks[0].turns) + keys_of(chosen)
    return chosen, f"compression auto: {link}, gradient {1e3 * gradient:.3g} ms; chose {keys}"


def keys_of(network: Network) -> str:
    options = network.options
    return f'compression="{options.compression or "none"}", local_steps={options.local_steps}'


def _gradient_seconds(block: Block) -> float:
    """Of this rank's agents together. The block is left as it was."""
    before, query = block.state(), block.query(block.start.copy(), FRESH)
    seconds: list[float] = []
    while len(seconds) < 2 or (len(seconds) < 12 and sum(seconds[1:]) < 0.5):
        began = time.perf_counter()
        block.answer(query)
        seconds.append(time.perf_counter() - began)
    block.restore(before)
    return min(seconds)


def _exchange_seconds(network: Network, algorithm: Algorithm, block: Block, link: Link) -> float:
    """A step's share of them, on the rank that sends most."""
    options, world = network.options, block.site.world
    shapes = list(shapes_of([each for each in block.segments if not each.private]))
    row, share = block.shared * block.start.itemsize, 1.0
    hosts = np.repeat(np.arange(world.size), np.diff(world.bounds(network.agents)))
    pairs = np.unique([network.turns[0].speakers, hosts[network.turns[0].listeners]], axis=1)
    sent = np.bincount(hosts[pairs[0]], hosts[pairs[0]] != pairs[1]).max()
    seconds = link.latency
    if options.compression:
        share = measured(options.compression, shapes, block.start.dtype)[1]
        seconds += _CODING_SECONDS + (sent + 2 * len(block.start)) * row / _CODING_RATE
    is_single = isinstance(algorithm, OptimizerDiffusion) and network.is_all_to_all
    exchanges = options.gossip_rounds * (1 if is_single or algorithm.tracking is False else 2)
    return exchanges * (seconds + sent * share * row / link.rate) / options.local_steps
