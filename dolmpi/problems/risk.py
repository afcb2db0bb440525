"""The convex objective that the problems on tables have in common, once their adversary is fixed:

    sum_i share_i loss(score_i, target_i, harm) + l2 |w|^2 / 2,   harm = radius |w|

The loss is log(1 + exp(harm - target score)) or (|score - target| + harm)^2 / 2.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dolmpi.engine.jit import compiled
from dolmpi.problems import gram, logistic
from dolmpi.problems.logistic import write_misses
from dolmpi.problems.pooled_rows import PooledRows
from dolmpi.problems.whitening import Whitening

_LEAST_BEND = 1e-3  # of the mean, so that rows far from the boundary still count for something


def with_diagonal(curvature: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    """Their sum, where `curvature` is a matrix or only its diagonal."""
    return curvature + (diagonal if curvature.ndim == 1 else np.diag(diagonal))


def curvature_weights(rows: PooledRows, shares: np.ndarray, bends: np.ndarray) -> np.ndarray:
    """Collective: what each row weighs in the curvature of losses with these bends."""
    total, whole = rows.sums(shares * bends, shares)
    return shares * (bends + _LEAST_BEND * total / whole)


@dataclass(frozen=True)
class Risk:
    rows: PooledRows
    shares: np.ndarray  # of this rank's rows
    is_logistic: bool
    l2: float = 0.0
    radius: float = 0.0
    is_box: bool = False  # whether the attack's norm is the largest entry, so that |w| is a sum
    softness: float = 0.0  # |error| is taken for hypot(error, softness) in slopes and bends
    tilt: Any = 0.0  # the gradient of a linear term, which only the bound takes into account

    def harm(self, x: np.ndarray) -> float:
        w = x[: self.rows.width]
        return self.radius * (np.abs(w).sum() if self.is_box else np.sqrt(np.square(w).sum()))

    def penalty(self, x: np.ndarray) -> float:
        return self.l2 * np.square(x[: self.rows.width]).sum() / 2

    def slopes(self, x: np.ndarray) -> np.ndarray:
        """Of each row's loss: by its score, and by the harm."""
        scores, target = self.rows.scores(x), self.rows.target
        slopes = np.empty((2, len(scores)))
        write_slopes(self.is_logistic, scores, target, self.harm(x), self.softness, *slopes)
        return slopes

    def score_slopes(self, x: np.ndarray) -> np.ndarray:
        return self.slopes(x)[0]

    def losses(self, x: np.ndarray) -> np.ndarray:
        scores, target, harm = self.rows.scores(x), self.rows.target, self.harm(x)
        if self.is_logistic:
            return logistic.losses(target * scores - harm)
        return np.square(np.abs(scores - target) + harm) / 2

    def value(self, x: np.ndarray) -> float:
        """Collective."""
        return self.rows.sums(self.shares * self.losses(x))[0] + self.penalty(x)

    def bends(self, x: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """The second derivative of each row's loss, where it has these slopes by its score."""
        if self.is_logistic:
            return np.abs(slopes) * (1 - np.abs(slopes))
        if not self.radius * self.softness:
            return np.ones(len(slopes))
        sizes = self._sizes(x)[1]
        return 1 + self.harm(x) * (self.softness / sizes) ** 2 / sizes

    def rounded_off(self, x: np.ndarray) -> np.ndarray:
        """What the softness adds to each row's part of a duality gap."""
        if self.is_logistic:
            return np.zeros(len(self.shares))
        exact, soft = self._sizes(x)
        return self.harm(x) * exact * (1 - exact / soft)

    def harm_rates(self, x: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """How much each row's slope by the harm changes with its slope by the score."""
        if self.is_logistic:
            return -self.rows.target
        return np.sign(slopes) * (np.abs(slopes) > self.harm(x))

    def gram(self, x: np.ndarray) -> np.ndarray:
        """Collective: the losses' curvature in x and then, under an attack, in the harm."""
        slopes, _ = self.slopes(x)
        bends = self.bends(x, slopes)
        weights = curvature_weights(self.rows, self.shares, bends)
        if not self.radius:
            return gram.gram(self.rows, weights, sketched=self.is_logistic and self.l2 > 0)
        rates = self.harm_rates(x, slopes)
        return gram.gram(
            self.rows, weights, rates if self.is_logistic else rates / bends, sketched=True
        )

    def whitening(self, x: np.ndarray) -> Whitening:
        """Collective: of the curvature at x, with no attack."""
        return Whitening.of(self.rows.site.world, self.curvature(self.gram(x)))

    def curvature(
        self, products: np.ndarray, attack: Any = 0.0, stiffness: Any = 0.0
    ) -> np.ndarray:
        """The risk's in x, from what `gram` gave, where `attack` is the harm's gradient."""
        size = self.rows.size
        diagonal = self.l2 * (np.arange(size) < self.rows.width) + stiffness
        if products.ndim == 1:
            return products[:size] + diagonal
        total = with_diagonal(products[:size, :size], diagonal)
        if np.any(attack):
            half = np.outer(attack, products[size, :size] + products[size, size] * attack / 2)
            total += half + half.T
        return total

    def _sizes(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the errors: as they are, and softened."""
        errors = np.abs(self.rows.scores(x) - self.rows.target)
        return errors, np.sqrt(errors**2 + self.softness**2)


@compiled
def write_slopes(
    is_logistic: bool,
    scores: np.ndarray,
    target: np.ndarray,
    harm: float,
    softness: float,
    by_score: np.ndarray,
    by_harm: np.ndarray,
) -> None:
    """Each row's loss, differentiated by its score and by the harm."""
    if is_logistic:
        for at in range(len(scores)):
            by_score[at] = target[at] * scores[at] - harm
        write_misses(by_score[: len(scores)], by_harm)
        for at in range(len(scores)):
            by_score[at] = -target[at] * by_harm[at]
        return
    for at in range(len(scores)):
        error = scores[at] - target[at]
        size = math.sqrt(error * error + softness * softness + 1e-300)
        by_score[at], by_harm[at] = error + harm * error / size, size + harm
