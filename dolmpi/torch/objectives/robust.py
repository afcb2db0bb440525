"""Objectives that attend to the worst part of the data: a group, or a fraction of the examples."""

from numbers import Real

import torch
from torch import Tensor

from dolmpi.errors import InputError
from dolmpi.torch.objectives.base import TINY, Objective, Statistics, check_groups

MOST_GROUPS = 100_000
_LEAST_WEIGHT = 1e-3  # of an equal share, so that a group that becomes the worst can come back


class WorstGroup(Objective):
    """The largest of the groups' mean losses. For the worst site, a site's number is its group.

        max over w in the simplex of sum_g w_g mean(loss | group g)

    The weights follow the exponential method of multipliers, and `dual` holds them. A group may
    be spread over the sites in any way, and its share of the data is learned.

    Args:
        groups: how many there are, at most 100,000.

    Examples:
        >>> import torch
        >>> losses = torch.nn.Linear(2, 1)(torch.randn(8, 2)).square()  # one for each example
        >>> worst = dm.WorstGroup(4)
        >>> worst(losses, torch.arange(8) % 4).backward()
    """

    _dual_rate = 0.02

    def __init__(self, groups: int) -> None:
        check_groups(groups, MOST_GROUPS)
        statistics = {"counts": (groups,), "losses": (groups,), "size": ()}
        super().__init__(statistics, dual=torch.full((groups,), 1 / groups))

    def forward(self, losses: Tensor, groups: Tensor | int) -> Tensor:
        """
        Args:
            losses: one for each example.
            groups: each example's group, from 0; or one number for the whole batch.
        """
        losses = self._per_example(losses, "losses")
        members = self._members(groups, "groups", len(self.dual), len(losses))
        means = self._means()
        relative = means.by_group("losses") / means.recent["size"].clamp(TINY)
        prior = self.dual.detach().clamp(_LEAST_WEIGHT / len(self.dual))
        # A stronger response passes the batches' noise on to the model.
        weights = (prior.log() + relative).softmax(0)
        sums = (members * losses[:, None]).mean(0)
        return self._with_updates(
            (weights * sums / means.shares()).sum(),
            weights,
            counts=members.mean(0),
            losses=sums,
            size=losses.abs().mean(),
        )

    def value(self, statistics: Statistics) -> Tensor:
        counts = statistics["counts"]
        return (statistics["losses"] / counts)[counts > 0].max()


class CVaR(Objective):
    """The mean of the largest losses in the pooled data, wherever they lie.

        min over t of t + mean(max(loss - t, 0)) / fraction

    (Rockafellar and Uryasev, 2000). `dual` is t, which follows the pooled quantile.

    Args:
        fraction: the part of the examples that counts, above 0 and at most 1.

    Examples:
        >>> import torch
        >>> losses = torch.nn.Linear(2, 1)(torch.randn(8, 2)).square()  # one for each example
        >>> cvar = dm.CVaR(0.25)
        >>> cvar(losses).backward()
    """

    def __init__(self, fraction: float) -> None:
        if not isinstance(fraction, Real) or not 0 < fraction <= 1:
            raise InputError(f"fraction must be above 0 and at most 1, not {fraction!r}")
        super().__init__({"above": (), "distance": ()}, dual=torch.zeros(()))
        self.fraction: float = float(fraction)

    def forward(self, losses: Tensor) -> Tensor:
        """
        Args:
            losses: one for each example.
        """
        losses = self._per_example(losses, "losses")
        recent, threshold = self._means().recent, self.dual.detach()
        surplus = (recent["above"] / self.fraction - 1).clamp(max=4)
        excess = losses - threshold
        loss = threshold + excess.relu().mean() / self.fraction
        return self._with_updates(
            loss,
            threshold + recent["distance"] * surplus,
            above=(excess > 0).to(losses).mean(),
            distance=excess.abs().mean(),
            loss=loss,
        )

    def value(self, statistics: Statistics) -> Tensor:
        return statistics["loss"]
