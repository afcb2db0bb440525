"""Mehrotra's interior-point method on a dense game, finished by an exact solve on the support.

With x the row strategy and y the column strategy, the slacks s = upper - A y and
z = A.T x - lower stay positive while x s and y z, whose total is the gap, fall to zero together.
"""

from contextlib import suppress
from operator import add
from typing import Any

import numpy as np

from dolmpi.games.certificate import Certificate
from dolmpi.games.cholesky import Cholesky

MOST_ITERATIONS = 200
REFINEMENTS = 3
PATIENCE = 8  # iterations without progress, once rounding error has taken over

Pair = tuple[np.ndarray, np.ndarray]


def solve_dense(payoffs: np.ndarray, tol: float, guess: Pair | None = None) -> Pair:
    """Strategies with a gap within `tol`, or as near as rounding allows."""
    if payoffs.shape[0] > payoffs.shape[1]:  # the linear systems are as large as the row side
        return solve_dense(-payoffs.T, tol, guess and guess[::-1])[::-1]
    best = Certificate(payoffs)
    if best.gap > tol:
        unit = best.gap
        payoffs = (payoffs - best.value) / unit
        best = Certificate(payoffs)
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            _follow(_CentralPath(payoffs, guess), best, max(tol / unit, best.rounding))
    return best.row, best.column


def _follow(path: "_CentralPath", best: Certificate, tol: float) -> None:
    stalled, support = 0, np.empty(0, bool)
    for _ in range(MOST_ITERATIONS):
        before, last_support = best.gap, support
        path.advance()
        best.offer(path.x, path.y)
        rows, columns = path.support()
        support = np.concatenate([rows, columns])
        settled = np.array_equal(support, last_support) or best.gap <= max(tol, 1e-10)
        if settled and rows.any() and columns.any():
            core = path.payoffs[rows][:, columns]
            x, y = np.zeros_like(path.x), np.zeros_like(path.y)
            with suppress(np.linalg.LinAlgError):
                x[rows] = _equalise(-core.T, path.x[rows])
                y[columns] = _equalise(core, path.y[columns])
                best.offer(x, y, allowance=best.rounding)
        stalled = stalled + 1 if path.gap < 1e-9 and best.gap > 0.9 * before else 0
        if best.gap <= tol or stalled == PATIENCE or not path.gap > 1e-20:
            return


def _equalise(core: np.ndarray, strategy: np.ndarray) -> np.ndarray:
    """The strategy, moved as little as possible so that every row of `core` pays the same."""
    reference = core[np.abs(core).dot(strategy).argmin()]
    system = np.vstack([core - reference, np.ones(len(strategy))])
    target = np.zeros(len(system))
    target[-1] = 1.0
    roots = np.sqrt(strategy)
    scaled = system * roots
    ridge = 1e-13 * np.einsum("ij,ij->i", scaled, scaled) + 1e-100  # rows may be dependent
    is_tall = len(system) > 2 * len(strategy)  # the same move, from the smaller of two systems
    if is_tall:
        factor = Cholesky(scaled.T / np.sqrt(ridge), np.ones(len(strategy)))
    else:
        factor = Cholesky(scaled, ridge)
    for _ in range(4):
        error = target - system @ strategy
        move = factor.solve(error / ridge @ scaled) if is_tall else factor.solve(error) @ scaled
        strategy = strategy + roots * move
    return np.maximum(strategy, 0.0)


class _CentralPath:
    """A point near the central path of a game whose best pure strategies have a gap of 1."""

    def __init__(self, payoffs: np.ndarray, guess: Pair | None) -> None:
        self.payoffs = payoffs
        self.scratch = np.empty_like(payoffs)
        # Start with little weight on strategies that risk a huge loss.
        x, y = 1 / np.maximum(-payoffs.min(axis=1), 1), 1 / np.maximum(payoffs.max(axis=0), 1)
        x, y = x / x.sum(), y / y.sum()
        if guess:
            x, y = 0.1 * x + 0.9 * guess[0], 0.1 * y + 0.9 * guess[1]
        gains, losses = payoffs @ y, x @ payoffs
        margin = max(gains.max() - losses.min(), 1e-6) / 2
        self.upper, self.lower = gains.max() + margin, losses.min() - margin
        self.x, self.y, self.s, self.z = x, y, self.upper - gains, losses - self.lower
        self.last = self.x, self.y, self.s, self.z

    @property
    def gap(self) -> float:
        return float(self.x @ self.s + self.y @ self.z)

    def support(self) -> Pair:
        """The strategies whose slack falls faster than their probability, whatever their scale."""
        x, y, s, z = self.last
        return self.x / x > self.s / s, self.y / y > self.z / z

    def advance(self) -> None:
        """One predictor-corrector iteration, on one factorisation."""
        payoffs = self.payoffs
        x, y, s, z = self.last = self.x, self.y, self.s, self.z
        weights = y / z
        mean = payoffs @ weights / weights.sum()
        np.subtract(payoffs, mean[:, None], out=self.scratch)
        self.scratch *= np.sqrt(weights)
        # Steps keep sum(x), so a constant changes no solution. It removes the null direction x.
        constant = (np.einsum("ij,ij->i", self.scratch, self.scratch) + s / x).min() / len(x)
        factor = Cholesky(self.scratch, s / x, constant)
        balance = factor.solve(np.ones_like(x))
        slacks = self.upper - payoffs @ y - s, x @ payoffs - self.lower - z
        totals = 1 - x.sum(), 1 - y.sum()

        def solve(xs_change: np.ndarray, yz_change: Any, slacks: tuple, totals: tuple) -> tuple:
            (s_error, z_error), (x_error, y_error) = slacks, totals
            push = weights * (yz_change / y - z_error)
            excess = y_error - push.sum()
            dx = factor.solve(xs_change / x - s_error + payoffs @ push + mean * excess)
            shift = (dx.sum() - x_error) / balance.sum()
            dx -= shift * balance
            d_upper, d_lower = shift + constant * x_error, mean @ dx + excess / weights.sum()
            change = dx @ payoffs - d_lower
            dy = push - weights * change
            return dx, dy, s_error + d_upper - payoffs @ dy, z_error + change, d_upper, d_lower

        def direction(xs_change: np.ndarray, yz_change: np.ndarray) -> tuple:
            """Near the end, the normal equations of a degenerate game lose half the digits."""
            step = solve(xs_change, yz_change, slacks, totals)
            for _ in range(REFINEMENTS):
                dx, dy, ds = step[:3]
                missed = xs_change - s * dx - x * ds
                left = totals[0] - dx.sum(), totals[1] - dy.sum()
                if abs(missed).sum() + abs(left[1]) < 1e-3 * self.gap:
                    break
                step = tuple(map(add, step, solve(missed, 0.0, (0, 0), left)))
            return step

        def lengths(step: tuple) -> tuple[float, float]:
            dx, dy, ds, dz = step[:4]
            return (
                1 / max(1.0, -(dx / x).min(), -(dz / z).min()),
                1 / max(1.0, -(dy / y).min(), -(ds / s).min()),
            )

        def products(step: tuple, a: float, b: float) -> Pair:
            dx, dy, ds, dz = step[:4]
            return (x + a * dx) * (s + b * ds), (y + b * dy) * (z + a * dz)

        step = direction(-x * s, -y * z)
        reached = sum(part.sum() for part in products(step, *lengths(step)))
        goal = (reached / self.gap) ** 3 * self.gap / (len(x) + len(y))
        changes = [goal - x * s - step[0] * step[2], goal - y * z - step[1] * step[3]]
        step = direction(*changes)
        if sum(lengths(step)) < 0.5:  # the prediction misled: head for the central path instead
            goal = max(goal, 0.3 * self.gap / (len(x) + len(y)))
            changes = [goal - x * s, goal - y * z]
            step = direction(*changes)
        a, b = lengths(step)
        for _ in range(3):  # Gondzio's correctors lengthen the step for the price of a solve
            if min(a, b) > 0.9:
                break
            ahead = products(step, min(1, a + 0.25), min(1, b + 0.25))
            changes = [
                change + np.maximum(np.clip(product, goal / 10, goal * 10) - product, -10 * goal)
                for change, product in zip(changes, ahead, strict=True)
            ]
            trial = direction(*changes)
            if sum(lengths(trial)) < 1.01 * (a + b):
                break
            step, (a, b) = trial, lengths(trial)
        dx, dy, ds, dz, d_upper, d_lower = step
        caution = 0.9 + 0.095 * min(a, b)  # after a short step, keep well off the boundary
        a, b = caution * a, caution * b
        self.x, self.z, self.lower = x + a * dx, z + a * dz, self.lower + a * d_lower
        self.y, self.s, self.upper = y + b * dy, s + b * ds, self.upper + b * d_upper
