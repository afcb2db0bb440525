"""What the ready objectives share: running means of the pooled data, and a dual that follows them.

A site cannot work out a class's share or a group's loss from its own batches. So these are
parameters, whose gradient is the change that this batch asks for. That change is linear in the
batch's statistics, and the mean gradient over the sites is therefore the pooled data's own.
"""

import reprlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dolmpi.errors import InputError

Statistics = dict[str, Tensor]  # means over examples, by name

TINY = 1e-12
_RECENT_RATE = 0.2
_LEAST_OVERALL_RATE = 1e-4  # float32 still resolves it


class Means(NamedTuple):
    """Of the pooled data's statistics. All are 0 before the first step."""

    recent: Statistics  # over the last few steps
    overall: Statistics  # over the run, with more weight on its later part
    steps: Tensor

    def shares(self) -> Tensor:
        """Each group's share of the examples, kept above what so few steps could miss."""
        counts = self.overall["counts"]
        return counts.maximum(1 / (counts.numel() * (1 + self.steps)))

    def by_group(self, name: str) -> Tensor:
        """Each group's recent mean, from its sum; the mean of all for a group never seen.

        A rare group's recent count is mostly noise, so it is never the divisor.
        """
        level = self.recent[name].sum(-1, True) / self.recent["counts"].sum(-1, True).clamp(TINY)
        for means in (self.overall, self.recent):
            level = level + (means[name] - level * means["counts"]) / self.shares()
        return level


class Objective(nn.Module):
    """The base of the ready objectives. Give one to `dm.Torch` or `dm.Optimizer` as the maximiser.

    Its parameters' gradients are whole updates, which only its own `optimizer()` should apply.

    Args:
        statistics: the shape of each batch statistic whose pooled means are needed.
        dual: its first value.

    Example:
        objective = dm.CVaR(0.1)
        optimizer = dm.Optimizer(torch.optim.Adam(model.parameters()), objective)
    """

    _dual_rate = 0.04  # well below the recent rate, or the means' delay makes the dual swing

    def __init__(self, statistics: dict[str, tuple[int, ...]], dual: Tensor) -> None:
        super().__init__()
        self._shapes = {name: torch.Size(shape) for name, shape in statistics.items()}
        width = sum(shape.numel() for shape in self._shapes.values())
        # Rows: recent and overall. The last column is the mean of 1, which undoes the start at 0.
        self.running = nn.Parameter(torch.zeros(2, width + 1))
        self.steps = nn.Parameter(torch.zeros(()))
        self.dual = nn.Parameter(dual)
        self._recorded: list[Statistics] | None = None

    def optimizer(self) -> torch.optim.Optimizer:
        """The dual's optimizer, for a loop that does not use `dm.Optimizer`."""
        return _DualOptimizer([self.steps, self.running, self.dual], {"lr": 1.0})

    def value(self, statistics: Statistics) -> Tensor:
        """The objective on the data that have these statistics. Validation ranks models by it."""
        raise NotImplementedError

    @contextmanager
    def recording(self) -> Iterator[list[Statistics]]:
        """Collects the statistics of each call inside."""
        self._recorded = []
        try:
            yield self._recorded
        finally:
            self._recorded = None

    def _means(self) -> Means:
        running, sizes = self.running.detach(), [shape.numel() for shape in self._shapes.values()]
        recent, overall = (
            {
                name: part.view(shape)
                for (name, shape), part in zip(self._shapes.items(), row.split(sizes), strict=True)
            }
            for row in running[:, :-1] / running[:, -1:].clamp(TINY)
        )
        return Means(recent, overall, self.steps.detach().clamp(0))

    def _with_updates(self, loss: Tensor, response: Tensor, /, **statistics: Tensor) -> Tensor:
        """The loss, whose backward pass also moves the means, and the dual towards `response`."""
        with torch.no_grad():
            if self._recorded is not None:
                self._recorded.append({name: own.clone() for name, own in statistics.items()})
            if not self.training:
                return loss
            one = torch.ones_like(self.steps)
            seen = torch.cat([*(statistics[name].flatten() for name in self._shapes), one[None]])
            overall_rate = (2 / (self.steps.clamp(0) + 10)).clamp(_LEAST_OVERALL_RATE)
            rates = torch.stack([_RECENT_RATE * one, overall_rate])[:, None]
            updates = rates * (seen - self.running), one, self._dual_rate * (response - self.dual)
        return _Carrying.apply(loss, updates, self.running, self.steps, self.dual)

    def _per_example(self, values: Any, name: str) -> Tensor:
        """One number an example, in the objective's own type."""
        self._check_tensor(values, name)
        if not values.dim() or not 0 < len(values) == values.numel():
            raise InputError(
                f"{type(self).__name__} needs {name} with one number for each example, not shape "
                f"{tuple(values.shape)}" + '; use reduction="none"' * (name == "losses")
            )
        return values.flatten().to(self.dual.dtype)

    def _check_tensor(self, values: Any, name: str) -> None:
        kind = type(self).__name__
        if not isinstance(values, Tensor):
            raise InputError(f"{kind} needs {name} as a tensor, not {type(values).__name__}")
        if values.device != self.dual.device:
            raise InputError(
                f"{kind} is on {self.dual.device} and its {name} on {values.device}; "
                "move it with .to(), as the model"
            )

    def _members(self, labels: Any, name: str, kinds: int, examples: int) -> Tensor:
        """Examples by kinds: 1 where the example has that label. One label may stand for all."""
        needs = f"{type(self).__name__} needs {name} that are whole numbers from 0 to {kinds - 1}"
        try:
            labels = torch.as_tensor(labels, device=self.dual.device)
        except (TypeError, ValueError, RuntimeError):
            raise InputError(f"{needs}, not {reprlib.repr(labels)}") from None
        if labels.dim() and labels.numel() != examples:
            raise InputError(
                f"{type(self).__name__} got {labels.numel():,} {name} for {examples:,} examples"
            )
        labels = labels.reshape(-1, 1).expand(examples, 1)
        members = labels == torch.arange(kinds, device=labels.device)
        if not (is_known := members.any(1)).all():
            raise InputError(f"{needs}, not {labels[~is_known][0].item()}")
        return members.to(self.dual.dtype)


class _DualOptimizer(torch.optim.Optimizer):
    """Adds the updates that the gradients carry. Schedulers may set "lr", and it is not read.

    The first parameter counts steps, so its gradient is 1 times whatever factor the loss was
    given, sign included. Dividing by the largest such factor undoes it.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        loss = torch.enable_grad()(closure)() if closure else None
        steps, *_ = parameters = self.param_groups[0]["params"]
        if steps.grad is not None:
            state = self.state[steps]
            factor = state.get("factor", torch.zeros_like(steps))
            state["factor"] = factor = steps.grad.where(steps.grad.abs() > factor.abs(), factor)
            for parameter in parameters:
                parameter.add_(parameter.grad / factor.where(factor != 0, 1))
        return loss


class _Carrying(torch.autograd.Function):
    """The loss as it is, with the given gradients for the parameters."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, updates: tuple[Tensor, ...], *_: Tensor) -> Tensor:
        ctx.updates = updates
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient, None, *(gradient * update for update in ctx.updates)


def objectives_among(members: Iterable[Any]) -> list[Objective]:
    return [each for each in members if isinstance(each, Objective)]


def check_groups(groups: Any, most: int) -> None:
    if not isinstance(groups, Integral) or not 2 <= int(groups) <= most:
        raise InputError(f"groups must be their number, from 2 to {most:,}, not {groups!r}")
