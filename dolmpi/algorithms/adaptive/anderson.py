"""Safeguarded Anderson mixing, as an inexact proximal-point method (Solodov and Svaiter, 1999).

T is a cycle of steps, and r(z) = T(z) - z. With an anchor a and a length eta, the search drives

    e(z) = r(z) - (z - a) / eta

towards zero. Once e is small beside (z - a) / eta, the anchor moves to z and eta grows. Infinite
eta is plain Anderson mixing. A finite one crosses flat regions, and never leaps beyond eta |r|.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dolmpi.algorithms.adaptive.saving import ByAgent
from dolmpi.algorithms.adaptive.secants import Secants, inner_products

_FIRST_ETA, _LEAST_ETA = 64.0, 2.0
_MOST_MISSES = 2  # in a row, before a step that does without the secants
_MOVE, _CHANGE, _RESIDUAL, _OFFSET = range(4)


class Trial(NamedTuple):
    """A cycle's outcome. The search works in the metric of the step sizes: on z / sqrt(mu)."""

    point: np.ndarray
    residual: np.ndarray
    lead: np.ndarray


class Outcome(NamedTuple):
    is_accepted: bool
    is_unstable: bool = False  # even a plain step went wrong
    move: float = 0.0  # the length of that which led to an accepted trial
    change: float = 0.0  # of the residual
    is_endless: bool = False  # the longest leap has left the residual as it was
    is_repelled: bool = False  # from a stationary point that is no solution


@dataclass
class Anderson:
    """`point`, `residual` and `lead` are those of the last accepted trial."""

    point: ByAgent
    residual: ByAgent
    lead: ByAgent
    anchor: ByAgent
    known: np.ndarray  # the products of the residual, and of point - anchor, with the secants
    longest: float  # eta
    eta: float = _FIRST_ETA
    doubt: float = 0.0  # the field's curvature, as far as the secants' errors have shown it
    gain: float = 0.0  # in |e|^2, that the secants promised for this trial
    risk: float = 0.0  # the square of their error that each unit of doubt expects there
    misses: int = 0
    is_begun: bool = False
    is_plain: bool = True

    @classmethod
    def at(cls, point: np.ndarray, lead: np.ndarray, epsilon: float) -> "Anderson":
        """`epsilon` is the iterates' rounding error, above which a residual must stay."""
        return cls(point, np.zeros(point.shape), lead, point, np.zeros((2, 0)), epsilon ** (-2 / 3))

    def vectors(self, trial: Trial) -> np.ndarray:
        """Those whose inner products `judge` needs."""
        if not self.is_begun:
            nothing = np.zeros(trial.point.shape)
            return np.stack([nothing, nothing, trial.residual, nothing], axis=1)
        move, change = trial.point - self.point, trial.residual - self.residual
        return np.stack([move, change, self.residual, self.point - self.anchor], axis=1)

    def judge(
        self,
        trial: Trial,
        secants: Secants,
        vectors: np.ndarray,
        own: np.ndarray,
        others: np.ndarray,
        is_erratic: bool,
    ) -> Outcome:
        """Accept or refuse the trial, given the vectors' products with their `own` kind and with
        the secants. It `is_erratic` if its steps went to and fro."""
        self.known = others[_RESIDUAL:].copy()
        if not self.is_begun:
            self.is_begun = not is_erratic and bool(np.isfinite(own).all())
            if self.is_begun:
                (self.point, self.residual, self.lead), self.anchor = trial, trial.point
            return Outcome(self.is_begun, is_unstable=not self.is_begun)

        def norm(*factors: float) -> float:
            return np.sqrt(abs((np.outer(factors, factors) * own).sum()))

        pull = -1 / self.eta
        move, change, residual = np.sqrt(own.diagonal()[:_OFFSET])
        before, after, offset = norm(0, 0, 1, pull), norm(pull, 1, 1, pull), norm(1, 0, 0, 1)
        slack = 1.5 if self.is_plain and change < 2.5 * move else 1
        is_accepted = bool(after <= slack * before) and not is_erratic
        if not self.is_plain:
            self._doubt(before, after)
        if is_accepted:
            secants.ages += move
        if move > 0 and after < 100 * before:
            pair, lead = vectors[:, :_RESIDUAL], trial.lead - self.lead
            rows = secants.add(pair, lead, others[:_RESIDUAL], own[:_RESIDUAL, :_RESIDUAL])
            others = np.pad(others, ((0, 0), (0, 2 * secants.count - others.shape[1])))
            others[:, rows] = own[:, :_RESIDUAL]
            self.known = others[_RESIDUAL:].copy()
        if not is_accepted:
            self.misses += 1
            if not after < 2 * before or self.misses >= _MOST_MISSES:
                self._anchor(np.fmin(self.eta, offset / residual) / 4)
            return Outcome(False, is_unstable=self.is_plain)
        (self.point, self.residual, self.lead), self.misses = trial, 0
        self.known += others[[_CHANGE, _MOVE]]
        is_solved = after <= offset / self.eta / 2
        is_endless = is_solved and self.eta == self.longest and offset > self.eta * residual / 2
        if is_solved:
            self._anchor(8 * self.eta)
        # Mixing is drawn to any stationary point, unless eta is short enough to feel it repel.
        rate = secants.repulsion()
        if is_repelled := bool(rate * self.eta > 0.75):
            self._anchor(self.eta)
            self.eta = 0.5 / rate
        return Outcome(True, False, move, change, bool(is_endless), is_repelled)

    def propose(self, secants: Secants) -> tuple[np.ndarray, np.ndarray, float]:
        """The next trial's point and lead: a step of z <- (eta T(z) + a) / (eta + 1), from the
        combination of the secants whose e is least. Also gives how many times that multiplies the
        leads' rounding errors."""
        share = self.eta / (1 + self.eta)
        point = self.point + share * (self.residual - (self.point - self.anchor) / self.eta)
        self.is_plain = not secants.count or self.misses > _MOST_MISSES
        if self.is_plain:
            return point, self.lead, 0.0
        products = self.known[0] - self.known[1] / self.eta
        weights, self.gain, self.risk = secants.fit(products, self.eta, self.doubt)
        shift, lead = secants.combination(weights)
        return point - share * shift, self.lead - lead, abs(weights).sum()

    def _doubt(self, before: float, after: float) -> None:
        promised = np.sqrt(max(before**2 - self.gain, 0.0))
        if after < before - (before - promised) / 4 or not self.risk > 0:
            self.doubt /= 3
        else:
            excess = np.fmin(after, 10 * before) ** 2 * (1 - np.fmin(promised / after, 1) ** 2)
            self.doubt = max(2 * self.doubt, excess / self.risk)

    def _anchor(self, eta: float) -> None:
        self.anchor, self.known[1] = self.point, 0
        self.eta = min(max(eta, min(self.eta, _LEAST_ETA)), self.longest)


def own_products(vectors: np.ndarray) -> np.ndarray:
    return inner_products(vectors, vectors, vectors.shape[1])
