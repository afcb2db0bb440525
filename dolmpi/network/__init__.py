"""Graphs, combination rules and the Perron vector. No MPI."""

from dolmpi.network.network import Network, NetworkOptions

__all__ = ["Network", "NetworkOptions"]
