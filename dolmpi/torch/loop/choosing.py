"""`compression="auto"` in the user's loop, where a gradient can be timed only as the loop runs."""

import time
from contextlib import ExitStack
from typing import Any

from dolmpi.algorithms.optimizers import OptimizerDiffusion
from dolmpi.comm.link import slow_link
from dolmpi.log import log
from dolmpi.network import Network
from dolmpi.problems.base import Block
from dolmpi.runtime.automatic import FAST, candidates, choose, keys_of

_TIMED_STEPS = 12


class Choosing:
    """On a slow link the first few steps send as little as they can, and are timed."""

    def __init__(self, network: Network, block: Block) -> None:
        """Collective."""
        self._world, self._link = block.site.world, slow_link(block.site.world)
        self._networks = candidates(network, OptimizerDiffusion(), block)
        self._chosen: Network | None = None
        self._seconds: list[float] = []  # between two steps
        self._left_at = time.perf_counter()

    def time_step(self, after: ExitStack) -> None:
        if not self._chosen:
            self._seconds.append(time.perf_counter() - self._left_at)
            after.callback(lambda: setattr(self, "_left_at", time.perf_counter()))

    def network(self, steps: int, block: Block, saved: dict[str, Any] | None) -> Network:
        """Collective: the one for the next step. A loaded state's choice is repeated."""
        note = ""
        if saved and (keys := self._world.broadcast(saved.get("auto"))):
            self._chosen = next((own for own in self._networks if keys_of(own) == keys), None)
            note = f"compression auto: {keys}, as saved" if self._chosen else ""
        if not self._chosen and not self._link:
            self._chosen, note = self._networks[0], FAST
        if not self._chosen and self._link and steps >= _TIMED_STEPS:
            details = OptimizerDiffusion(), block, self._link, min(self._seconds)
            self._chosen, note = choose(self._networks, *details)
        if note and self._world.rank == 0:
            log.info(note)
        return self._chosen or self._networks[-1]

    def state(self) -> dict[str, str]:
        return {"auto": keys_of(self._chosen)} if self._chosen else {}
