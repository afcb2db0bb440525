"""Sending only the largest entries: their count, the gaps between them, and their values."""

import math

import numpy as np

from dolmpi.comm.codecs.form import Bytes, Form
from dolmpi.comm.codecs.rounding import add_rounded, rounded_bytes, write_rounded
from dolmpi.engine.jit import compiled

LEFT_OUT = 0.01  # of the squared norm, by a sparse message


class Selected(Form):
    """That `share` of the entries or, without one, as many as hold nearly all of the norm. Where
    their places would cost more than the other entries, all are sent."""

    def __init__(
        self, first: int, shape: tuple[int, ...], dtype: np.dtype, bits: int, share: float
    ) -> None:
        super().__init__(first, shape, dtype)
        self._bits, self._count = bits, math.ceil(share * self.size)
        self._most = self.size * bits // (bits + 8)
        self._room = np.empty(self._most + 1, np.int64), np.empty(self._most + 1, dtype)

    @property
    def capacity(self) -> int:
        return rounded_bytes(self.size, self._bits) + self.size // 128 + 16

    def write(self, rows: np.ndarray, messages: Bytes, memory: np.ndarray) -> None:
        least = np.zeros(len(rows), self.dtype)
        if self._count:
            sizes = np.abs(rows[:, self.first : self.stop])
            sizes.partition(self.size - self._count, axis=1)
            least[:] = sizes[:, self.size - self._count]
        else:
            _find_least(rows, self.first, self.stop, least)
        _write_rows(rows, self.first, self.stop, least, self._bits, *self._room, *messages)

    def add(self, messages: Bytes, copies: np.ndarray, places: np.ndarray) -> None:
        _add_rows(*messages, self._bits, *self._room, copies, places, self.first, self.stop)


@compiled(fastmath=True)
def _find_least(rows: np.ndarray, first: int, stop: int, least: np.ndarray) -> None:
    """The size below which a row's entries may be left out."""
    for row in range(len(rows)):
        values, most = rows[row, first:stop], 0.0
        for at in range(len(values)):
            most = max(most, abs(values[at]))
        if most < 1e-300:
            continue
        bound, unit, allowed = 2.0, 1 / most, -1.0
        while True:
            left_out = 0.0
            for at in range(len(values)):
                size = abs(values[at]) * unit
                left_out += size * size if size < bound else 0.0
            if left_out <= allowed:
                break
            bound, allowed = bound / 2, LEFT_OUT * left_out if allowed < 0 else allowed
        least[row] = bound * most * (1 - 1e-6)


@compiled
def _write_rows(
    rows: np.ndarray,
    first: int,
    stop: int,
    least: np.ndarray,
    bits: int,
    chosen: np.ndarray,
    picked: np.ndarray,
    buffer: np.ndarray,
    cursors: np.ndarray,
) -> None:
    for row in range(len(rows)):
        values, count = rows[row, first:stop], 0
        bound = max(least[row], np.finfo(rows.dtype).tiny)
        for entry in range(len(values)):
            chosen[count], picked[count] = entry, values[entry]
            count += int(abs(values[entry]) >= bound)
            if count == len(chosen):
                break
        if count == len(chosen):
            at = _write_number(0, buffer, cursors[row])
            cursors[row] = write_rounded(values, bits, buffer, at)
            continue
        at, last = _write_number(count + 1, buffer, cursors[row]), -1
        for entry in chosen[:count]:
            at, last = _write_number(entry - last - 1, buffer, at), entry
        cursors[row] = write_rounded(picked[:count], bits, buffer, at)


@compiled
def _add_rows(
    buffer: np.ndarray,
    cursors: np.ndarray,
    bits: int,
    chosen: np.ndarray,
    picked: np.ndarray,
    copies: np.ndarray,
    places: np.ndarray,
    first: int,
    stop: int,
) -> None:
    for row in range(len(places)):
        total, last = copies[places[row], first:stop], -1
        count, at = _read_number(buffer, cursors[row])
        if not count:
            cursors[row] = add_rounded(buffer, at, bits, total)
            continue
        for entry in range(count - 1):
            gap, at = _read_number(buffer, at)
            last += gap + 1
            chosen[entry], picked[entry] = last, 0
        cursors[row] = add_rounded(buffer, at, bits, picked[: count - 1])
        for entry in range(count - 1):
            total[chosen[entry]] += picked[entry]


@compiled
def _write_number(number: int, buffer: np.ndarray, at: int) -> int:
    """Seven bits a byte, whose eighth says that more follow."""
    while number > 127:
        buffer[at], number, at = 128 + (number & 127), number >> 7, at + 1
    buffer[at] = number
    return at + 1


@compiled
def _read_number(buffer: np.ndarray, at: int) -> tuple[int, int]:
    number, shift = np.int64(0), 0
    while buffer[at] > 127:
        number, shift, at = number + ((np.int64(buffer[at]) - 128) << shift), shift + 7, at + 1
    return number + (np.int64(buffer[at]) << shift), at + 1  # type: ignore[return-value]
