"""decent-bench's adapt-then-combine on a ring, 40 parameters: decent_bench_atc.py AGENTS STEPS."""

import sys
import time

import networkx as nx
import numpy as np
from decent_array import interoperability
from decent_bench.agents import Agent
from decent_bench.algorithms.p2p import ATC
from decent_bench.costs import QuadraticCost
from decent_bench.networks import P2PNetwork
from reporting import report

count, steps = int(sys.argv[1]), int(sys.argv[2])
interoperability.set_backend("numpy")
matrix, vector = (interoperability.from_numpy(array) for array in (np.eye(40), np.ones(40)))
agents = [Agent(QuadraticCost(matrix, vector), state_snapshot_period=10) for _ in range(count)]
network, algorithm = P2PNetwork(nx.cycle_graph(count), agents), ATC(step_size=0.1)
times = []
algorithm.run(network, steps + 1, progress_callback=lambda _: times.append(time.perf_counter()))
report(seconds_per_step=(times[-1] - times[0]) / steps)
