"""How one tensor of a row is written in a message."""

import math
from typing import NamedTuple

import numpy as np


class Bytes(NamedTuple):
    """Messages in one buffer, and how far each has been written or read."""

    buffer: np.ndarray
    cursors: np.ndarray


class Form:
    """Each call serves the messages of many rows.

    Reading uses no fused or reordered arithmetic, so all machines' copies get the same bits.
    """

    remembers = 0  # how many numbers an agent keeps from one message for the next

    def __init__(self, first: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape, self.dtype, self.size = shape, dtype, math.prod(shape)
        self.first, self.stop = first, first + self.size

    @property
    def capacity(self) -> int:
        """The most bytes that it takes."""
        raise NotImplementedError

    def write(self, rows: np.ndarray, messages: Bytes, memory: np.ndarray) -> None:
        """Append the tensor of each row, which is finite, to that row's message."""
        raise NotImplementedError

    def add(self, messages: Bytes, copies: np.ndarray, places: np.ndarray) -> None:
        """Read it from each message, and add it to the row of `copies` at that place."""
        raise NotImplementedError


class Plain(Form):
    """The numbers as they are."""

    @property
    def capacity(self) -> int:
        return self.size * self.dtype.itemsize

    def write(self, rows: np.ndarray, messages: Bytes, memory: np.ndarray) -> None:
        for row, at in enumerate(messages.cursors):
            messages.buffer[at : at + self.capacity] = rows[row, self.first : self.stop].view("u1")
        messages.cursors[:] += self.capacity

    def add(self, messages: Bytes, copies: np.ndarray, places: np.ndarray) -> None:
        for place, at in zip(places, messages.cursors, strict=True):
            own = messages.buffer[at : at + self.capacity].view(self.dtype)
            copies[place, self.first : self.stop] += own
        messages.cursors[:] += self.capacity
