"""A lower bound on the least value of a `Risk`, from a feasible point of its dual.

Give each row a slope s and a size b >= |s|. Its loss is then at least s score + b harm + c, where
c is the entropy of |s| for the logistic loss, and -s target - b^2 / 2 for squares. With
u = sum share s row, whose entry for the intercept must vanish, no x has a risk below

    sum share c - distance(u, the attack's set * sum share b)^2 / (2 l2).

The slopes at x give a first such point. Newton steps on the slopes then take the distance to zero,
which is what makes the bound useful where l2 is small or 0.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dolmpi.problems import gram
from dolmpi.problems.pooled_rows import PooledRows
from dolmpi.problems.risk import Risk
from dolmpi.problems.whitening import Whitening

# Without a ridge, even the distance that rounding leaves would make the bound minus infinity. So
# it is a bound over the models in which no feature moves scores by more than this many units.
LARGEST_EFFECT = 1e6

ROUNDS = 8
ROUGH, _PRECISE = (0.1, 6), (1e-5, 30)  # a Newton step's accuracy, and its iterations
TIGHT = 1 - 1e-6
_FLAT = 1e-7  # a whitened curvature below this is that of redundant features, and of rounding
_INSIDE = 5e-5  # of the objective: what is given up to aim inside the attack's set


def lower_bound(
    risk: Risk,
    x: np.ndarray,
    value: float,
    wanted: float | None = None,
    whitening: Whitening | None = None,
) -> float:
    """Collective: a number that the risk is nowhere below, given that it is about `value` at x.

    Work stops once the bound reaches `wanted`, or if it plainly will not. `whitening` is of about
    the risk's curvature, and affects only how soon the bound is tight.
    """
    rows, w = risk.rows, risk.rows.weights(x)
    slopes, best, outside, is_stuck = risk.score_slopes(x), 0.0, math.inf, False
    unit = 1.0 if risk.is_logistic else math.sqrt(2 * value)
    centre = w  # where the ridge's gradient is taken; it follows the Newton steps
    for round_ in range(ROUNDS + 1):
        point, before = _DualPoint.near(risk, x, slopes), outside
        beyond = point.gradient + _nearest(risk, -point.gradient, point.reach)
        outside = charge(rows, risk.l2, beyond, unit)
        best = max(best, point.offset - outside)
        if round_ == ROUNDS or best >= (value * TIGHT if wanted is None else wanted):
            break
        push = _aim(risk, point, w, point.gradient + risk.l2 * centre, value, round_)
        residual = point.gradient + risk.l2 * centre + push
        if round_ and min(outside, charge(rows, risk.l2, residual, unit)) <= (value - best) / 10:
            break

        attack, stiffness = push / max(point.pull, 1e-300), _stiffness(risk, point, w)
        if whitening is None:
            curvature = risk.curvature(risk.gram(x), attack, stiffness)
            whitening = Whitening.of(rows.site.world, curvature)
        cost = _dot(residual, whitening.solve(residual)) / 2  # of the step, to the bound
        hope = point.offset + _dot(point.gradient + push, x) + risk.penalty(x) - cost
        if wanted is not None and not hope >= wanted:
            break

        has_slack = risk.l2 or risk.radius
        is_stuck = is_stuck or (round_ > 1 and outside > before / 2)
        if is_stuck and risk.is_box:  # for a large feature the box is narrow
            play = point.reach * np.sqrt(point.curvature / max(cost, 1e-300))
            stiffness = np.minimum(stiffness, play / 30)
        if not has_slack and risk.is_logistic and (not round_ or gram.passes(rows) < 15):
            whitening = Whitening.of(rows.site.world, gram.gram(rows, risk.shares * point.bends))
        system = _Linearised(risk, point.bends, risk.harm_rates(x, point.slopes), attack, stiffness)
        effort = ROUGH if has_slack and not is_stuck else _PRECISE
        step = conjugate_gradients(system.times, residual, whitening, *effort)
        slopes, centre = point.slopes - system.slope_changes(step), centre - rows.weights(step)
    return float(best)


class _DualPoint(NamedTuple):
    slopes: np.ndarray  # of this rank's rows
    bends: np.ndarray
    offset: float  # sum share c
    pull: float  # sum share b
    reach: float  # the radius times that
    gradient: np.ndarray  # u
    curvature: np.ndarray | float  # roughly: in each weight against a box, else the largest

    @classmethod
    def near(cls, risk: Risk, x: np.ndarray, slopes: np.ndarray) -> "_DualPoint":
        """Collective: with these slopes, as far as the loss and the intercept allow."""
        rows, shares = risk.rows, risk.shares
        if risk.is_logistic:
            slopes = -rows.target * np.clip(-rows.target * slopes, 0, 1)
        slopes = _balanced(risk, slopes) if rows.intercept else slopes
        sizes = np.abs(slopes) if risk.is_logistic else np.maximum(np.abs(slopes), risk.harm(x))
        offsets = _entropies(sizes) if risk.is_logistic else -slopes * rows.target - sizes**2 / 2
        bends = risk.bends(x, slopes)
        offset, pull, bend = rows.sums(shares * offsets, shares * sizes, shares * bends)
        curvature = bend * (rows.spreads if risk.is_box else rows.spreads.max()) ** 2
        gradient = rows.combination(shares * slopes) + risk.tilt
        return cls(slopes, bends, offset, pull, risk.radius * pull, gradient, curvature)


def _aim(
    risk: Risk, point: _DualPoint, w: np.ndarray, gradient: np.ndarray, value: float, round_: int
) -> np.ndarray:
    """The attack, times the pull, that the gradient is to cancel. It is a little inside its set:
    at first the strongest wherever w is clear of zero, and later whichever is nearest."""
    inside = min((1 + round_) * _INSIDE * value / max(point.pull * risk.harm(w), 1e-300), 0.01)
    wish = -gradient if round_ else (1 - inside) * (point.curvature * w - gradient)
    return _nearest(risk, wish, point.reach * (1 - inside))


def _stiffness(risk: Risk, point: _DualPoint, w: np.ndarray) -> np.ndarray:
    """How far a step in each weight may move the attack."""
    if risk.is_box and point.reach:
        return risk.rows.weights(2 * np.asarray(point.curvature))
    of_ball = point.reach / max(math.sqrt(_dot(w, w)), 1e-300)
    return risk.rows.weights(np.full(risk.rows.size, min(of_ball, np.max(point.curvature))))


class _Linearised(NamedTuple):
    """What a step in x does to the rows' slopes, and through them to the gradient."""

    risk: Risk
    bends: np.ndarray
    rates: np.ndarray
    attack: np.ndarray
    stiffness: np.ndarray  # stands for the attack's own move, where its set allows one

    def slope_changes(self, step: np.ndarray) -> np.ndarray:
        return self.bends * (self.risk.rows.scores(step) + self.rates * _dot(self.attack, step))

    def times(self, step: np.ndarray) -> np.ndarray:
        risk, attack = self.risk, self.attack
        changes = risk.shares * self.slope_changes(step)
        image = risk.rows.combination(changes) + risk.l2 * risk.rows.weights(step)
        if not risk.radius:
            return image
        image += attack * risk.rows.sums(self.rates * changes)[0]
        if risk.is_box:
            return image + self.stiffness * step * (np.abs(attack) < 0.98 * risk.radius)
        return image + self.stiffness * (step - attack * _dot(attack, step) / risk.radius**2)


def _balanced(risk: Risk, slopes: np.ndarray) -> np.ndarray:
    """With a weighted sum of zero, as the intercept is free."""
    shares = risk.shares
    if not risk.is_logistic:
        total, whole = risk.rows.sums(shares * slopes, shares)
        return slopes - total / whole
    rising, falling = np.maximum(slopes, 0), np.maximum(-slopes, 0)
    totals = risk.rows.sums(shares * rising, shares * falling)
    tilt = np.ravel(risk.tilt)[-1]
    room = np.array([totals[1] - tilt, totals[0] + tilt])
    up, down = np.clip(room / np.maximum(totals, 1e-300), 0, 1)
    return up * rising - down * falling


def _entropies(chances: np.ndarray) -> np.ndarray:
    others = 1 - chances
    return -chances * np.log(chances + 1e-300) - others * np.log(others + 1e-300)


def _nearest(risk: Risk, vector: np.ndarray, reach: float) -> np.ndarray:
    """In the attack's set of that radius, which leaves the intercept alone."""
    w = risk.rows.weights(vector)
    if risk.is_box:
        return np.clip(w, -reach, reach)
    return w * (reach / max(math.sqrt(_dot(w, w)), reach, 1e-300))


def charge(rows: PooledRows, l2: float, gradient: np.ndarray, unit: float = 1.0) -> float:
    """The most that gradient.x + l2 |w|^2 / 2 can be below zero, for scores of that `unit`."""
    gradient = gradient.reshape(rows.outputs, -1)
    charges = LARGEST_EFFECT * unit * np.abs(gradient) / rows.spreads
    if l2:
        own = np.s_[:, : rows.width]
        charges[own] = np.minimum(charges[own], gradient[own] ** 2 / (2 * l2))
    return charges.sum()


def conjugate_gradients(
    times: Callable[[np.ndarray], np.ndarray],
    residual: np.ndarray,
    whitening: Any,
    accuracy: float,
    iterations: int,
) -> np.ndarray:
    """Ranks run it side by side and must take the same branches, so it keeps clear of BLAS."""
    solution, direction = np.zeros(len(residual)), whitening.solve(residual)
    square, best = _dot(residual, direction), solution
    least, goal = math.inf, accuracy**2 * square
    for _ in range(iterations if whitening.is_whole else 10 * iterations):
        image = times(direction)
        if not (bend := _dot(direction, image)) > _FLAT * square:
            break
        solution = solution + square / bend * direction
        residual = residual - square / bend * image
        whitened, previous = whitening.solve(residual), square
        square = _dot(residual, whitened)
        if square < least:
            least, best = square, solution
        if not goal < square < least / _FLAT:
            break
        direction = whitened + square / previous * direction
    return best


def _dot(first: np.ndarray, second: np.ndarray) -> float:
    return float((first * second).sum())
