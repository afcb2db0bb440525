"""Telling whether the user's code has changed, by what it computes."""

from collections.abc import Callable

import numpy as np

Reading = list[float | None]  # a row's norm, and one projection of it


def probe(compute: Callable[[], np.ndarray], may_vary: bool = True) -> list[Reading]:
    """A reading of each row that `compute` gives. Code that does not repeat itself says nothing."""
    with np.errstate(all="ignore"):
        first = _read(compute())
        second = _read(compute()) if may_vary else first
    return np.where(np.isfinite(first) & (first == second), first, None).tolist()  # type: ignore[call-overload]


def differing(before: list[Reading], after: list[Reading], dtype: str) -> list[int]:
    """The rows that differ by more than another processor's rounding."""
    if not before or len(before) != len(after):
        return []
    old, new = np.array(before, float), np.array(after, float)
    tolerance = 1e-4 if dtype == "float32" else 1e-10
    return np.flatnonzero((np.abs(new - old) > tolerance * old[:, :1]).any(axis=1)).tolist()


def _read(rows: np.ndarray) -> np.ndarray:
    wave = np.cos(np.arange(rows.shape[1], dtype=rows.dtype))
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=float))
    return np.column_stack([norms, np.einsum("ij,j->i", rows, wave, dtype=float)])
