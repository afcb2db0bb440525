"""The classifiers. They train on the numbers of the classes, and answer with the classes."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, column_or_1d

import dolmpi as dm
from dolmpi.comm.world import World
from dolmpi.errors import InputError
from dolmpi.estimators.base import LOST_GROUPS, PARAMETERS, Estimator
from dolmpi.options import option
from dolmpi.problems.base import Problem
from dolmpi.runtime.model import Model
from dolmpi.wording import listed


class _Classifier(ClassifierMixin, Estimator):
    _takes_many_classes: ClassVar = False

    def decision_function(self, X: Any) -> np.ndarray:
        """Each row's score for the second class; with three or more, a score for each."""
        return self._scores(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self._takes_many_classes
        return tags

    def _target(self, y: Any, world: World) -> np.ndarray:
        y = column_or_1d(y, warn=True)
        if y.dtype == object and not all(isinstance(own, str) for own in set(y)):
            raise InputError("Unknown label type: y has missing values, or is not all of one type")
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        own, codes = np.unique(y, return_inverse=True)
        self.classes_ = classes = np.unique(np.concatenate(world.allgather(own)))
        if len(classes) < 2:
            raise InputError(f"y has only one class, {listed(classes)}; two are needed")
        if len(classes) > 2 and not self._takes_many_classes:
            raise InputError(
                f"Only binary classification is supported by {type(self).__name__}, and y has the "
                f"classes {listed(classes)}; wrap it in OneVsRestClassifier"
            )
        return np.searchsorted(classes, own.astype(classes.dtype))[codes]

    def _in_terms_of_y(self, model: Model) -> Model:
        label = replace(model.encoding.label, classes=list(map(str, self.classes_)))
        return replace(model, classes=self.classes_, encoding=replace(model.encoding, label=label))


class _Logistic(_Classifier):
    def predict_proba(self, X: Any) -> np.ndarray:
        """A row of probabilities for each row, in the order of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Their logarithms."""
        scores = self._scores(X)
        return self.model_.log_probabilities(scores)


@dataclass(**PARAMETERS)
class RobustClassifier(_Logistic):
    """Logistic regression for the worst-off group, with two or more classes.

    It solves `RobustLogistic`, or without groups `Logistic`. After `fit`, `model_` is its `Model`
    and `result_` its `Result`.

    Examples:
        >>> X, y = [[0], [1], [3], [2], [4], [5]], ["low", "low", "high"] * 2
        >>> model = dm.RobustClassifier().fit(X, y, groups=["a", "a", "a", "b", "b", "b"])
        >>> model.predict([[0], [9]]).tolist()
        ['low', 'high']
    """

    _takes_many_classes = True

    l2: float = option(1e-3, "the weight of the ridge penalty, beside the mean loss")
    cvar: float | None = option(None, "serve the worst-off groups that hold this share of the rows")

    def _problem(self, group: str | None, **keys: Any) -> Problem:
        if group is None:
            return dm.Logistic(l2=self.l2, **keys)
        return dm.RobustLogistic(group=group, l2=self.l2, cvar=self.cvar, **keys)


@dataclass(**PARAMETERS)
class AUCClassifier(_Classifier):
    """A linear score that ranks one class above the other. It solves `AUC`.

    Groups do not change the model; `result_.groups` has the AUC of each.

    Examples:
        >>> model = dm.AUCClassifier().fit([[0], [1], [2], [3]], [0, 0, 1, 1])
        >>> model.result_.metrics["auc"]
        1.0
    """

    l2: float = option(0.0, "the weight of the ridge penalty")

    def _problem(self, group: str | None, **keys: Any) -> Problem:
        return dm.AUC(group=group, l2=self.l2, **keys)


@dataclass(**PARAMETERS)
class FairClassifier(_Logistic):
    """Logistic regression whose decisions have nearly the same rates in all groups.

    It solves `FairLogistic`. The model is deterministic, and needs no groups to predict.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> sex, X = rng.integers(2, size=400), rng.normal(size=(400, 2))
        >>> X[:, 0] += sex
        >>> y = X.sum(axis=1) + rng.logistic(size=400) > 0
        >>> chosen = dm.FairClassifier(gap=0.02).fit(X, y, groups=sex).predict(X)
        >>> bool(abs(chosen[sex == 0].mean() - chosen[sex == 1].mean()) <= 0.02)
        True
    """

    l2: float = option(1e-3, "the weight of the ridge penalty, beside the mean loss")
    criterion: Any = option("demographic_parity", 'or "equalized_odds", or "equal_opportunity"')
    gap: float = option(0.01, "the most by which two groups' rates differ on the training rows")

    def _problem(self, group: str | None, **keys: Any) -> Problem:
        if group is None:
            message = f"FairClassifier got no groups, so it equalises nothing. {LOST_GROUPS}"
            warnings.warn(message, dm.InputWarning, stacklevel=4)
            return dm.Logistic(l2=self.l2, **keys)
        limits = {"criterion": self.criterion, "gap": self.gap}
        return dm.FairLogistic(group=group, l2=self.l2, **limits, **keys)
