"""What the estimators share: from `fit(X, y, groups)` to a run, and from its model to scores."""

import warnings
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from dolmpi.comm.world import World
from dolmpi.data.columns import ColumnFeatures
from dolmpi.errors import InputError, unknown
from dolmpi.options import option
from dolmpi.problems.base import Problem
from dolmpi.readers.frames import add_column, from_memory
from dolmpi.readers.table import Table
from dolmpi.runtime.model import Model
from dolmpi.runtime.result import Status
from dolmpi.runtime.solve import solve
from dolmpi.supervision.joining import join

# Keeps scikit-learn's own repr, and its comparison by identity.
PARAMETERS: dict[str, Any] = {"kw_only": True, "repr": False, "eq": False}
LOST_GROUPS = (
    "Searches and cross-validation keep groups= for their splitter, so there name a column with "
    "group=, or enable scikit-learn's metadata routing"
)


@dataclass(**PARAMETERS)
class Estimator(BaseEstimator):
    """A subclass gives its problem, and what becomes of y."""

    __metadata_request__fit: ClassVar = {"groups": True}

    group: str | int | None = option(None, "the column of X that holds the groups, if any")
    drop: Any = option((), "columns of X that are not features, by name or position")
    categorical: Any = option((), "columns of numbers to treat as categories")
    scale: bool = option(True, "standardise the numbers, so that `l2` weighs on all alike")
    ranks: int | None = option(None, "how many MPI ranks to start for each fit")
    network: Any = option(None, "of the agents; by default a ring with one on each rank")
    split: str = option("random", 'or "groups", which keeps the rows of each on one agent')
    tol: float | None = option(None, "on stationarity; by default, a proven 0.1% of the optimum")
    verbose: bool = option(False, "say how X was read, and show progress and the summary")
    comm: Any = option(None, "under a launcher, an mpi4py communicator other than the world")

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Under a launcher every rank calls it, with the same rows or each with its own.

        Args:
            X: an array, a sparse matrix, or a pandas, Polars or Arrow table.
            y: each row's label.
            groups: each row's site or group. With several columns, each combination is a group.
        """
        self.__dict__.pop("model_", None)
        with join(self.comm) as world:
            try:
                problem, columns = self._stated(X, y, groups, world)
            except (ValueError, TypeError) as error:  # so that every rank raises it
                if world.size == 1 or isinstance(error, InputError):
                    raise
                raise InputError(str(error)) from None
        keys = {"tol": self.tol, "verbose": self.verbose, "ranks": self.ranks, "comm": self.comm}
        result = solve(problem, network=self.network, **keys)
        if result.model is None:
            raise RuntimeError(f"the fit {result.status}: {result.reason}")
        if result.status is not Status.CONVERGED:
            message = f"the fit is {result.status}: {result.reason}"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        encoding = replace(result.model.encoding, columns=columns)
        self.model_ = self._in_terms_of_y(replace(result.model, encoding=encoding))
        self.result_ = replace(result, model=self.model_)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Each row's class, or its number."""
        scores = self._scores(X)
        return self.model_.decisions(scores)

    @property
    def coefficients_(self) -> dict[str, Any]:
        """By the feature's name, in the data's own units."""
        check_is_fitted(self)
        return self.model_.coefficients

    @property
    def coef_(self) -> np.ndarray:
        """The same for each column of X, if none holds categories."""
        check_is_fitted(self)
        encoding, slopes = self.model_.encoding, self.model_.in_own_units()[0]
        if isinstance(features := encoding.features, ColumnFeatures):
            if features.categorical:
                raise AttributeError("X has categories, so read coefficients_ in place of coef_")
            by_name, zeros = dict(zip(features.sources, slopes.T, strict=True)), 0 * slopes[:, 0]
            slopes = np.column_stack([by_name.get(name, zeros) for name in encoding.columns])
        return slopes if len(self.model_.classes) else slopes[0]

    @property
    def intercept_(self) -> Any:
        """In the data's own units."""
        check_is_fitted(self)
        levels = self.model_.in_own_units()[1]
        return levels if len(self.model_.classes) else levels.item()

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    def _problem(self, group: str | None, **keys: Any) -> Problem:
        raise NotImplementedError

    def _target(self, y: Any, world: World) -> np.ndarray:
        """Collective: y as the problem's label."""
        raise NotImplementedError

    def _in_terms_of_y(self, model: Model) -> Model:
        return model

    def _stated(self, X: Any, y: Any, groups: Any, world: World) -> tuple[Problem, list[str]]:
        """Collective: the problem, and the columns of X."""
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        if groups is not None and (self.group is not None or isinstance(groups, str)):
            raise InputError("groups takes a value for each row; or else name a column as group=")
        if self.split not in ("random", "groups"):
            raise unknown("split", self.split, ["random", "groups"])
        chosen = [_as_list(own) for own in (self.group, self.drop, self.categorical)]
        table = self._table(X, reset=True, by_column=any(chosen))
        group, drop, categorical = ([self._column(table, key) for key in own] for own in chosen)
        columns = list(table.columns)
        table = add_column(table, "y", self._target(y, world))
        table.label = list(table.columns)[-1]
        if groups is not None:
            if len(getattr(groups, "shape", ())) == 2:
                groups = [", ".join(map(str, row)) for row in np.asarray(groups)]
            table = add_column(table, "groups", groups)
            drop += (group := list(table.columns)[-1:])
        if self.split == "groups" and not group:
            raise InputError('split="groups" needs groups')
        if getattr(self, "cvar", None) is not None and not group:
            raise InputError(f"cvar needs groups. {LOST_GROUPS}")
        split = group[0] if self.split == "groups" else "random"
        keys = {"drop": drop, "categorical": categorical, "scale": self.scale, "split": split}
        return self._problem(group[0] if group else None, data=table, **keys), columns

    def _table(self, X: Any, reset: bool, by_column: bool) -> Table:
        """An array's columns are taken one by one if asked, or if it holds more than numbers."""
        if type(X).__name__ == "LazyFrame":
            from_memory(X)  # which refuses it
        is_frame = hasattr(X, "columns")
        if not is_frame:
            X = check_array(
                X, accept_sparse="csr", dtype=None, ensure_all_finite=False, input_name="X"
            )
        validate_data(self, X, reset=reset, skip_check_array=True)
        if is_frame and (reset or (by_column and hasattr(self, "feature_names_in_"))):
            return from_memory(X, "X")
        if issparse(X) and not by_column:
            return from_memory(X, "X")
        if issparse(X) and reset:
            raise InputError("group, drop and categorical name columns, so X cannot be sparse")
        X = X.toarray() if issparse(X) else np.asarray(X)
        if not (by_column or (reset and X.dtype.kind not in "biuf")):
            return from_memory(X if X.dtype.kind in "biuf" else X.astype(float), "X")
        names = [str(at) for at in range(X.shape[1])] if reset else self.model_.encoding.columns
        return replace(from_memory(dict(zip(names, X.T, strict=True)), "X"), named=True)

    def _column(self, table: Table, key: Any) -> str:
        if not isinstance(key, Integral):
            return str(key)
        names = getattr(self, "feature_names_in_", list(table.columns))
        if not -len(names) <= int(key) < len(names):
            raise InputError(f"X has {len(names)} columns, and none at position {key}")
        return names[key]

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        by_column = isinstance(self.model_.encoding.features, ColumnFeatures)
        table = self._table(X, reset=False, by_column=by_column)
        return self.model_.scores(replace(table, expects_gaps=True))


def _as_list(columns: Any) -> list[Any]:
    return [] if columns is None else [columns] if np.isscalar(columns) else list(columns)
