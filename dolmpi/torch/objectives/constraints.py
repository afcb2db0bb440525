"""Bounds on means over the pooled data, by the augmented Lagrangian.

For a violation v, the model sees the multiplier max(dual + penalty v, 0), and the dual moves
towards that. The term in v damps the swings of plain gradient ascent.
"""

from collections.abc import Sequence
from numbers import Real

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from dolmpi.errors import InputError, unknown
from dolmpi.torch.objectives.base import TINY, Objective, Statistics, check_groups

MOST_GROUPS = 1000  # each pair has a multiplier
_GAIN = 2.0  # a violation the size of the value is priced at so many times the loss
_FAIRNESS_PENALTY = 2.0  # nats for a gap of 1, where the rates are steady
_HALVING_NOISE = 0.02  # noisy or swinging rates need a softer penalty; this much halves it
_PRICE_OF_UNFAIRNESS = 5.0  # nats for a gap of 1 when models are ranked: above usual multipliers
# The true labels within which the groups' rates must agree. None is all examples at once.
_CRITERIA = {"demographic_parity": None, "equal_opportunity": [1], "equalized_odds": [0, 1]}


class Constraints(Objective):
    """Lower a loss while the pooled mean of each value stays at or below its bound.

        max over m >= 0 of loss + sum_j m_j (mean(value_j) - bound_j)

    A single site need not meet the bounds. `dual` holds the multipliers m, whose steps follow
    from the sizes of the loss and the values. For a lower bound, negate the value and the bound.

    Args:
        at_most: a bound, or one for each value.

    Examples:
        >>> import torch
        >>> model = torch.nn.Linear(2, 1)
        >>> errors = (model(torch.randn(8, 2)) - 1).square()
        >>> constrained = dm.Constraints(at_most=4.0)
        >>> constrained(errors, model.weight.square().sum()).backward()
    """

    bounds: Tensor

    def __init__(self, at_most: float | Sequence[float]) -> None:
        try:
            bounds = torch.as_tensor(at_most, dtype=torch.get_default_dtype()).detach().flatten()
        except (TypeError, ValueError):
            bounds = torch.zeros(0)
        if not len(bounds) or not bounds.isfinite().all():
            raise InputError(f"at_most must be a finite number or a list of them, not {at_most!r}")
        statistics = {"values": (len(bounds),), "squares": (len(bounds),), "size": ()}
        super().__init__(statistics, dual=torch.zeros(len(bounds)))
        self.register_buffer("bounds", bounds.clone())

    def forward(self, loss: Tensor, *values: Tensor) -> Tensor:
        """
        Args:
            loss: the batch's mean loss, or one for each example.
            values: for each bound, a number for each example, or one for the whole batch.
        """
        if len(values) != len(self.bounds):
            raise InputError(
                f"Constraints needs the loss and then a value for each bound: "
                f"{len(self.bounds)}, not {len(values)}"
            )
        for each in (loss, *values):
            self._check_tensor(each, "loss and values")
        loss, *values = (each.to(self.dual.dtype) for each in (loss, *values))  # type: ignore[assignment]
        means, found = self._means(), torch.stack([each.mean() for each in values])
        violations = (means.recent["values"] - self.bounds) * (means.steps > 0)
        multipliers = (self.dual.detach() + self._penalties(means.overall) * violations).relu()
        return self._with_updates(
            loss.mean() + (multipliers * (found - self.bounds)).sum(),
            multipliers,
            values=found,
            squares=torch.stack([each.square().mean() for each in values]),
            size=loss.abs().mean(),
            loss=loss.mean(),
        )

    def value(self, statistics: Statistics) -> Tensor:
        violations = (statistics["values"] - self.bounds).relu()
        prices = 2 * self.dual.detach() + self._penalties(statistics) * violations
        return statistics["loss"] + (prices * violations).sum()

    def _penalties(self, means: Statistics) -> Tensor:
        """In units of the loss over the value squared, so that no unit changes the run."""
        return _GAIN * means["size"] / (means["squares"].relu() + self.bounds.square()).clamp(TINY)


class Fairness(Objective):
    """Binary cross-entropy, while any two groups' rates of positive decisions stay within `gap`.

    A decision is positive where the logit is above 0. The multipliers answer to these decisions
    themselves, and the model gets its gradient through their sigmoid (Cotter, Jiang and
    Sridharan, 2019). Where batches make the rates noisy, it aims below `gap` by that noise.
    `dual` holds a multiplier for each ordered pair of groups.

    Args:
        gap: the largest difference allowed, from 0 to 1.
        groups: how many there are, at most 1,000.
        criterion: "demographic_parity" compares rates over all examples, "equal_opportunity"
            over the true positives, and "equalized_odds" over each true label.

    Examples:
        >>> import torch
        >>> model, labels, groups = torch.nn.Linear(2, 1), torch.arange(8) % 2, torch.arange(8) // 4
        >>> fair = dm.Fairness(0.02)
        >>> fair(model(torch.randn(8, 2)), labels, groups).backward()
    """

    _dual_rate = 0.02

    def __init__(self, gap: float, groups: int = 2, criterion: str = "demographic_parity") -> None:
        if not isinstance(gap, Real) or not 0 <= gap <= 1:
            raise InputError(f"gap must be a number from 0 to 1, not {gap!r}")
        if criterion not in _CRITERIA:
            raise unknown("criterion", criterion, _CRITERIA)
        check_groups(groups, MOST_GROUPS)
        self.gap: float = float(gap)
        self._labels: list[int] | None = _CRITERIA[criterion]
        cells = len(self._labels or [None]), groups
        statistics = {"counts": cells, "decisions": cells, "noise": (*cells, groups)}
        super().__init__(statistics, dual=torch.zeros(*cells, groups))

    def forward(self, logits: Tensor, labels: Tensor, groups: Tensor | int) -> Tensor:
        """
        Args:
            logits: one for each example.
            labels: 0 or 1 for each example.
            groups: each example's group, from 0; or one number for the whole batch.
        """
        logits, count = self._per_example(logits, "logits"), self.dual.shape[-1]
        classes = self._members(labels, "labels", 2, len(logits))
        members = self._members(groups, "groups", count, len(logits))[:, None]
        members = members * classes[:, self._labels, None] if self._labels else members
        means = self._means()
        gaps = _differences(means.by_group("decisions"))
        usual = _differences(means.overall["decisions"] / means.shares())
        noise = means.overall["noise"].relu()
        violations = gaps - (self.gap - noise).relu()
        penalties = _FAIRNESS_PENALTY / (count - 1) / (1 + noise / _HALVING_NOISE)
        multipliers = (self.dual.detach() + penalties * violations).relu()
        rates = (members * logits.sigmoid()[:, None, None]).mean(0) / means.shares()
        loss = binary_cross_entropy_with_logits(logits, classes[:, 1])
        priced = (multipliers * _differences(rates)).sum()
        return self._with_updates(
            loss + (priced - priced.detach()),
            multipliers,
            counts=members.mean(0),
            decisions=(members * (logits > 0)[:, None, None]).mean(0),
            noise=(gaps - usual).abs(),
            loss=loss,
        )

    def value(self, statistics: Statistics) -> Tensor:
        gaps = _differences(statistics["decisions"] / statistics["counts"]).nan_to_num(0)
        return statistics["loss"] + _PRICE_OF_UNFAIRNESS * (gaps.max() - self.gap).relu()


def _differences(rates: Tensor) -> Tensor:
    """Of each group's rate from each other's."""
    return rates[..., :, None] - rates[..., None, :]
