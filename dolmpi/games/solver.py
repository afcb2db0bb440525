"""`solve_game`: both players' optimal strategies, the value, and the gap that certifies them."""

import math
import numbers
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from dolmpi.errors import InputError, unknown
from dolmpi.games import hybrid
from dolmpi.games.certificate import Certificate, dense
from dolmpi.readers.games import as_game

METHODS = ("auto", "omwu", "mwu")
RELATIVE_TOL = 1e-8


@dataclass(frozen=True, eq=False)
class GameResult:
    """What `solve_game` returns. Where a game has many equilibria, it holds one of them.

    Attributes:
        status: "converged" if `gap` is within `tol`; "finished" if the steps or the step size were
            given, with no `tol`, and every step was run; "interrupted" after Ctrl-C; and else
            "unconverged", as when `tol` is below rounding error.
        value: the row player's expected payoff, within `gap / 2` of the game's true value.
        gap: `max(A @ column) - min(row @ A)`. Neither player gains more than that by deviating.
        row: the maximiser's probabilities.
        column: the minimiser's probabilities.
        row_names, column_names: the strategies' names, or None.
        tol: the tolerance that applied.
        steps: how many first-order steps were taken; none for a small game.
        seconds: the time, without reading the file.

    Examples:
        >>> result = dm.solve_game([[1, -1], [-1, 1]])
        >>> result.status, result.column.round(3)
        ('converged', array([0.5, 0.5]))
    """

    status: str
    value: float
    gap: float
    row: np.ndarray
    column: np.ndarray
    row_names: list[str] | None
    column_names: list[str] | None
    tol: float
    steps: int
    seconds: float


class GameInterrupted(KeyboardInterrupt):
    """Ctrl-C, with the best answer so far."""

    def __init__(self, result: GameResult) -> None:
        super().__init__()
        self.result = result


def solve_game(
    matrix: Any,
    tol: float | None = None,
    method: str = "auto",
    *,
    steps: int | None = None,
    step_size: float | None = None,
) -> GameResult:
    """Solve the zero-sum game in which the column player pays `matrix[i, j]` to the row player.

    After Ctrl-C, the best answer so far is the `result` of the `KeyboardInterrupt`.

    Args:
        matrix: an array, nested lists, a scipy sparse matrix, a DataFrame or a file's path.
        tol: the duality gap to reach, in payoff units. By default, 1e-8 of the gap between the
            best pure strategies, and no less than the payoffs' rounding error.
        method: "auto", or the far slower learning dynamics "omwu" and "mwu".
        steps: the most first-order steps to take; by default 100,000.
        step_size: for "omwu" and "mwu" only, which otherwise choose their own.

    Examples:
        >>> dm.solve_game([[2, 0], [0, 1]]).row.round(3)
        array([0.333, 0.667])
    """
    method = str(method).lower()
    _check_options(tol, method, steps, step_size)
    payoffs, *names = as_game(matrix)
    started = time.perf_counter()
    best = Certificate(payoffs)
    goal = max(RELATIVE_TOL * best.pure_gap, 16 * best.rounding) if tol is None else float(tol)
    most_steps, steps_run = int(steps or hybrid.DEFAULT_STEPS), 0

    def result(status: str) -> GameResult:
        row_names, column_names = names
        seconds = time.perf_counter() - started
        answer = best.value, best.gap, best.row, best.column, row_names, column_names
        return GameResult(status, *answer, goal, steps_run, seconds)

    try:
        if method == "auto":
            steps_run = hybrid.solve(best, goal, most_steps)
        else:
            from dolmpi.games.dynamics import play

            row, column, steps_run = play(dense(payoffs), method, goal, most_steps, step_size)
            best.offer(row, column, allowance=math.inf)
    except KeyboardInterrupt:
        raise GameInterrupted(result("interrupted")) from None
    if best.gap <= goal:
        return result("converged")
    is_fixed_work = tol is None and (steps or step_size)
    return result("finished" if is_fixed_work and steps_run == most_steps else "unconverged")


def _check_options(tol: Any, method: str, steps: Any, step_size: Any) -> None:
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if tol is not None and not (isinstance(tol, numbers.Real) and 0 <= float(tol) < math.inf):
        raise InputError(f"tol must be a finite number, zero or more, not {tol!r}")
    if steps is not None and not (isinstance(steps, numbers.Integral) and int(steps) > 0):
        raise InputError(f"steps must be a whole number above zero, not {steps!r}")
    if step_size is None:
        return
    if method == "auto":
        raise InputError("a step size is for the methods omwu and mwu; auto chooses its own")
    if not (isinstance(step_size, numbers.Real) and 0 < float(step_size) < math.inf):
        raise InputError(f"the step size must be a finite number above zero, not {step_size!r}")
