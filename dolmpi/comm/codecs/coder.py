"""A codec fitted to the tensors of a row."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np

from dolmpi.comm.codecs.form import Bytes, Form, Plain
from dolmpi.comm.codecs.low_rank import LowRank
from dolmpi.comm.codecs.own import Own
from dolmpi.comm.codecs.rounding import Rounded
from dolmpi.comm.codecs.selection import Selected
from dolmpi.engine.segments import Segment
from dolmpi.network.compression import Codec, scheme

Shape = tuple[int, ...]


def shapes_of(segments: Sequence[Segment]) -> Iterator[Shape]:
    """Of the tensors that lie end to end in these segments, and of any padding."""
    for segment in segments:
        shapes = segment.tensors or (segment.shape,)
        padding = len(segment.columns) - sum(map(math.prod, shapes))
        yield from (shape or (1,) for shape in (*shapes, (padding,)) if math.prod(shape))


class Coder:
    """A message holds each tensor in turn. With no `compression`, it holds them as they are."""

    def __init__(
        self, compression: str | Codec | None, shapes: Sequence[Shape], dtype: np.dtype
    ) -> None:
        edges = list(accumulate(map(math.prod, shapes), initial=0))
        self.width = edges[-1]
        tensors = zip(edges, shapes, strict=False) if compression else [(0, (self.width,))]
        self._forms = [_form(compression, first, shape, dtype) for first, shape in tensors]
        self.capacity = sum(form.capacity for form in self._forms)  # of a message, in bytes
        edges = list(accumulate((form.remembers for form in self._forms), initial=0))
        self.remembers, self._memories = edges[-1], [slice(*pair) for pair in pairwise(edges)]

    def encode(self, rows: np.ndarray, memory: np.ndarray) -> tuple[Bytes, np.ndarray]:
        """The messages for these finite rows, and their lengths. `memory` has `remembers` numbers
        for each row, at first zeros, and is updated."""
        starts = np.arange(len(rows)) * self.capacity
        written = Bytes(np.empty(len(rows) * self.capacity, np.uint8), starts.copy())
        self.write(rows, written, memory)
        return Bytes(written.buffer, starts), written.cursors - starts

    def write(self, rows: np.ndarray, messages: Bytes, memory: np.ndarray) -> None:
        """As `encode`, at the cursors, which it moves on."""
        for form, own in zip(self._forms, self._memories, strict=True):
            form.write(rows, messages, memory[:, own])

    def add(self, messages: Bytes, copies: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Add what each message stands for to the row of `copies` at its place. Gives its end."""
        reading = Bytes(messages.buffer, messages.cursors.copy())
        for form in self._forms:
            form.add(reading, copies, places)
        return reading.cursors


def _form(compression: str | Codec | None, first: int, shape: Shape, dtype: np.dtype) -> Form:
    tensor = first, shape, dtype
    if not isinstance(compression, str):
        return Own(*tensor, compression) if compression else Plain(*tensor)
    bits, share, rank, is_sparse = scheme(compression)
    if share or is_sparse:
        return Selected(*tensor, bits, share)
    height, width = shape[0], math.prod(shape[1:])
    if rank and 2 * rank * (height + width) <= height * width:
        return LowRank(*tensor, bits, rank)
    return Rounded(*tensor, 8 if rank else bits)
