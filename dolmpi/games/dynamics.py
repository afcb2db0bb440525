"""The solver's learning dynamics, which are the runtime's own MWU and OMWU with one agent."""

import numpy as np

from dolmpi.algorithms import ALGORITHMS
from dolmpi.comm.world import World
from dolmpi.problems.matrix_game import MatrixGame
from dolmpi.runtime.solve import solve


def play(
    payoffs: np.ndarray, method: str, tol: float, steps: int, step_size: float | None = None
) -> tuple[np.ndarray, np.ndarray, int]:
    """Both strategies and the steps taken: OMWU's last iterate, or MWU's time average."""
    game = MatrixGame(payoffs)
    if method == "omwu":
        algorithm = ALGORITHMS[method](step_size)
        result = solve(game, algorithm, steps=steps, tol=tol or None, verbose=False, comm=World())
        return result.row, result.column, result.steps
    # The step that minimises MWU's regret bound over this many steps.
    tuned = np.sqrt(8 * np.log(max(*payoffs.shape, 2)) / max(steps, 1)) / (np.ptp(payoffs) or 1)
    algorithm = ALGORITHMS[method](step_size or tuned)
    result = solve(game, algorithm, steps=steps, verbose=False, comm=World())
    assert result.y_average is not None and result.x_average is not None
    return result.y_average, result.x_average, result.steps
