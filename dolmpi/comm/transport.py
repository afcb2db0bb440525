"""What carries a round's messages between ranks."""

from typing import Protocol

import numpy as np

from dolmpi.engine.jit.calls import Op

# What the ops of a round share: the turn of the network's schedule, which in a local step is one
# past the last; and which of the two spare slots a round in a branch or a loop uses.
TURN, SPARE = range(2)


class Transport(Protocol):
    """Other work, such as another transport's, can go between `start` and `wait`."""

    def start(self, message: np.ndarray, width: int) -> Op:
        """The op that sets off the first columns of the rows that are due this turn."""

    def wait(self) -> Op:
        """The op after which the neighbours' rows can be read, until the next start."""
