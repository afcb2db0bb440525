"""Compiling with numba. No other package touches numba's private interfaces."""

from dolmpi.engine.jit.cache import cache_folder, compiled, inlined

__all__ = ["cache_folder", "compiled", "inlined"]
