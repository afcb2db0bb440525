"""A ring against a complete graph over slow links between network namespaces. Needs root.

Its prediction for 1,000 nodes leaves out the monitor, stragglers and a busy switch.
"""

import json
import os
import sys
import time
from pathlib import Path
from statistics import median

from harness import is_quick, measure, print_table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from cluster import namespaces

MEGABITS, SIZE, NODES = 20, 1000, 1000  # an agent's x and y have SIZE entries each
MESSAGE = 2 * SIZE * 8  # bytes
GRAPHS = {"ring": lambda nodes: 2, "complete": lambda nodes: nodes - 1}  # neighbours


def probe():
    """On two ranks: the time to swap one byte, and the rate at which many are swapped."""
    from mpi4py import MPI

    def swap(size, repeats):
        comm, out, into, times = MPI.COMM_WORLD, bytearray(size), bytearray(size), []
        for _ in range(repeats):
            began = time.perf_counter()
            comm.Sendrecv(out, 1 - comm.rank, recvbuf=into)
            times.append(time.perf_counter() - began)
        return median(times)

    swap(1, 5)
    latency, size = swap(1, 21), 2**18  # few enough small packets that the limit is not reached
    rate = size / (swap(size, 5) - latency)
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps({"latency": latency, "rate": rate}))


def solve(graph, steps):
    import dolmpi as dm

    problem, algorithm = dm.Bilinear(size=SIZE), dm.DOL(0.1)
    result = dm.solve(problem, algorithm, graph, steps=steps, every=steps, verbose=False)
    if 0 in result.hosted:
        print(json.dumps({"seconds_per_step": result.seconds_per_step}))


def main():
    counts, steps = ([4], 20) if is_quick(__doc__) else ([4, 6], 150)
    this = [sys.executable, __file__]
    compute = measure([*this, "solve", "ring", 2000])["seconds_per_step"]
    with namespaces.hosts(max(counts)) as hosts:
        hosts.limit(MEGABITS)
        link = measure([*hosts.mpirun(2), *this, "probe"])
        measured = {
            (nodes, graph): measure([*hosts.mpirun(nodes), *this, "solve", graph, steps])
            for nodes in counts
            for graph in GRAPHS
        }

    def row(nodes, graph):
        neighbours = GRAPHS[graph](nodes)
        seconds = compute + neighbours * (link["latency"] + MESSAGE / link["rate"])
        return {
            "nodes": nodes,
            "graph": graph,
            "neighbours": neighbours,
            "model, ms": 1e3 * seconds,
        }

    print(
        f"One agent a node, each sending at most {MEGABITS} Mbit/s; {os.cpu_count()} cores in all."
    )
    print("Model: step = compute + neighbours x (latency + message / bandwidth).\n")
    terms = {
        "compute, us": 1e6 * compute,
        "latency, us": 1e6 * link["latency"],
        "bandwidth, Mbit/s": 8e-6 * link["rate"],
        "message, bytes": MESSAGE,
    }
    print_table([terms])
    rows = [
        row(*run) | {"measured, ms": 1e3 * m["seconds_per_step"]} for run, m in measured.items()
    ]
    print_table([r | {"measured / model": r["measured, ms"] / r["model, ms"]} for r in rows])
    print("A prediction, not measured. It leaves out the monitor, stragglers and a busy switch.\n")
    print_table([row(NODES, graph) for graph in GRAPHS])


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["probe"]:
            probe()
        case ["solve", graph, steps]:
            solve(graph, int(steps))
        case _:
            try:
                main()
            except namespaces.Unavailable as reason:
                print(f"Skipped: {reason}")
