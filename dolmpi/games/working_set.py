"""First-order steps on a working set: the strategies in use, and those nearly as good.

Where each player uses half of the strategies, the set holds a third of the payoffs.
"""

import numpy as np

from dolmpi.games.certificate import Certificate
from dolmpi.games.halpern import Halpern
from dolmpi.games.preconditioner import Preconditioned, times
from dolmpi.games.simplex import ScaledSimplex

STEP_SIZE = 1.25  # over the norm, which is smaller on the support. `Halpern` cuts it if need be
FIRST_SHRINK = 16  # steps before any strategy is left out


class Search:
    """Improves a certificate by steps, and keeps their working set and precision up to date."""

    def __init__(self, best: Certificate) -> None:
        self.best, self.game = best, Preconditioned(best, np.float32)
        self.iteration = Halpern(STEP_SIZE / self.game.norm)
        self.work, self.next_shrink = 0.0, FIRST_SHRINK
        x, y = self.game.rows.scale**2, self.game.columns.scale**2
        self._select(x > 0, y > 0, x / x.sum(), y / y.sum())

    @property
    def steps(self) -> int:
        return self.iteration.steps

    def run(self, steps: int, tol: float) -> None:
        """Take `steps` steps, or fewer if the certificate's gap reaches `tol`."""
        if self.game.is_outdated():
            self._precondition_again()
        end = self.steps + steps
        while (before := self.steps) < end:
            is_review_due = self.iteration.advance(end - before)
            self.work += (self.steps - before) * self.step_cost
            if self.steps == end or self.iteration.gap * self.best.pure_gap <= tol:
                gap = self.best.offer(*self._probabilities())
                if self.best.gap <= tol:
                    return
                if self._shows_rounding(gap):
                    self._precondition_again()
                is_review_due |= self.steps < end
            if is_review_due:
                self._review()

    def strategies(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The latest x, y, A y and A.T x in the whole game, with A shifted and scaled."""
        x, y = self._probabilities()
        matrix, rows, columns = self.game.matrix, self.game.rows.scale, self.game.columns.scale
        return x, y, times(matrix, y / columns) / rows, times(matrix.T, x / rows) / columns

    def _probabilities(self) -> tuple[np.ndarray, np.ndarray]:
        x, y = self.game.rows.scale * self.rows, self.game.columns.scale * self.columns
        x[self.rows] *= self.iteration.latest_parts[0]
        y[self.columns] *= self.iteration.latest_parts[1]
        return x, y

    def _shows_rounding(self, gap: float) -> bool:
        """Single precision halves the memory traffic, until its rounding shows in the gap."""
        if self.game.matrix.dtype != np.float32:
            return False
        gains, losses = self.strategies()[2:]
        return abs(gap - (gains.max() - losses.min()) * self.best.pure_gap) > 0.02 * gap

    def _precondition_again(self) -> None:
        x, y = self._probabilities()
        norm, self.game = self.game.norm, Preconditioned(self.best, np.float64)
        if self.game.norm < norm / 2:
            self.iteration.size = STEP_SIZE / self.game.norm
        self._select(self.rows, self.columns, x, y)

    def _review(self) -> None:
        """Let in the strategies that beat the set's best, or leave out many that are not played."""
        # While dominant directions swing the payoffs, those say little about who will be played.
        if self.steps < FIRST_SHRINK or len(self.game.rows.stiff):
            return
        x, y, gains, losses = self.strategies()
        margin = 0.8 / self.steps**0.5  # the support settles
        rows, columns = widened(x > 0, gains, margin), widened(y > 0, -losses, margin)
        is_much_smaller = rows.sum() * columns.sum() < 0.85 * self.rows.sum() * self.columns.sum()
        if gains.max() > gains[self.rows].max() or losses.min() < losses[self.columns].min():
            self._select(rows | self.rows, columns | self.columns, x, y)
        elif is_much_smaller and self.steps >= self.next_shrink:
            self.next_shrink = 2 * self.steps  # ever more rarely, so that the set cannot cycle
            self._select(rows, columns, x, y)

    def _select(self, rows: np.ndarray, columns: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
        """Restart from these probabilities, on this working set."""
        game, self.rows, self.columns = self.game, rows, columns
        matrix = game.matrix if rows.all() else game.matrix[rows]
        is_dense = isinstance(matrix, np.ndarray)
        if not columns.all():
            matrix = matrix.compress(columns, axis=1) if is_dense else matrix[:, columns]
        # The products, the projections and the interpreter, in units of one dense entry's share.
        self.step_cost = matrix.size * (1 if is_dense else 10) + 50 * sum(matrix.shape) + 200_000
        first = ScaledSimplex(game.rows.scale[rows], game.rows.stiff[:, rows])
        second = ScaledSimplex(game.columns.scale[columns], game.columns.stiff[:, columns])
        x, y = x[rows] / first.normal, y[columns] / second.normal
        self.iteration.start(matrix, first, second, x, y)


def widened(chosen: np.ndarray, merit: np.ndarray, margin: float, wanted: int = 0) -> np.ndarray:
    """`chosen` and the best of the rest: a share `margin`, and `wanted`, up to as many again."""
    count = int(chosen.sum())
    extra = 20 + int(margin * count) + min(wanted, count)
    if count + extra > 0.85 * len(chosen):  # too little is saved to risk another round
        return np.ones_like(chosen)
    wider = chosen.copy()
    wider[np.argpartition(np.where(chosen, np.inf, -merit), extra)[:extra]] = True
    return wider
