"""Rounding to a few bits: each block of numbers is a two-byte scale, and multiples of it."""

import math

import numpy as np

from dolmpi.comm.codecs.form import Bytes, Form
from dolmpi.engine.jit import compiled

BLOCK = 128
_LEAST_EXPONENT = -1024  # a scale has 11 bits of exponent and 5 of fraction; 0 is an empty block


def rounded_bytes(count: int, bits: int) -> int:
    """The most that so many numbers take."""
    return -(-count * bits // 8) + 2 * -(-count // BLOCK)


class Rounded(Form):
    def __init__(self, first: int, shape: tuple[int, ...], dtype: np.dtype, bits: int) -> None:
        super().__init__(first, shape, dtype)
        self._bits = bits

    @property
    def capacity(self) -> int:
        return rounded_bytes(self.size, self._bits)

    def write(self, rows: np.ndarray, messages: Bytes, memory: np.ndarray) -> None:
        _write_rows(rows, self.first, self.stop, self._bits, *messages)

    def add(self, messages: Bytes, copies: np.ndarray, places: np.ndarray) -> None:
        _add_rows(*messages, self._bits, copies, places, self.first, self.stop)


@compiled
def _write_rows(
    rows: np.ndarray, first: int, stop: int, bits: int, buffer: np.ndarray, cursors: np.ndarray
) -> None:
    for row in range(len(rows)):
        cursors[row] = write_rounded(rows[row, first:stop], bits, buffer, cursors[row])


@compiled
def _add_rows(
    buffer: np.ndarray,
    cursors: np.ndarray,
    bits: int,
    copies: np.ndarray,
    places: np.ndarray,
    first: int,
    stop: int,
) -> None:
    for row in range(len(places)):
        cursors[row] = add_rounded(buffer, cursors[row], bits, copies[places[row], first:stop])


@compiled(fastmath={"nnan", "ninf", "nsz", "reassoc"})
def _extent(block: np.ndarray, bits: int) -> float:
    """The distance between two levels. From 4 bits they span the block and include zero; fewer
    straddle zero, as suits a normal distribution."""
    most = total = block.dtype.type(0)
    for at in range(len(block)):
        size = abs(block[at])
        most, total = size if size > most else most, total + size
    if bits > 2:
        return float(most) / ((1 << (bits - 1)) - 1)
    return float(total) / len(block) * (2.0 if bits == 1 else 1.25)


@compiled
def _scale(code: int) -> float:
    return math.ldexp(32.0 + (code & 31), (code >> 5) + _LEAST_EXPONENT - 6)


@compiled
def _zero_level(bits: int) -> float:
    return (1 << (bits - 1)) - (1.0 if bits > 2 else 0.5)


@compiled
def write_rounded(values: np.ndarray, bits: int, buffer: np.ndarray, at: int) -> int:
    """Gives where the message goes on. A byte holds levels from each part of a block, and not of
    neighbours, so that the loops vectorise."""
    real = values.dtype.type
    offset, highest = real(_zero_level(bits) + 0.5), real((1 << bits) - 1)
    for first in range(0, len(values), BLOCK):
        block, code = values[first : first + BLOCK], 0
        extent = _extent(block, bits)
        if extent > np.finfo(values.dtype).tiny:
            fraction, exponent = math.frexp(extent)
            code = ((exponent - _LEAST_EXPONENT) << 5) + math.ceil(64 * fraction) - 32
        buffer[at], buffer[at + 1], at = code & 255, code >> 8, at + 2
        if not code:
            continue
        inverse, count = real(1 / _scale(code)), len(block)
        out = buffer[at : at + (count * bits + 7) // 8]
        at += len(out)
        if bits == 16:
            high = out[count:]
            for entry in range(count):
                level = np.int32(min(max(block[entry] * inverse + offset, real(0)), highest))
                out[entry], high[entry] = level & 255, level >> 8
            continue
        for entry in range(len(out)):
            out[entry] = 0
        for shift in range(0, 8, bits):
            part, factor = block[shift // bits * len(out) :][: len(out)], np.int32(1 << shift)
            for entry in range(len(part)):
                level = np.int32(min(max(part[entry] * inverse + offset, real(0)), highest))
                out[entry] |= np.uint8(level * factor & 255)
    return at


@compiled
def add_rounded(buffer: np.ndarray, at: int, bits: int, total: np.ndarray) -> int:
    """Gives where the message goes on."""
    real = total.dtype.type
    zero = real(_zero_level(bits))
    for first in range(0, len(total), BLOCK):
        code, at = int(buffer[at]) + 256 * int(buffer[at + 1]), at + 2
        if not code:
            continue
        block, scale = total[first : first + BLOCK], real(_scale(code))
        count = len(block)
        levels = buffer[at : at + (count * bits + 7) // 8]
        at += len(levels)
        if bits == 16:
            high = levels[count:]
            for entry in range(count):
                block[entry] += (real(levels[entry]) + real(256) * real(high[entry]) - zero) * scale
            continue
        for shift in range(0, 8, bits):
            part = block[shift // bits * len(levels) :][: len(levels)]
            mask, factor = np.uint8(((1 << bits) - 1) << shift), real(1 / (1 << shift))
            for entry in range(len(part)):
                part[entry] += (real(np.uint8(levels[entry] & mask)) * factor - zero) * scale
    return at
