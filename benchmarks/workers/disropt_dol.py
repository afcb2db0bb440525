"""The baseline's game and recursion on DISROPT, with no monitor: disropt_dol.py STEPS."""

import sys
from pathlib import Path
from runpy import run_path

import numpy as np
from disropt.agents import Agent
from mpi4py import MPI
from reporting import report

world, steps = MPI.COMM_WORLD, int(sys.argv[1])
neighbours = [(world.rank - 1) % world.size, (world.rank + 1) % world.size]
agent = Agent(in_neighbors=neighbours, out_neighbors=neighbours)
bilinear = run_path(str(Path(__file__).parents[1] / "plain_dol.py"))["bilinear"]
z, sample, field, mu = bilinear(np.random.default_rng(world.rank))
previous = z
world.Barrier()
began = MPI.Wtime()
for _ in range(steps):
    batch = sample()
    adapted = z - mu * (2 * field(z, batch) - field(previous, batch))
    previous, z = z, sum(agent.neighbors_exchange(adapted).values(), adapted) / 3
world.Barrier()
report(seconds_per_step=(MPI.Wtime() - began) / steps)
