"""An agent's loader as endless streams of batches that can be taken up again at any position."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from itertools import chain
from typing import Any

import torch
from torch.utils import data
from torch.utils._pytree import tree_leaves

from dolmpi.errors import InputError
from dolmpi.torch.containers import ARRAYS, arrays_in, count_examples
from dolmpi.torch.randomness import Randomness
from dolmpi.torch.tensors import checksum, numeric
from dolmpi.torch.workers import iterate

_END = object()


class AgentData:
    """One agent's data. Use it inside `Randomness.preserved`."""

    def __init__(
        self, make: Callable[[int], Iterable[Any]], agent: int, randomness: Randomness
    ) -> None:
        self._make, self._agent, self._randomness = make, agent, randomness
        self._loader = self._new_loader()
        owners = [self._loader, *_samplers(self._loader)]
        found = (getattr(owner, "generator", None) for owner in owners)
        self._generators = [each for each in found if isinstance(each, torch.Generator)]
        self.first_batch = Stream(self, side=0).draw()

    def seed(self, *key: int | str) -> None:
        self._randomness.seed(self._agent, *key, also=self._generators)

    def open(self, side: int, epoch: int) -> Iterator[Any]:
        if isinstance(self._loader, Iterator):  # it cannot start again, so ask for another
            return iter(self._new_loader(side, epoch))
        for sampler in _samplers(self._loader):
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(2 * epoch + side)
        self.seed("epoch", side, epoch)
        return iterate(self._loader)

    def rows(self) -> int | None:
        """How many examples the loader draws from, if it tells."""
        loader = self._loader
        if isinstance(loader, Sequence):
            return sum(count_examples(batch) or 1 for batch in loader)
        dataset = getattr(loader, "dataset", None)
        if not isinstance(dataset, Sized):
            return None
        *_, sampler = None, *_samplers(loader)
        if isinstance(sampler, data.RandomSampler | data.WeightedRandomSampler):
            return len(dataset)  # their own length is an epoch's, which can be anything
        if not isinstance(sampler, Sized):
            return len(dataset)
        gives_batches = sampler is getattr(loader, "batch_sampler", None)
        self.seed("rows")
        return min(len(dataset), sum(map(len, sampler)) if gives_batches else len(sampler))  # type: ignore[call-overload]

    def checksums(self) -> tuple[int, int]:
        """Of all the data where that lies in tensors, and in any case of the first batch. The
        second is of what lies in other containers than torch's pytrees, such as dataclasses."""
        held = self._loader if isinstance(self._loader, Sequence) else []
        tensors, dataset = [], getattr(self._loader, "dataset", None)
        while isinstance(dataset, data.Subset):
            tensors.append(torch.as_tensor(dataset.indices))
            dataset = dataset.dataset
        if isinstance(dataset, data.TensorDataset):
            tensors += dataset.tensors
        leaves = [tree_leaves(each) for each in (held, tensors, self.first_batch)]
        others = [leaf for own in leaves for leaf in own if not isinstance(leaf, ARRAYS)]
        return checksum(chain(*map(numeric, leaves))), checksum(numeric(arrays_in(others)))

    def _new_loader(self, *position: int) -> Iterable[Any]:
        self._randomness.seed(self._agent, "loader", *position)
        loader = self._make(self._agent)
        is_unbatched = isinstance(loader, data.Dataset) and not isinstance(loader, Iterable)
        if is_unbatched or isinstance(loader, torch.Tensor) or not isinstance(loader, Iterable):
            raise InputError(
                "loader(k) must return a DataLoader or another iterable of batches, "
                f"not {type(loader).__name__}"
            )
        return loader


class Stream:
    """One player's batches. Each player makes its own passes over the loader: if they took turns,
    each might only ever see every other batch."""

    def __init__(self, agent_data: AgentData, side: int, epoch: int = 0, drawn: int = 0) -> None:
        self._data, self._side = agent_data, side
        self.epoch, self.drawn = epoch, drawn  # `drawn` counts within the epoch
        self._batches: Iterator[Any] | None = None
        self.batch: Any = None

    def draw(self) -> Any:
        if self._batches is None:
            self._batches = self._data.open(self._side, self.epoch)
            for position in range(self.drawn):  # a loader cannot seek, so a resume reads up to it
                self._read(self._batches, position)
        self.batch = self._read(self._batches, self.drawn)
        if self.batch is not _END:
            self.drawn += 1
            return self.batch
        if not self.drawn:
            raise InputError(
                "its loader gives no batch: it is empty, or has fewer rows than one batch with "
                "drop_last=True, or is an iterator that was used up"
            )
        self._batches, self.epoch, self.drawn = None, self.epoch + 1, 0
        return self.draw()

    def _read(self, batches: Iterator[Any], position: int) -> Any:
        self._data.seed("batch", self._side, self.epoch, position)
        return next(batches, _END)


def _samplers(loader: Any) -> Iterator[Any]:
    """The loader's samplers, from the outermost inwards."""
    sampler = getattr(loader, "batch_sampler", None)
    if sampler is None:
        sampler = getattr(loader, "sampler", None)
    while sampler is not None:
        yield sampler
        sampler = getattr(sampler, "sampler", None)
