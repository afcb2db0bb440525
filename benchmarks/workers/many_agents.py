"""The paper's game with many agents: many_agents.py GRAPH AGENTS STEPS."""

import resource
import sys
import time

from reporting import report

import dolmpi as dm
from dolmpi.supervision.joining import join

graph, agents, steps = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
dm.solve(dm.Bilinear(), dm.DOL(0.2), dm.Network(graph, agents=4), steps=1, verbose=False)  # imports
began = time.perf_counter()
network = dm.Network(graph, agents=agents)
result = dm.solve(dm.Bilinear(), dm.DOL(0.2), network, steps=steps, verbose=False)
set_up = time.perf_counter() - began - steps * result.seconds_per_step
with join() as world:
    megabytes = sum(world.allgather(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)) / 1024
report(seconds_per_step=result.seconds_per_step, set_up=set_up, megabytes=megabytes)
