"""Linear classifiers and regressions: for all rows alike, or for the worst-off groups."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from dolmpi.errors import InputError
from dolmpi.options import option
from dolmpi.problems.base import Block
from dolmpi.problems.group_loss import GroupLossBlock, MeanLossBlock
from dolmpi.problems.site import Site
from dolmpi.problems.tabular import TabularProblem


@dataclass(frozen=True, kw_only=True, eq=False)
class LinearModel(TabularProblem):
    target: ClassVar[Literal["binary", "classes", "number"]] = "classes"

    l2: float = option(1e-3, "the weight of the ridge penalty", at_least=0)
    intercept: bool = option(True, "add an intercept")

    def build(self, site: Site) -> Block:
        if self.y_set:
            raise InputError(f"{self.kind} has no y, so it takes no y_set")
        return MeanLossBlock(self, site)


@dataclass(frozen=True, kw_only=True, eq=False)
class RobustModel(LinearModel):
    group: str | int | None = option(None, "the column of groups; else each agent is a group")
    cvar: float | None = option(
        None, "train for the worst-off groups that hold this share of the rows", above=0, at_most=1
    )

    def build(self, site: Site) -> Block:
        if self.y_set and self.cvar:
            raise InputError("cvar gives the set of the groups' weights, so y_set cannot")
        return GroupLossBlock(self, site)


@dataclass(frozen=True, kw_only=True, eq=False)
class Logistic(LinearModel):
    """Logistic regression on two classes or more: the mean log loss + l2 |w|^2 / 2.

    With two classes x is the weights and then the intercept. With more, the model is a softmax, and
    x holds those of each class in turn.

    Args:
        l2: the ridge penalty, which spares the intercept. scikit-learn's C is 1 / (l2 rows).
        intercept: whether to add one.

    Examples:
        >>> from sklearn.datasets import load_iris
        >>> problem = dm.Logistic(data=load_iris(as_frame=True).frame, label="target")
        >>> dm.solve(problem).metrics["accuracy"] > 0.95
        True
    """

    kind = "logistic"


@dataclass(frozen=True, kw_only=True, eq=False)
class Ridge(LinearModel):
    """Ridge regression: the mean of (score - label)^2 / 2, + l2 |w|^2 / 2.

    x is the weights and then the intercept.

    Args:
        l2: the ridge penalty, which spares the intercept. scikit-learn's alpha is l2 rows.
        intercept: whether to add one.

    Examples:
        >>> from sklearn.datasets import load_diabetes
        >>> problem = dm.Ridge(data=load_diabetes(as_frame=True).frame, label="target")
        >>> round(dm.solve(problem).metrics["rmse"])
        53
    """

    kind = "ridge"
    target = "number"


@dataclass(frozen=True, kw_only=True, eq=False)
class RobustLogistic(RobustModel):
    """`Logistic` for the worst-off groups (Sagawa, Koh, Hashimoto and Liang, 2020).

    With each group's mean log loss L_g, and y on the simplex: sum_g y_g L_g(x) + l2 |w|^2 / 2.
    Batches draw equally from each group, so a rare one is heard at every step. Every agent holds
    all of y, so with a group for each agent memory grows with the square of their number: about
    3 GB in all for 4,000.

    Args:
        group: the column of groups. Without one, each agent is a group.
        cvar: train for the mean loss of the worst-off groups that hold this share of the rows, in
            place of the single worst. It caps y_g at the group's share of the rows, over `cvar`.
        l2: the ridge penalty, which spares the intercept.
        intercept: whether to add one.

    Examples:
        >>> from sklearn.datasets import load_iris
        >>> flowers = load_iris(as_frame=True).frame
        >>> problem = dm.RobustLogistic(data=flowers, label="target", group="target")
        >>> dm.solve(problem).metrics["worst_group_accuracy"] > 0.9
        True
    """

    kind = "robust-logistic"


@dataclass(frozen=True, kw_only=True, eq=False)
class RobustRidge(RobustModel):
    """`Ridge` for the worst-off groups: `RobustLogistic`, with half the squared error as the loss.

    Args:
        group: the column of groups. Without one, each agent is a group.
        cvar: train for the worst-off groups that hold this share of the rows.
        l2: the ridge penalty, which spares the intercept.
        intercept: whether to add one.

    Examples:
        >>> from sklearn.datasets import load_diabetes
        >>> patients = load_diabetes(as_frame=True).frame
        >>> problem = dm.RobustRidge(data=patients, label="target", group="sex")
        >>> round(dm.solve(problem).metrics["worst_group_rmse"])
        54
    """

    kind = "robust-ridge"
    target = "number"
