"""Calling the user's codec."""

import numpy as np

from dolmpi.comm.codecs.form import Bytes, Plain
from dolmpi.errors import InputError
from dolmpi.network.compression import Codec

_LENGTH = 4  # bytes before each message
_PLAIN = 256**_LENGTH - 1  # in their place: the numbers follow, as the message was longer


class Own(Plain):
    def __init__(self, first: int, shape: tuple[int, ...], dtype: np.dtype, codec: Codec) -> None:
        super().__init__(first, shape, dtype)
        self._codec, self._name = codec, type(codec).__name__

    @property
    def capacity(self) -> int:
        return _LENGTH + super().capacity

    def write(self, rows: np.ndarray, messages: Bytes, memory: np.ndarray) -> None:
        for row, at in enumerate(messages.cursors):
            values = rows[row, self.first : self.stop]
            message = self._encoded(values) if values.any() else b""
            length = len(message) if len(message) < min(values.nbytes, _PLAIN) else _PLAIN
            body = values.tobytes() if length == _PLAIN else message
            whole = np.frombuffer(length.to_bytes(_LENGTH) + body, np.uint8)
            messages.buffer[at : at + len(whole)] = whole
            messages.cursors[row] += len(whole)

    def add(self, messages: Bytes, copies: np.ndarray, places: np.ndarray) -> None:
        for row, at in enumerate(messages.cursors + _LENGTH):
            length = int.from_bytes(messages.buffer[at - _LENGTH : at])
            end = messages.cursors[row] = at + (super().capacity if length == _PLAIN else length)
            if body := messages.buffer[at:end].tobytes():
                own = np.frombuffer(body, self.dtype) if length == _PLAIN else self._decoded(body)
                copies[places[row], self.first : self.stop] += own

    def _encoded(self, values: np.ndarray) -> bytes:
        message = self._codec.encode(values.reshape(self.shape).copy())
        if not isinstance(message, bytes | bytearray | np.ndarray | np.generic):
            raise InputError(
                f"{self._name}.encode must return bytes or an array, not {type(message).__name__}"
            )
        return bytes(message) if isinstance(message, bytes | bytearray) else message.tobytes()

    def _decoded(self, message: bytes) -> np.ndarray:
        values = np.asarray(self._codec.decode(message, self.shape), self.dtype)
        if values.size != self.size or not np.isfinite(values).all():
            raise InputError(
                f"{self._name}.decode must return finite numbers, as many as fill the shape "
                f"{self.shape}; it returned an array of shape {values.shape} whose largest is "
                f"{abs(values).max(initial=0)}"
            )
        return values.reshape(-1)
