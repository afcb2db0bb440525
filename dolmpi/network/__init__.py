"""Graphs, combination rules and the Perron vector. No MPI."""

from dolmpi.network.network import Network
from dolmpi.network.options import NetworkOptions

__all__ = ["Network", "NetworkOptions"]
