"""What a network's `compression` may be: the name of a built-in scheme, or the user's codec."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dolmpi.errors import InputError

BITS = 16, 8, 4, 2, 1
FINE = 0.15  # a codec's relative error, up to which one message is nearly enough
_NAME = re.compile(
    r"(?:top(?P<percent>\d{0,3}\.?\d{1,9})%|rank(?P<rank>\d{1,4})|(?P<sparse>sparse))?"
    r"(?:(?:^|\+)(?P<bits>\d{1,2})bits?)?"
)


class Codec:
    """Your own `compression`. Subclass it, and give an instance to `Network`.

    It is called for each variable, or each tensor of a PyTorch model, on the change since the last
    message. What it loses is sent later, so it need only be closer to the values than zero is, at
    any scale. Its error on random numbers sets the damping. Both methods must be deterministic.

    Examples:
        >>> class Signs(dm.Codec):
        ...     def encode(self, values):
        ...         return np.float64(abs(values).mean()).tobytes() + bytes(np.packbits(values > 0))
        ...     def decode(self, message, shape):
        ...         bits = np.unpackbits(np.frombuffer(message[8:], np.uint8), count=np.prod(shape))
        ...         return np.frombuffer(message[:8]) * (2.0 * bits - 1)
        >>> network = dm.Network("ring", agents=4, compression=Signs())
        >>> dm.solve(dm.Bilinear(), dm.DOL(0.2), network, steps=500).metrics["mse"] < 0.01
        True
    """

    def encode(self, values: np.ndarray) -> bytes | np.ndarray:
        """The message for these values, which have their variable's shape."""
        raise InputError(f"{type(self).__name__} needs a method encode(self, values)")

    def decode(self, message: bytes, shape: tuple[int, ...]) -> np.ndarray:
        """The values that the message stands for, in that shape or flat."""
        raise InputError(f"{type(self).__name__} needs a method decode(self, message, shape)")


class Scheme(NamedTuple):
    """A built-in codec: which numbers stand for a tensor, and how many bits each gets."""

    bits: int
    share: float = 0.0  # of the entries, the largest
    rank: int = 0
    is_sparse: bool = False


def checked(compression: Any) -> str | Codec | None:
    """In its usual spelling, which for "none" is None."""
    if compression is None or isinstance(compression, Codec):
        return compression
    if not isinstance(compression, str):
        raise InputError(
            f'compression must be a name, such as "4bit", or an instance of dolmpi.Codec, '
            f"not {compression!r}"
        )
    if compression.startswith("<"):
        raise InputError(
            f"the codec {compression} came from Python, so resume the run there: "
            'dolmpi.resume(folder, changes={"network.compression": codec})'
        )
    if ".py:" in compression:
        return str(Path(compression).absolute())
    name = re.sub(r"[\s_-]", "", compression.lower())
    if name not in ("none", "auto"):
        scheme(name)
    return None if name == "none" else name


def is_sparse(compression: object) -> bool:
    """Whether the numbers decide how long a message is."""
    return isinstance(compression, str) and compression.startswith("sparse")


def scheme(name: str) -> Scheme:
    if not name or not (found := _NAME.fullmatch(name)):
        raise InputError(
            f"unknown compression {name!r}; the forms are 4bit, top10%, sparse, rank4, "
            "top10%+8bit, rank4+4bit, auto, none and FILE.py:NAME"
        )
    bits, share = int(found["bits"] or 16), float(found["percent"] or 0) / 100
    rank = int(found["rank"] or 0)
    if bits not in BITS:
        raise InputError(f"compression {name!r}: a number takes 16, 8, 4, 2 or 1 bits")
    if found["percent"] and not 1e-4 <= share <= 1:
        raise InputError(f"compression {name!r}: the share must be from 0.01% to 100%")
    if found["rank"] and (not rank or bits < 4):
        raise InputError(f"compression {name!r}: the rank must be at least 1, and the bits 4")
    return Scheme(bits, share, rank, bool(found["sparse"]))
