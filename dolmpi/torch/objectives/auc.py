"""The area under the ROC curve, as a min-max problem over single examples."""

import torch
from torch import Tensor

from dolmpi.torch.objectives.base import TINY, Objective, Statistics


class PairwiseAUC(Objective):
    """Rank positives above negatives, although a batch or a whole site may have only one class.

    It is the mean of (1 - s+ + s-)^2 over all pairs of the pooled data, which equals

        var(s+) + var(s-) + max over a of 2 a (1 - mean(s+) + mean(s-)) - a^2

    (Ying, Wen and Lyu, 2016). The share of positives is learned. Scores rank the examples, and
    are not probabilities.

    `dual` holds a, which is 1 minus the distance between the classes' mean scores.

    Examples:
        >>> import torch
        >>> model, labels = torch.nn.Linear(2, 1), torch.arange(8) % 2
        >>> auc = dm.PairwiseAUC()
        >>> auc(model(torch.randn(8, 2)), labels).backward()
    """

    def __init__(self) -> None:
        super().__init__({"counts": (2,), "scores": (2,)}, dual=torch.ones(()))

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:
        """
        Args:
            scores: the model's raw output, one number an example.
            labels: 1 or True for a positive, and 0 or False for a negative.
        """
        scores = self._per_example(scores, "scores")[:, None]
        members = self._members(labels, "labels", 2, len(scores))
        means = self._means()
        centres = means.by_group("scores")
        shortfall = 1 + centres[0] - centres[1]
        linear = 2 * shortfall * torch.cat([scores, -scores], 1)
        terms = members * ((scores - centres).square() + linear) / means.shares()
        return self._with_updates(
            terms.sum(1).mean() + shortfall * (2 - shortfall),
            shortfall,
            counts=members.mean(0),
            scores=(members * scores).mean(0),
            squares=(members * scores.square()).mean(0),
        )

    def value(self, statistics: Statistics) -> Tensor:
        counts = statistics["counts"].clamp(TINY)
        centres, squares = statistics["scores"] / counts, statistics["squares"] / counts
        return (squares - centres.square()).sum() + (1 + centres[0] - centres[1]).square()
