"""Adapt, exchange and combine one float32 vector a rank, with a gradient that costs nothing:
big_vector.py dolmpi|numpy|gloo SIZE STEPS. For gloo, only its all-reduce is timed."""

import os
import sys
import tempfile

import numpy as np
from mpi4py import MPI
from reporting import report

world, size, steps = MPI.COMM_WORLD, int(sys.argv[2]), int(sys.argv[3])


def timed(step):
    step()
    world.Barrier()
    began = MPI.Wtime()
    for _ in range(steps):
        step()
    world.Barrier()
    return (MPI.Wtime() - began) / steps


def with_dolmpi():
    import dolmpi as dm
    from dolmpi.problems.base import Block

    class FixedGradient(Block):
        noisy, evaluation_cost = False, 0.0

        def gradients(self, queries):
            queries[0].out[:] = 1
            return []

    class Fixed(dm.Problem):
        def build(self, site):
            return FixedGradient(self, site, *np.ones((2, 1, size // 2), np.float32))

    return dm.solve(Fixed(), dm.DGDA(1e-3), steps=steps, verbose=False).seconds_per_step


def with_numpy():
    neighbours = sorted({(world.rank - 1) % world.size, (world.rank + 1) % world.size})
    ring = world.Create_dist_graph_adjacent(neighbours, neighbours)
    z, gradient = np.ones((2, size), np.float32)
    received = np.empty((len(neighbours), size), np.float32)

    def step():
        adapted = z - 1e-3 * gradient
        ring.Neighbor_allgather(adapted, received)
        np.divide(adapted + received.sum(axis=0), len(neighbours) + 1, out=z)

    return timed(step)


def with_gloo():
    import torch
    import torch.distributed as distributed

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        store = f"file://{world.bcast(folder)}/store"
        distributed.init_process_group("gloo", store, rank=world.rank, world_size=world.size)
        vector = torch.zeros(size)
        seconds = timed(lambda: distributed.all_reduce(vector))
        distributed.destroy_process_group()
        world.Barrier()
    return seconds


programs = {"dolmpi": with_dolmpi, "numpy": with_numpy, "gloo": with_gloo}
report(seconds_per_step=programs[sys.argv[1]]())
