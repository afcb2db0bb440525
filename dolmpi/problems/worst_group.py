"""A weighted sum of groups' losses, as the default solver sees it."""

from typing import Any

import numpy as np

from dolmpi.engine.machine import Query
from dolmpi.problems.gram import one_thread
from dolmpi.problems.preconditioned import Preconditioned
from dolmpi.problems.whitening import Whitening

_MOST_COUPLING = 2e7  # products that all agents together spend on `_FewGroups` in a step
_SPARE_WEIGHT = 0.1  # that the groups share in the curvature, as y may move to any of them
_STIFFNESS = 0.3  # of y, over the mean of what x's reply gives it


def preconditioned(table: Any) -> Preconditioned:
    groups = len(table.sizes)
    is_few = table.site.agents * groups * (groups + table.size_x) <= _MOST_COUPLING
    return (_FewGroups if is_few and table.sets[1] else Whitened)(table)


def _whitening(table: Any, z: np.ndarray) -> Whitening:
    y = table.group_weights(z)
    y = y + _SPARE_WEIGHT / len(y)
    return table.risk_under(y / y.sum()).whitening(table.unstretched(z))


class Whitened(Preconditioned):
    """The problem as it is stated, with x whitened."""

    def __init__(self, table: Any) -> None:
        x0, y0 = np.split(table.start[0], [table.size_x])
        self.is_quadratic = table.output == "linear" and not len(y0)
        super().__init__(table, x0, y0, table.sets)

    def measure(self, z: np.ndarray) -> Whitening:
        return _whitening(self.table, z)

    def whitenings_at(self, z: np.ndarray) -> list[Whitening]:
        return [self.measured]


class _FewGroups(Preconditioned):
    """The game as an equation with no constraint, on which a unit step is nearly Newton's.

    Agents hold x and a point s whose projection on its set is y. The equation is

        (gradient in x,  stiffness (s - y) - the groups' losses) = 0,

    and they multiply its left side by the inverse of [[H, J^T], [-J, stiffness]], where H is the
    curvature in x and J holds the groups' gradients: Douglas-Rachford splitting on a linear model.
    """

    def __init__(self, table: Any) -> None:
        self.tuning = np.ones(1)  # the stiffness
        self._y_set = table.sets[1]
        super().__init__(table, np.zeros(table.start.shape[1]), np.zeros(0))

    def answer_unwhitened(self, query: Query, batch: int) -> None:
        s, out = (rows[:, self.table.size_x :] for rows in (query.points, query.out))
        y = self._y_set.nearest(s)
        beyond, s[:] = s - y, y
        super().answer_unwhitened(query, batch)
        out[:] = self.tuning * beyond - out
        out -= np.ascontiguousarray(out).mean(axis=1, keepdims=True)

    def measure(self, z: np.ndarray) -> tuple[Whitening, np.ndarray]:
        """H, and J in its basis, less what all groups have in common."""
        whitening, (risk, x) = _whitening(self.table, z), self.table.risk(z)
        slopes, groups = risk.score_slopes(x), self.table.data.train.groups
        jacobian = risk.rows.combinations(
            slopes * self.table.data.row_shares[groups], groups, len(self.table.data.row_shares)
        )
        whitening.whiten(jacobian)
        return whitening, jacobian - jacobian.mean(axis=0)

    def retuned(self, z: np.ndarray, residual: float) -> np.ndarray:
        (_, jacobian), lifted, before = self.measured, self.lifted(z), self.tuning[0]
        least = 1e-3 * self.least_value
        self.tuning[0] = max(_STIFFNESS * np.square(jacobian).sum() / len(jacobian), least)
        z = lifted + (z - lifted) * before / self.tuning[0]
        z[self.table.size_x :] -= z[self.table.size_x :].mean()
        return z

    def whitenings_at(self, z: np.ndarray) -> list[Whitening]:
        (whitening, jacobian), root = self.measured, np.sqrt(self.tuning[0])
        self._coupling, inverse = jacobian / root, None
        if self.site.world.rank == 0:
            with one_thread():
                inverse = np.linalg.inv(np.eye(len(jacobian)) + self._coupling @ self._coupling.T)
        self._inverse = self.site.world.broadcast(inverse)
        return [whitening, Whitening(np.full(len(jacobian), root), np.eye(0))]

    def whiten(self, gradients: np.ndarray) -> np.ndarray:
        for row in super().whiten(gradients):
            of_x, of_s = row[: self.table.size_x], row[self.table.size_x :]
            of_s[:] = np.einsum(
                "ij,j", self._inverse, of_s + np.einsum("ij,j", self._coupling, of_x)
            )
            of_x -= np.einsum("ij,i", self._coupling, of_s)
        return gradients

    def lifted(self, z: np.ndarray) -> np.ndarray:
        x, s = np.split(z, [self.table.size_x])
        return np.append(x, self._y_set.nearest(s[None])[0])
