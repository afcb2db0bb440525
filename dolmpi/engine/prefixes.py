"""Keeping several parts' named values in one mapping."""

from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")


def prefixed(prefix: str, named: Mapping[str, T]) -> dict[str, T]:
    return {prefix + name: own for name, own in named.items()}


def unprefixed(prefix: str, named: Mapping[str, T]) -> dict[str, T]:
    """Those whose names have the prefix, without it."""
    return {key.removeprefix(prefix): own for key, own in named.items() if key.startswith(prefix)}
