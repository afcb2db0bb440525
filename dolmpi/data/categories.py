"""Agreeing on the values of a text column without showing the rare ones."""

import hashlib
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dolmpi.data.parts import Parts
from dolmpi.readers.table import Table


class Vocabulary(NamedTuple):
    keys: list[str]  # sorted, numbers by value
    names: list[str]
    counts: list[int]


def _digest(key: str) -> bytes:
    return hashlib.blake2b(key.encode(errors="replace"), digest_size=8).digest()


def _by_value(key: str) -> tuple[float, str]:
    try:
        return float(key), key
    except ValueError:
        return np.inf, key


def agree(
    parts: Parts, column: str, most: int, choose: Callable[[Counter[bytes]], list[bytes]] = list
) -> Vocabulary:
    """The pooled values of a column.

    Each table reports the counts of its `most` commonest values under hashes. Only the values
    that `choose` keeps are then spelled out.
    """

    def commonest(table: Table) -> dict[bytes, tuple[str, str, int]]:
        _, keys, names, counts = table[column].categories
        places = np.argsort(-counts, kind="stable")[:most]
        return {_digest(keys[at]): (keys[at], names[at], int(counts[at])) for at in places}

    counts: Counter[bytes] = Counter()
    for part in parts.gather(lambda t: {hashed: v[2] for hashed, v in commonest(t).items()}):
        counts.update(part)
    chosen = set(choose(counts))
    spelled: dict[bytes, tuple[str, str, int]] = {}
    for found in parts.gather(lambda t: {h: v for h, v in commonest(t).items() if h in chosen}):
        spelled = found | spelled
    order = sorted(spelled, key=lambda hashed: _by_value(spelled[hashed][0]))
    keys, names = ([spelled[hashed][at] for hashed in order] for at in (0, 1))
    return Vocabulary(keys, names, [counts[hashed] for hashed in order])  # type: ignore[arg-type]
