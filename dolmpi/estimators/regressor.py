"""The regressor."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import assert_all_finite, column_or_1d

import dolmpi as dm
from dolmpi.comm.world import World
from dolmpi.errors import InputError
from dolmpi.estimators.base import PARAMETERS, Estimator
from dolmpi.options import option
from dolmpi.problems.base import Problem


@dataclass(**PARAMETERS)
class RobustRegressor(RegressorMixin, Estimator):
    """Ridge regression for the worst-off group.

    It solves `RobustRidge`, or without groups `Ridge`. After `fit`, `model_` is its `Model` and
    `result_` its `Result`.

    Examples:
        >>> area, rent = [[30], [50], [60], [90]], [400, 600, 700, 1000]
        >>> model = dm.RobustRegressor(l2=0).fit(area, rent, groups=["a", "b", "a", "b"])
        >>> model.coef_.round(), round(model.intercept_)
        (array([10.]), 100)
    """

    l2: float = option(1e-3, "the weight of the ridge penalty, beside half the mean squared error")
    cvar: float | None = option(None, "serve the worst-off groups that hold this share of the rows")

    def _target(self, y: Any, world: World) -> np.ndarray:
        y = column_or_1d(y, dtype=np.float64, warn=True)
        assert_all_finite(y, input_name="y")
        if sum(world.allgather(len(y))) == 1:
            raise InputError("nothing can be learnt from 1 sample")
        return y

    def _problem(self, group: str | None, **keys: Any) -> Problem:
        if group is None:
            return dm.Ridge(l2=self.l2, **keys)
        return dm.RobustRidge(group=group, l2=self.l2, cvar=self.cvar, **keys)
