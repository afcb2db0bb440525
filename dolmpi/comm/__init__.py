"""The ranks of a job and the exchange between neighbours. Only this package imports mpi4py."""
