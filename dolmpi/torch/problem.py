"""`dolmpi.Torch`: what the user says about their modules, losses and loaders."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from dolmpi.algorithms.optimizers import OptimizerDiffusion
from dolmpi.errors import InputError
from dolmpi.options import option
from dolmpi.problems.base import Block, Problem
from dolmpi.problems.site import Site
from dolmpi.sets import L1, Ball, Box, Prox, Simplex


@dataclass(frozen=True, eq=False)
class Torch(Problem):
    """Train `minimiser` to lower `loss(batch)` and `maximiser` to raise it, in place.

    **Parameters** are all float32 or all float64, and the players cannot share one. Frozen ones
    keep rank 0's values, unused ones get a zero gradient, and tied ones count once. `result.x` and
    `result.y` are the trainable ones, flattened in order; `result.iterates` adds some padding.
    After an error or divergence the modules have their own values back.

    **Buffers** belong to the agent, and change once a step. The centroid's `running_mean` and
    `running_var` are those of the pooled data (in instance norm, the agents' means), and
    `num_batches_tracked` is the largest. A spectral norm that was trained gets the top singular
    vectors of the centroid's weight. Other buffers are agent 0's. State outside parameters and
    buffers is shared by a rank's agents, and is not saved.

    **Saved files** have a module's own keys, without `torch.compile`'s prefix, and a tied weight
    under each of its names. That holds for `module.parameters()` too, if the loss calls the module.
    Several modules or bare parameters are numbered, as in an `nn.ModuleList`. What safetensors
    cannot hold is left out with a warning. A run that diverged saves no modules.

    **Float16** losses are scaled by a power of two for each agent and player. A pass that overflows
    is repeated at a lower scale, and every 32 steps the scale is raised as far as it can go; those
    passes do not count as gradient calls. Hooks on parameters get true gradients. Hooks on
    activations get scaled ones, and one that clips the whole gradient is refused. A backward pass
    inside the loss is not scaled.

    **Loaders** start again when they end, with `set_epoch` called. Each player makes its own
    passes, and workers start afresh each epoch, also with `persistent_workers`, so that they can be
    seeded. They outlive a stop signal, so that the run can save. Tensors in lists, tuples,
    mappings, dataclasses and namespaces are moved to the model's device.

    **A resume** reads the current epoch again up to its position, which for an endless stream is
    every batch so far. It refuses changed shapes, frozen parameters, shares or data. It checks all
    of a `TensorDataset` or a list, and the first batch of other data.

    Args:
        minimiser: a module, a parameter, or a list or iterator of these.
        maximiser: the same, or a ready objective, or None.
        loss: `loss(batch)` gives the batch's mean, as a tensor.
        loader: `loader(k)` returns agent k's DataLoader, or any iterable of batches. It runs only
            on the rank that hosts agent k.
        maximiser_loss: a loss that the maximiser lowers instead, as in a non-saturating GAN.
        rows: `rows(k)` is agent k's share of the pooled data. By default it is the number of
            examples that its loader covers, or equal shares if no loader has a length.
        metrics: `metrics()` returns further numbers by name. It runs on rank 0, while the modules
            hold the centroid and are in eval mode. Autograd stays on.
        optimizer: `optimizer()` makes one agent's `torch.optim` optimizer or scheduler, or a list
            of these. Parameters that it leaves out get the default.
        validation: `validation(k)` returns agent k's held-out batches, or None. The run then ends
            with the model of the lowest validation loss.
        measure: `measure(batch)` gives further means over a held-out batch, by name.

    Examples:
        >>> import torch
        >>> model = torch.nn.Linear(2, 1)
        >>> def loss(batch):
        ...     return model(batch).square().mean()
        >>> problem = dm.Torch(model, None, loss, lambda k: [k + torch.randn(32, 2)])
        >>> dm.solve(problem, network=dm.Network("ring", agents=3), steps=10).status
        'finished'
    """

    kind = "torch"
    by_agent = "loader", "rows", "validation"

    minimiser: Any
    maximiser: Any
    loss: Callable[[Any], Any]
    loader: Callable[[int], Iterable[Any]]
    _: KW_ONLY
    maximiser_loss: Callable[[Any], Any] | None = None
    rows: Callable[[int], float] | None = None
    metrics: Callable[[], Mapping[str, Any]] | None = None
    optimizer: Callable[[], Any] | None = None
    validation: Callable[[int], Iterable[Any] | None] | None = None
    measure: Callable[[Any], Mapping[str, Any]] | None = None
    keep_lowest: str | None = option(None, "end with the model at which this metric was lowest")
    keep_highest: str | None = option(None, "end with the model at which this metric was highest")
    shared_batch: bool = option(False, "one batch for both players; with one loss, one pass too")
    threads: int = option(1, "torch's threads on each rank; rounding depends on it", at_least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in ("minimiser", "maximiser"):
            if isinstance(getattr(self, key), Iterator):  # module.parameters() can be read once
                object.__setattr__(self, key, list(getattr(self, key)))
        for key, argument in _FUNCTIONS.items():
            given = getattr(self, key)
            if not callable(given) and (given is not None or key in ("loss", "loader")):
                raise InputError(
                    f"{key} must be a function of {argument}, not {type(given).__name__}"
                )
        if self.optimizer and any(isinstance(own, L1 | Prox) for own in (self.x_set, self.y_set)):
            raise InputError("an l1 or Prox set needs dolmpi's own steps, so leave optimizer out")
        if self.maximiser is None and (self.maximiser_loss or self.y_set):
            raise InputError("maximiser_loss and y_set need a maximiser")
        if self.measure and not self.validation:
            raise InputError("measure needs validation, which gives the batches to measure")
        if self.keep_lowest and self.keep_highest:
            raise InputError("give only one of keep_lowest and keep_highest")

    @property
    def ranking(self) -> tuple[str, int] | None:
        """The metric that picks the best model, and -1 if higher is better.

        Against a maximiser of the user's own, a low loss may only show that it lags.
        """
        if name := self.keep_lowest or self.keep_highest:
            return name, 1 if self.keep_lowest else -1
        is_telling = self.maximiser is None or self.has_objective
        return ("validation_loss", 1) if self.validation and is_telling else None

    @property
    def is_game(self) -> bool:
        """Whether the maximiser is a network, and not absent or the dual of a loss."""
        is_dual = isinstance(self.y_set, Ball | Simplex) or self.has_objective
        return self.maximiser is not None and not is_dual

    @property
    def has_objective(self) -> bool:
        from dolmpi.torch.parameters import members
        from dolmpi.torch.rules import is_objective

        return any(map(is_objective, members(self.maximiser, "maximiser")))

    def default_algorithm(self, has_tol: bool) -> OptimizerDiffusion | None:
        """Adam's steps suit neither a `tol`, nor a penalty, nor a model in a set that is no box."""
        suits = isinstance(self.x_set, Box | None) and not isinstance(self.y_set, L1 | Prox)
        if not (self.optimizer or self.has_objective) and (has_tol or not suits):
            return None
        return OptimizerDiffusion(
            optimism="one-call" if self.is_game else "none",
            schedule="constant" if self.optimizer else "cosine",
        )

    def build(self, site: Site) -> Block:
        from dolmpi.torch.block import TorchBlock

        return TorchBlock(self, site)

    def to_table(self) -> dict[str, Any]:
        return {"shared_batch": self.shared_batch}


_FUNCTIONS = {
    "loss": "a batch",
    "maximiser_loss": "a batch",
    "loader": "the agent's number, such as lambda k: DataLoader(shards[k])",
    "rows": "the agent's number",
    "validation": "the agent's number, such as lambda k: DataLoader(held_out[k])",
    "measure": "a batch",
    "metrics": "no arguments",
    "optimizer": "no arguments, such as lambda: torch.optim.AdamW(model.parameters())",
}
