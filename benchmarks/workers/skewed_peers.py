"""Other ways to do the jobs of skewed_sites.py, all on the pooled data, and what is tuned in each.

The model's optimizer and schedule are those of the other trials, unless a grid has `lr`.
"""

import warnings
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import torch
from skewed_jobs import GAP, adam, train
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy


class Peer(NamedTuple):
    job: str
    module: str  # that it needs
    train: Callable
    grid: list[dict]


def grid(**axes):
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def merit(job, scores):
    if job == "fairness":
        return scores["accuracy"] - 10 * max(scores["gap"] - GAP, 0)
    return scores["AUC" if job == "auc" else "worst site"]


def plain(job, batches, steps, **options):
    def loss(batch):
        return binary_cross_entropy_with_logits(job.model(batch[0])[:, 0], batch[1])

    train(loss, batches, steps, [adam(job, job.model, **options)])


def ready(job, batches, steps, **options):
    train(job.loss, batches, steps, [adam(job, job.model, **options)], [job.maximiser.optimizer()])


def libauc(job, batches, steps, lr, mode, positives):
    """Its margin loss and PESG. With `positives`, that share of each batch is positive."""
    from libauc.losses import AUCMLoss
    from libauc.optimizers import PESG

    margin = AUCMLoss(device="cpu")
    optimizer = PESG(job.model.parameters(), margin, lr, mode, verbose=False, device="cpu")
    pixels, labels = job.columns
    classes = [(labels == label).nonzero()[:, 0] for label in (1, 0)]

    def loss(batch):
        if count := round(positives * len(batch[0])):
            counts = zip(classes, (count, len(batch[0]) - count), strict=True)
            rows = torch.cat([own[torch.randint(len(own), (size,))] for own, size in counts])
            batch = pixels[rows], labels[rows]
        return margin(job.model(batch[0]).sigmoid(), batch[1])

    with warnings.catch_warnings(action="ignore"):  # of batches without a positive
        train(loss, batches, steps, [optimizer])


def cooper_parity(job, batches, steps, dual_lr, proportional, aim):
    """Its Lagrangian with proxy constraints, and nuPI: plain ascent if `proportional` is 0."""
    import cooper

    class Parity(cooper.ConstrainedMinimizationProblem):
        def __init__(self):
            super().__init__()
            self.parity = cooper.Constraint(
                constraint_type=cooper.ConstraintType.INEQUALITY,
                formulation_type=cooper.formulations.Lagrangian,
                multiplier=cooper.multipliers.DenseMultiplier(num_constraints=2),
            )

        def compute_cmp_state(self, pixels, labels, groups):
            logits = job.model(pixels)[:, 0]

            def violations(rates):
                gap = rates[groups == 1].mean() - rates[groups == 0].mean()
                return torch.stack([gap, -gap]) - aim

            state = cooper.ConstraintState(
                violation=violations(logits.sigmoid()),
                strict_violation=violations((logits > 0).float()),
            )
            loss = binary_cross_entropy_with_logits(logits, labels)
            return cooper.CMPState(loss=loss, observed_constraints={self.parity: state})

    problem, primal = Parity(), adam(job, job.model)
    dual = cooper.optim.nuPI(problem.dual_parameters(), dual_lr, Kp=proportional, maximize=True)
    optimizer = cooper.optim.SimultaneousOptimizer(problem, primal, dual)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(primal, steps)
    for _, batch in zip(range(steps), batches, strict=False):
        optimizer.roll(dict(zip(("pixels", "labels", "groups"), batch, strict=True)))
        schedule.step()


def group_dro(job, batches, steps, dual_lr):
    """Online group DRO (Sagawa, Koh, Hashimoto and Liang, 2020)."""
    logits = torch.zeros(4)

    def loss(batch):
        losses = cross_entropy(job.model(batch[0]), batch[1], reduction="none")
        by_site = torch.stack([losses[batch[2] == site].mean() for site in range(4)])
        logits.add_(dual_lr * by_site.detach())
        return logits.softmax(0) @ by_site

    train(loss, batches, steps, [adam(job, job.model)])


RATES = grid(lr=[0.002, 0.01, 0.03])
PESG_GRID = [
    *grid(lr=[0.3, 1.0, 3.0, 10.0], mode=["sgd"], positives=[0, 0.25, 0.5]),
    *grid(lr=[0.002, 0.01, 0.03], mode=["adam"], positives=[0, 0.25, 0.5]),
]
NUPI_GRID = grid(dual_lr=[0.003, 0.01, 0.03, 0.1], proportional=[0, 10], aim=[GAP, 0])
PEERS = {
    "cross-entropy": Peer("auc", "torch", plain, RATES),
    "LibAUC": Peer("auc", "libauc", libauc, PESG_GRID),
    "dm.PairwiseAUC": Peer("auc", "torch", ready, RATES),
    "group DRO": Peer("worst_site", "torch", group_dro, grid(dual_lr=[0.003, 0.01, 0.03, 0.1])),
    "no bound": Peer("fairness", "torch", plain, [{}]),
    "Cooper": Peer("fairness", "cooper", cooper_parity, NUPI_GRID),
}
