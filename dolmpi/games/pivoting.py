"""The simplex method on a dense tableau, which needs few pivots if one player has few strategies.

With payoffs B moved into [1, 2], it maximises sum(y) subject to B y <= 1 and y >= 0. It takes no
care over degenerate or badly scaled games: the certificate tells when it has failed.
"""

import numpy as np

_NEGLIGIBLE = 1e-11
_PIVOTS_A_ROW = 10


def pivot(payoffs: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Weights for the rows and the columns, or None if the method has failed."""
    m, n = payoffs.shape
    if m > n:
        found = pivot(-payoffs.T)
        return found and (found[1], found[0])
    low = payoffs.min()
    moved = 1 + (payoffs - low) / (payoffs.max() - low)
    if not (support := _support(moved)):
        return None
    rows, columns = support
    core, ones = moved[rows][:, columns], np.ones(len(rows))
    x, y = np.zeros(m), np.zeros(n)
    try:  # afresh, as the tableau has gathered rounding errors
        x[rows], y[columns] = np.linalg.solve(core.T, ones), np.linalg.solve(core, ones)
    except np.linalg.LinAlgError:
        return None
    return x * (x > _NEGLIGIBLE), y * (y > _NEGLIGIBLE)


def _support(moved: np.ndarray) -> tuple[list[int], list[int]] | None:
    """The rows and columns of the optimal basis, by steepest edges."""
    m, n = moved.shape
    tableau = np.ones((m + 1, n + 1))
    tableau[:m, :n], tableau[m, n] = moved, 0.0
    body, limits, gains = tableau[:, :n], tableau[:m, n], tableau[m, :n]
    basic, nonbasic = list(range(n, n + m)), list(range(n))  # from n on, the rows' slacks
    for _ in range(_PIVOTS_A_ROW * m + 20):
        entering = (gains / np.sqrt(1 + np.einsum("ij,ij->j", body, body))).argmax()
        if gains[entering] < _NEGLIGIBLE:
            return [at - n for at in nonbasic if at >= n], [at for at in basic if at < n]
        column = tableau[:, entering].copy()
        leaving = (column[:m] / (limits + _NEGLIGIBLE)).argmax()
        if column[leaving] < _NEGLIGIBLE:
            return None
        tableau[:, entering] = 0.0
        tableau[leaving, entering] = 1.0
        row = tableau[leaving] / column[leaving]
        tableau -= np.einsum("i,j", column, row)
        tableau[leaving] = row
        np.maximum(limits, 0.0, out=limits)
        basic[leaving], nonbasic[entering] = nonbasic[entering], basic[leaving]
    return None
