"""The global generators of torch, numpy and Python, used by one agent at a time.

They are seeded afresh from a key before each use, so there is no random state to save.
"""

import hashlib
import random
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch


class Randomness:
    def __init__(self, seed: int, devices: Iterable[torch.device]) -> None:
        self._seed = seed
        gpus = sorted({device.index for device in devices if device.type == "cuda"})
        self._generators = [torch.default_generator]
        self._generators += [torch.cuda.default_generators[index] for index in gpus]

    def seed(self, *key: int | str, also: Iterable[torch.Generator] = ()) -> None:
        """Inside `preserved`: make all that is drawn next a function of the key."""
        digest = hashlib.blake2b(repr((self._seed, *key)).encode(), digest_size=20).digest()
        for_torch, for_python, for_numpy = struct.unpack("<qqI", digest)
        for offset, generator in enumerate((*self._generators, *also)):
            generator.manual_seed(for_torch ^ offset)
        random.seed(for_python)
        np.random.seed(for_numpy)  # noqa: NPY002

    @contextmanager
    def preserved(self) -> Iterator[None]:
        states = [generator.get_state() for generator in self._generators]
        python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
        try:
            yield
        finally:
            for generator, state in zip(self._generators, states, strict=True):
                generator.set_state(state)
            random.setstate(python)
            np.random.set_state(numpy)  # noqa: NPY002
