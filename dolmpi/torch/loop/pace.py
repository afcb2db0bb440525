"""How a rank's loop keeps pace with the others in an asynchronous run."""

import numpy as np

from dolmpi.asynchrony.gossip import LateCommunicator
from dolmpi.errors import InputError
from dolmpi.network import Network


class Pace:
    def __init__(self, communicator: LateCommunicator, network: Network) -> None:
        self._communicator, self._steps = communicator, 0
        # The rendezvous bounds a rank's lead, as only it knows when another has stopped stepping.
        communicator.is_bounded = False
        self.lag = network.options.most_staleness
        self.factor = 1.0  # on this rank's learning rates

    def skips(self) -> bool:
        """Whether to leave out a step, to catch up. It then counts as taken."""
        if is_behind := self._communicator.is_behind():
            self._communicator.skipped += 1
        return is_behind

    def progress(self, rate: float) -> int:
        """For a step at this rate: a number that is greatest on the rank that has skipped least."""
        self._steps += 1
        return self._steps << 32 | int(np.float32(rate).view(np.uint32))

    def follow(self, progress: int, rate: float) -> None:
        """A schedule falls behind where steps are skipped, so take the leader's rate."""
        if self._communicator.skipped and rate and progress > 0:
            self.factor = float(np.uint32(progress % 2**32).view(np.float32)) / rate


def refuse_simulated_gradients(network: Network) -> None:
    if network.options.asynchronous and (network.options.slow_agents or network.options.stalls):
        raise InputError(
            "your loop computes the gradients, so dolmpi.Optimizer cannot simulate slow_agents or "
            "stalls; sleep in the loop, or use dolmpi.Torch"
        )
