"""Bounds on how far groups' rates of positive decisions differ, and the search for their prices.

A cell is a group's negative rows (2 g) or its positive ones (2 g + 1). Each bounded rate is that of
one cell or of a group's two. Rates of one family must all lie within their slack of a common value.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# The family of a group's negative rows, and of its positive ones; -1 if their rate is free.
FAMILIES = {"demographic_parity": (0, 0), "equal_opportunity": (-1, 0), "equalized_odds": (1, 0)}

_TRIES = 24
_WASTE = 1e-4  # of accuracy: what may be lost by meeting the bounds with room to spare


class Parity(NamedTuple):
    rate_of_cell: np.ndarray  # one past the last rate, for a cell in none
    families: np.ndarray  # of each rate
    sizes: np.ndarray  # its rows
    slacks: np.ndarray  # half the gap, or half a row if that is more

    @classmethod
    def of(cls, criterion: str, gap: float, cell_sizes: np.ndarray) -> "Parity":
        cells = np.arange(len(cell_sizes))
        family = np.array(FAMILIES[criterion])[cells % 2]
        is_bounded = (family >= 0) & (cell_sizes > 0)
        keys, rates = np.unique((cells - cells % 2 + family)[is_bounded], return_inverse=True)
        rate_of_cell = np.full(len(cells), len(keys))
        rate_of_cell[is_bounded] = rates
        sizes = np.bincount(rates, cell_sizes[is_bounded], len(keys))
        return cls(rate_of_cell, keys % 2, sizes, np.maximum(gap, 1 / sizes) / 2)

    def rates(self, chosen: np.ndarray) -> np.ndarray:
        """From each cell's count of positive decisions."""
        return np.bincount(self.rate_of_cell, chosen)[: len(self.sizes)] / self.sizes

    def widest(self, rates: np.ndarray, slacks: np.ndarray | float = 0.0) -> float:
        """The largest difference within a family, beyond those slacks."""
        low, high = rates - slacks, rates + slacks
        return max([0.0, *(low[own].max() - high[own].min() for own in self._members())])

    def excess(self, rates: np.ndarray) -> float:
        """Zero if the bounds hold."""
        return self.widest(rates, self.slacks + 1e-12)

    def misfit(self, prices: np.ndarray, rates: np.ndarray, margin: float = 0.0) -> float:
        """Zero if the bounds hold, and those with a price are tight: to within a row or two, and
        the `margin` that is aimed for."""
        room = (1 - 2 * margin) * self.slacks - 1.5 / self.sizes
        waste = (abs(prices) * room - prices * rates).sum() - _WASTE
        return self.excess(rates) + max(waste, 0) / max(abs(prices).sum(), 1e-300)

    def search(
        self,
        prices: np.ndarray,
        rates_at: Callable[[np.ndarray], np.ndarray],
        response: np.ndarray,
        reach: np.ndarray,
        margin: float,
    ) -> np.ndarray:
        """The best prices within `reach` of these, by Newton steps on the dual that shorten each
        time they turn back. `response` is roughly how fast the rates fall as the prices rise."""
        aim = self._replace(slacks=(1 - margin) * self.slacks)
        start, best, least, last = prices, prices, np.inf, 0 * prices
        stiffness, damping = 1.0, np.zeros(len(prices))
        for _ in range(_TRIES):
            rates = rates_at(prices)
            if (misfit := aim.misfit(prices, rates)) <= least:
                best, least = prices, misfit
            if not misfit or (abs(prices - start) > 0.99 * reach).any():
                break
            move = aim._ascent(prices, rates, stiffness * response + np.diag(damping))
            turns = move * last < 0
            stiffness /= 1.3
            damping = np.where(
                turns, 2.5 * damping + stiffness * response.diagonal(), damping / 1.3
            )
            move = aim._ascent(prices, rates, stiffness * response + np.diag(damping))
            room = reach - np.sign(move) * (prices - start)
            last = move / max((abs(move) / room).max(), 1)
            prices = prices + last
        return prices if best is start or (abs(prices - start) > 0.99 * reach).any() else best

    def _ascent(self, prices: np.ndarray, rates: np.ndarray, response: np.ndarray) -> np.ndarray:
        """The move that maximises the dual's quadratic model. Each family's prices add up to zero,
        so it trades between the two rates that are furthest out, again and again."""
        moved, rates, members = prices.copy(), rates.copy(), self._members()
        for _ in range(40 * len(prices)):
            rises = rates - np.where(moved >= 0, self.slacks, -self.slacks)
            falls = -rates - np.where(moved <= 0, self.slacks, -self.slacks)
            pairs = [(own[rises[own].argmax()], own[falls[own].argmax()]) for own in members]
            up, down = max(pairs, key=lambda pair: rises[pair[0]] + falls[pair[1]])
            if not (gain := rises[up] + falls[down]) > 1e-3 * self.slacks.min():
                break
            line = response[up] - response[down]
            kinks = (size for size in (-moved[up], moved[down]) if size > 0)
            step = min([gain / (line[up] - line[down]), *kinks])
            moved[up] += step
            moved[down] -= step
            rates -= step * line
        return moved - prices

    def _members(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.families == family) for family in set(self.families.tolist())]
