"""Decentralized min-max optimisation over MPI.

Names load on first use, so a command pays only for the libraries that it needs.
"""

import lazy_loader

from dolmpi.supervision.failure import guard_script

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

guard_script()
