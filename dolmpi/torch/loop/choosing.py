"""`compression="auto"` in the user's loop, where a gradient can be timed only as the loop runs."""

import time
from statistics import median

from dolmpi.algorithms.optimizers import OptimizerDiffusion
from dolmpi.comm.link import Link
from dolmpi.log import log
from dolmpi.network import Network
from dolmpi.problems.base import Block
from dolmpi.runtime import automatic

_TIMED_STEPS = 12


class Choosing:
    """The first few steps send as little as they can, and the time between them is measured."""

    def __init__(self, network: Network, link: Link, block: Block) -> None:
        self._link, self.networks = link, automatic.candidates(network, OptimizerDiffusion(), block)
        self._seconds: list[float] = []
        self._left_at = time.perf_counter()

    def enter_step(self) -> None:
        self._seconds.append(time.perf_counter() - self._left_at)

    def leave_step(self) -> None:
        self._left_at = time.perf_counter()

    def chosen(self, steps: int, block: Block) -> Network | None:
        """Collective, once the network has taken steps enough."""
        if steps < _TIMED_STEPS:
            return None
        details = block, self._link, median(self._seconds)
        network, note = automatic.choose(self.networks, OptimizerDiffusion(), *details)
        if block.site.world.rank == 0:
            log.info(note)
        return network
