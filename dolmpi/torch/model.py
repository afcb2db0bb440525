"""One rank's copy of the user's modules, which its agents take turns to use."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dolmpi.comm.world import World
from dolmpi.errors import InputError
from dolmpi.torch.buffers import Buffers
from dolmpi.torch.containers import copy_to
from dolmpi.torch.normalisation import fit_spectral_norms, recompute_weights
from dolmpi.torch.parameters import Parameters
from dolmpi.torch.problem import Torch
from dolmpi.torch.randomness import Randomness
from dolmpi.torch.tensors import checksum
from dolmpi.torch.workers import protected_workers

LOSSES = "loss", "maximiser_loss"


class Model:
    def __init__(self, problem: Torch, seed: int) -> None:
        self._problem, self._users_threads = problem, torch.get_num_threads()
        self.parameters = Parameters((problem.minimiser, problem.maximiser), not problem.y_set)
        self.buffers = Buffers(self.parameters)
        self.randomness = Randomness(seed, (each.device for each in self.parameters.all))

    @contextmanager
    def preserved(self) -> Iterator[None]:
        """All of the user's code runs inside. Outside, modules and generators are as they were."""
        if torch.get_num_threads() != self._problem.threads:
            torch.set_num_threads(self._problem.threads)  # too slow to undo at every step
        with self.parameters.preserved(), self.buffers.preserved(), self.randomness.preserved():
            try:
                with torch.enable_grad(), protected_workers():
                    yield
            except BaseException:
                self.restore_threads()
                raise

    def restore_threads(self) -> None:
        torch.set_num_threads(self._users_threads)

    def loss(self, which: int, batch: Any) -> Tensor:
        value = getattr(self._problem, LOSSES[which])(copy_to(self.parameters.device, batch))
        if not isinstance(value, Tensor):
            raise InputError(f"{LOSSES[which]} must return a tensor, not {type(value).__name__}")
        if value.numel() != 1:
            raise InputError(
                f"{LOSSES[which]} must return one number, not shape {tuple(value.shape)}; "
                "take its .mean()"
            )
        return value

    def has_gradient(self, side: int, loss: Tensor) -> bool:
        own = self.parameters.sides[side]
        found = torch.autograd.grad(loss, own, allow_unused=True) if loss.requires_grad else ()
        return any(gradient is not None for gradient in found)

    def checksum(self) -> int:
        """Of all that the iterates and the buffers do not hold."""
        layout = torch.tensor(list(repr(_layout(self.parameters, self.buffers)).encode()))
        return checksum([layout, *self.buffers.frozen()])

    def fitted(self, point: np.ndarray, buffers: Sequence[Tensor]) -> list[Tensor]:
        """The buffers, with those that follow from the weights worked out for this point."""
        with self.preserved():
            self._assign(point, buffers)
            self.randomness.seed("fitted")  # a parametrization may draw
            fit_spectral_norms(self.buffers.player_of)
            return self.buffers.assigned()

    def write(self, point: np.ndarray, buffers: Sequence[Tensor]) -> None:
        """Leave these values in the modules' own memory."""
        self.parameters.write(point)
        self.buffers.write(buffers)
        recompute_weights(self.buffers.player_of)

    @contextmanager
    def evaluating(self, point: np.ndarray, buffers: Sequence[Tensor]) -> Iterator[None]:
        """Inside, the modules are at this point and in eval mode."""
        with self.preserved(), ExitStack() as modes:
            self._assign(point, buffers)
            for module in self.buffers.player_of:
                modes.callback(setattr, module, "training", module.training)
                module.training = False
            recompute_weights(self.buffers.player_of)
            yield

    def metrics(self, point: np.ndarray, buffers: Sequence[Tensor]) -> dict[str, float]:
        """The user's own, with the modules at this point."""
        assert self._problem.metrics
        with self.evaluating(point, buffers):
            self.randomness.seed("metrics")
            return numbers_by_name(self._problem.metrics(), "metrics()")

    def _assign(self, point: np.ndarray, buffers: Sequence[Tensor]) -> None:
        """Copies, which torch aligns alike in every process."""
        self.parameters.assign([view.clone() for view in self.parameters.views(point)])
        self.buffers.assign(buffers)


def numbers_by_name(found: Any, source: str) -> dict[str, float]:
    try:
        with torch.no_grad():
            if isinstance(found, Mapping):
                return {str(name): float(value) for name, value in found.items()}
    except (TypeError, ValueError, RuntimeError):
        pass
    raise InputError(f"{source} must return a dict with one number for each name")


def synchronise(parameters: Parameters, buffers: Buffers, world: World) -> np.ndarray:
    """Collective: rank 0's values for all that is not trained, and its row of what is."""
    for rank, layout in enumerate(layouts := world.allgather(_layout(parameters, buffers))):
        if layout != layouts[0]:
            raise InputError(f"rank {rank}'s modules differ from rank 0's in shape or type")
    if world.size > 1:
        buffers.synchronise(world)
    start = np.require(world.broadcast(None if world.rank else parameters.read()), None, "W")
    if not np.isfinite(start).all():
        raise InputError("the modules' parameters must be finite at the start")
    return start


def _layout(parameters: Parameters, buffers: Buffers) -> list[list[tuple[tuple[int, ...], str]]]:
    groups = *parameters.sides, buffers.frozen(), buffers.read()
    return [[(tuple(each.shape), str(each.dtype)) for each in group] for group in groups]
