"""What stands in for a gradient that is not ready: an affine model, fitted to those that were.

Holding the last gradient would delay a part of the field, which undoes optimism. The model
extrapolates it along the latest secants, and so is exact on a quadratic problem once they span the
iterates' path.
"""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from dolmpi.engine.jit import compiled
from dolmpi.engine.norms import dot

_MOST_SECANTS, _MOST_ENTRIES = 48, 1 << 20  # for each agent
# The least share of a move that must lie outside the later ones. It bounds how much the fit
# amplifies what no affine model explains: curvature, or one sample's differing from the next.
_LEAST_NEW, _LEAST_NEW_IF_NOISY = 0.01, 0.3
_STEEPEST = 2  # an agent's part of the pooled field's slope, times the step size
_TOLERATED = 4  # times the least squared error of a prediction


@dataclass
class StandIns:
    """Each array has a row for each hosted agent. A pair is a point and its gradient, or a move
    and the gradient's change."""

    latest: np.ndarray  # the pair that arrived last
    secants: np.ndarray  # a ring of pairs
    added: np.ndarray  # to that ring
    has_latest: np.ndarray
    held: np.ndarray  # the model in use: its base pair, and then secants with orthonormal moves
    is_held: np.ndarray  # if not, it is fitted afresh when it is next needed
    has_news: np.ndarray  # which the model in use lacks
    has_doubted: np.ndarray
    metric: np.ndarray  # for each column's square: one over its step size
    weights: np.ndarray  # of the agents, in the objective

    @classmethod
    def empty(cls, like: np.ndarray, weights: np.ndarray, learns: bool) -> "StandIns":
        """Unless it `learns`, a model is the latest gradient."""
        (hosted, width), dtype = like.shape, like.dtype
        count = min(2 * width, _MOST_SECANTS, max(_MOST_ENTRIES // width, 2)) * learns
        latest, secants, held = (
            np.zeros((hosted, *size, 2, width), dtype) for size in ([], [count], [count + 1])
        )
        has_latest, *flags = np.zeros((4, hosted), bool)
        added, metric = np.zeros(hosted, np.int64), np.ones((hosted, width * learns))
        return cls(latest, secants, added, has_latest, held, *flags, metric, weights.copy())  # type: ignore[call-arg]

    def state(self) -> dict[str, np.ndarray]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def learn(self, rows: np.ndarray, pairs: np.ndarray, is_noisy: bool) -> None:
        """Take in `pairs[i, j]`, the j-th on one sample, for agent `rows[i]`. Noisy gradients give
        secants only within a sample."""
        if count := self.secants.shape[1]:
            chain = np.concatenate([self.latest[rows, None], pairs[:, ::-1]], axis=1)
            floor = 1e3 * np.finfo(pairs.dtype).eps * abs(chain[:, -1, 0])  # below it, rounding
            for at in range(is_noisy, pairs.shape[1]):
                secant = chain[:, at + 1] - chain[:, at]
                is_new = (abs(secant[:, 0]) > floor).any(axis=1) & (
                    self.has_latest[rows] | (at > 0)
                )
                own = rows[is_new]
                self.secants[own, self.added[own] % count] = secant[is_new]
                self.added[own] += 1
        self.latest[rows] = pairs[:, 0]
        self.has_latest[rows] = self.has_news[rows] = True

    def doubts(self, rows: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        """Whether each pair lies up too steep a slope, as one from a trial that overshot does. An
        agent's next pair is believed."""
        move, change = (pairs - self.latest[rows]).astype(float).swapaxes(0, 1)
        metric, weights = self.metric[rows], self.weights[rows]
        rise, run = (change**2 / metric).sum(axis=1), (metric * move**2).sum(axis=1)
        is_steep = (weights**2 * rise > _STEEPEST**2 * run) & self.has_latest[rows]
        self.has_doubted[rows] = is_steep & ~self.has_doubted[rows]
        return self.has_doubted[rows]

    def adopt(self, rows: Any = slice(None)) -> None:
        """Let the news count from now on."""
        self.is_held[rows] &= ~self.has_news[rows]
        self.has_news[rows] = False

    def predict(self, row: int, point: np.ndarray, is_noisy: bool = False) -> np.ndarray:
        if not self.is_held[row]:
            self.held[row] = self._fitted(row, is_noisy)
            self.is_held[row], self.has_news[row] = True, False
        return self._evaluated(self.held[row], point)

    def correction(self, row: int, point: np.ndarray) -> np.ndarray:
        """By how much the news would change the prediction."""
        return self._evaluated(self._fitted(row, False), point) - self.predict(row, point)

    def _evaluated(self, model: np.ndarray, point: np.ndarray) -> np.ndarray:
        if len(model) == 1:
            return model[0, 1]
        shares = np.einsum("sc,c->s", model[1:, 0], point - model[0, 0])
        return model[0, 1] + np.einsum("s,sc->c", shares, model[1:, 1])

    def _fitted(self, row: int, is_noisy: bool) -> np.ndarray:
        """From as many of the secants as predict the newest well: old ones mislead where the
        field is curved."""
        count, added, metric = self.secants.shape[1], self.added[row], self.metric[row]
        model = np.zeros(self.held.shape[1:])
        model[0] = self.latest[row]
        if count and added:
            secants = self.secants[row, (added - 1 - np.arange(min(added, count))) % count]
            older = self._orthonormal(row, secants[1:], is_noisy)
            shares = np.einsum("sc,c->s", older[:, 0], secants[0, 0])
            misses = secants[0, 1] - np.cumsum(shares[:, None] * older[:, 1], axis=0)
            errors = (np.vstack([secants[0, 1], misses]) ** 2 / metric).sum(axis=1)
            depth = 1 + np.flatnonzero(errors <= _TOLERATED * errors.min()).max(initial=0)
            model[1 : 1 + depth] = self._orthonormal(row, secants[:depth], is_noisy)
        return model

    def _orthonormal(self, row: int, secants: np.ndarray, is_noisy: bool) -> np.ndarray:
        """With the moves then times the metric."""
        basis, root = secants.astype(float), np.sqrt(self.metric[row])
        basis *= root, 1 / root
        least = _LEAST_NEW_IF_NOISY if is_noisy else _LEAST_NEW
        _orthonormalise(basis, least, _STEEPEST / self.weights[row])
        return basis * root


@compiled
def _orthonormalise(pairs: np.ndarray, least_new: float, steepest: float) -> None:
    """The moves, by Gram-Schmidt (Gay and Schnabel, 1978). Pairs that add little, or are too steep
    to be true here, become zeros."""
    for at in range(len(pairs)):
        move, change = pairs[at, 0], pairs[at, 1]
        whole = dot(move, move)
        for before in range(at):
            share = dot(pairs[before, 0], move)
            for column in range(len(move)):
                move[column] -= share * pairs[before, 0, column]
                change[column] -= share * pairs[before, 1, column]
        square = dot(move, move)
        is_kept = square > least_new**2 * whole and dot(change, change) <= steepest**2 * square
        for column in range(len(move)):
            move[column] = move[column] / math.sqrt(square) if is_kept else 0.0
            change[column] = change[column] / math.sqrt(square) if is_kept else 0.0
