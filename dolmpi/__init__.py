"""Decentralized min-max optimisation over MPI.

Names load on first use, so a command pays only for the libraries that it needs.
"""

from importlib.util import find_spec

import lazy_loader

from dolmpi.supervision.failure import guard_script

_NEED_TORCH = {"CVaR", "Constraints", "Fairness", "Optimizer", "PairwiseAUC", "WorstGroup"}

__getattr__, _, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = _names if find_spec("torch") else [name for name in _names if name not in _NEED_TORCH]


def __dir__() -> list[str]:
    return __all__


guard_script()
