"""The default method: cheap steps find the strategies that matter, and an exact solve finishes.

The two take turns, on budgets counted in operations rather than seconds, so the same game always
takes the same path, and neither can waste much more than the other needs.

1. A saddle point in pure strategies is returned at once.
2. A small game is solved as far as rounding allows. The simplex method takes up to 40,000 payoffs,
   or 10 million if a player has at most 40 strategies. Where it falls short, and for other games of
   up to 200 by 500, an interior-point method finds the support and solves exactly on it.
3. A larger game starts with restarted Halpern primal-dual steps, in single precision while that
   will do. Rows and columns are scaled to equal lengths. Their means and up to 34 dominant singular
   directions are kept from limiting the step size, so low rank does not slow it. Where no direction
   dominates, the steps leave out strategies far from being played, until one turns out better.
4. When more steps would cost more than an exact solve, or the steps run out, the strategies in use
   and those nearly as good go to the interior-point method. Any that beats the answer joins them,
   and the solve repeats. A support of over 50 million payoffs is left to the steps.
"""

import numpy as np

from dolmpi.games.certificate import Certificate, dense
from dolmpi.games.interior import solve_dense
from dolmpi.games.pivoting import pivot
from dolmpi.games.working_set import Search, widened

# Games go straight to an exact solve within these limits: on the shorter side, and on the entries.
PIVOTED, DIRECT = [(200, 40_000), (40, 10_000_000)], (200, 100_000)
MOST_SUBGAME_ENTRIES = 50_000_000
MARGIN = 1 / 6  # of a subgame, beyond the strategies in use
FIRST_STEPS, DEFAULT_STEPS = 100, 100_000


def solve(best: Certificate, tol: float, most_steps: int) -> int:
    """Improve `best` until its gap is within `tol`, or cannot be. Returns the steps taken."""
    m, n = best.payoffs.shape
    if best.gap == 0:
        return 0

    def is_within(limits: tuple[int, int]) -> bool:
        return min(m, n) <= limits[0] and m * n <= limits[1]

    if any(map(is_within, PIVOTED)) and (vertex := pivot(dense(best.payoffs))):
        with np.errstate(invalid="ignore"):  # a failure may leave no weight
            if best.offer(*vertex) <= min(tol, 16 * best.rounding):
                return 0
    if is_within(DIRECT):
        best.offer(*solve_dense(dense(best.payoffs), 0.0))
        return 0
    tol = max(tol, best.rounding)
    if best.gap <= tol:
        return 0
    search = Search(best)
    spent = 0.0
    while best.gap > tol and search.steps < most_steps:
        before = best.gap
        steps = min(max(FIRST_STEPS, search.steps // 2), most_steps - search.steps)
        search.run(steps, tol)
        is_last_resort = search.steps == most_steps >= DEFAULT_STEPS
        if best.gap <= tol or (search.steps == most_steps and not is_last_resort):
            break
        if before / 2 < best.gap < 100 * best.rounding + 1e-14 * best.pure_gap:
            break  # only rounding error is left
        if search.game.is_outdated() and not is_last_resort:
            continue  # the steps are about to become much longer
        subgame = _Subgame(best, *search.strategies())
        # More steps are cheaper while their present rate would soon reach the tolerance.
        # That rate tends to fall, hence the factor of 2.
        rate = np.log(before / best.gap) / steps
        ahead = 2 * np.log(best.gap / tol) / max(rate, 1e-12) * search.step_cost
        credit = 2.0 * search.work - spent
        if is_last_resort:
            credit = ahead = np.inf
        if subgame.cost <= min(credit, ahead):
            while subgame.cost < np.inf and credit > -search.work:
                spent, credit = spent + subgame.cost, credit - subgame.cost
                if not subgame.solve_and_grow(tol):
                    return search.steps
    return search.steps


class _Subgame:
    """The strategies in use and those nearly as good, as a game small enough to solve exactly."""

    def __init__(
        self, best: Certificate, x: np.ndarray, y: np.ndarray, gains: np.ndarray, losses: np.ndarray
    ) -> None:
        self.best, self.x, self.y = best, x, y
        self.rows, self.columns = widened(x > 0, gains, MARGIN), widened(y > 0, -losses, MARGIN)

    @property
    def cost(self) -> float:
        """Of a solve, in units of one matrix entry's share of a step."""
        short, long = sorted([int(self.rows.sum()), int(self.columns.sum())])
        if short * long > MOST_SUBGAME_ENTRIES:
            return np.inf
        return 12 * (short * short * (long + short / 2) / 8 + 60 * short * long + 3_000_000)

    def solve_and_grow(self, tol: float) -> bool:
        """Solve, then add the strategies that beat the answer. False if there is no more to do."""
        best, rows, columns = self.best, self.rows, self.columns
        payoffs = dense(best.payoffs[np.ix_(rows, columns)])
        x, y = np.zeros_like(self.x), np.zeros_like(self.y)
        x[rows], y[columns] = solve_dense(payoffs, tol / 2, (self.x[rows], self.y[columns]))
        best.offer(x, y)
        gains, losses = best.payoffs @ y, x @ best.payoffs
        better_rows = np.count_nonzero(gains > gains[rows].max() + best.rounding)
        better_columns = np.count_nonzero(losses < losses[columns].min() - best.rounding)
        self.rows = widened(rows, gains, MARGIN, int(better_rows))
        self.columns = widened(columns, -losses, MARGIN, int(better_columns))
        return bool(best.gap > tol and better_rows + better_columns)
