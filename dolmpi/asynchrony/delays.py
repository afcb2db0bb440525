"""Simulated delays, drawn from the run's seed, which depend neither on the clock nor the ranks."""

import numpy as np

from dolmpi.engine.draws import root_key, subkey, uniform
from dolmpi.engine.jit import compiled
from dolmpi.network.options import NetworkOptions

_STALLS, _MESSAGES = 2**31, 2**31 + 1  # streams of random numbers
SLOWDOWN = 10


class Delays:
    def __init__(self, options: NetworkOptions, seed: int) -> None:
        self._options, self.slowdown = options, options.slowdown or SLOWDOWN
        self._keys = {stream: root_key(seed, stream) for stream in (_STALLS, _MESSAGES)}

    def is_slow(self, agents: np.ndarray) -> np.ndarray:
        return np.isin(agents, self._options.slow_agents or ())

    def of_gradients(self, agents: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """How many steps late the gradient is that each agent begins after so many steps."""
        is_stalled = self._happens(self._options.stalls, _STALLS, agents, counts)
        return (self.slowdown - 1) * (is_stalled | self.is_slow(agents))

    def of_messages(self, links: np.ndarray, count: int, staleness: int) -> np.ndarray:
        """How many exchanges late each numbered link's message is, or -1 if it is not sent. A link
        is slow for a spell at a time, in which it carries one message."""
        spell = min(self.slowdown, staleness + 1)
        spells, place = np.divmod(count + links, spell)
        is_slow = self._happens(self._options.late_messages, _MESSAGES, links, spells)
        return np.where(place, -1, spell - 1) * is_slow

    def _happens(
        self, chance: float | None, stream: int, names: np.ndarray, counts: np.ndarray
    ) -> np.ndarray:
        draws = np.ones(len(names))
        if chance:
            _draw(draws, self._keys[stream], names, counts)
        return draws < (chance or 0)


@compiled
def _draw(out: np.ndarray, key: np.uint64, names: np.ndarray, counts: np.ndarray) -> None:
    for at in range(len(out)):
        out[at] = uniform(subkey(key, names[at]), counts[at])
