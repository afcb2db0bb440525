"""Nothing but 40 doubles to both neighbours on a ring: bare_exchange.py STEPS."""

import sys

import numpy as np
from mpi4py import MPI
from reporting import report

world, steps = MPI.COMM_WORLD, int(sys.argv[1])
neighbours = [(world.rank - 1) % world.size, (world.rank + 1) % world.size]
ring = world.Create_dist_graph_adjacent(neighbours, neighbours)
message, received = np.zeros(40), np.zeros((2, 40))
world.Barrier()
began = MPI.Wtime()
for _ in range(steps):
    ring.Neighbor_allgather(message, received)
world.Barrier()
report(seconds_per_step=(MPI.Wtime() - began) / steps)
