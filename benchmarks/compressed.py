"""Bytes and seconds to solve a bilinear game to 1e-9 over slow links, by how messages are sent.

Four ranks in network namespaces of their own, on a directed graph. Needs root.
"""

import json
import sys
import time
from pathlib import Path

from harness import is_quick, measure, print_table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from cluster import namespaces

AGENTS, MEGABITS = 4, 50
WAYS = {
    "tracking, float64": (True, {}),
    "tracking, 8bit": (True, {"compression": "8bit"}),
    "tracking, 4bit": (True, {"compression": "4bit"}),
    "tracking, 4bit, merge": (True, {"compression": "4bit", "merge": True}),
    "default solver, float64": (False, {}),
    "default solver, 4bit": (False, {"compression": "4bit"}),
}


def solve(way, size):
    import numpy as np

    import dolmpi as dm

    rng, (tracks, keys) = np.random.default_rng(0), WAYS[way]
    couplings = rng.uniform(0.7, 1.3, (AGENTS, size))
    pull_x, pull_y = rng.standard_normal((2, AGENTS, size))
    solution = -np.r_[pull_y.mean(0), pull_x.mean(0)] / np.tile(couplings.mean(0), 2)

    def agent(k):
        return dm.Local(
            lambda x, y, _: couplings[k] * y + pull_x[k],
            lambda x, y, _: couplings[k] * x + pull_y[k],
        )

    problem = dm.Custom(agent, np.zeros(size), np.zeros(size))
    network = dm.Network("exponential", agents=AGENTS, **keys)
    algorithm = dm.DOL(0.25, tracking=True) if tracks else None
    result = dm.solve(problem, algorithm, network, tol=1e-9, verbose=False)
    if 0 in result.hosted:
        found = {
            "steps": result.steps,
            "error": abs(np.r_[result.x, result.y] - solution).max(),
            "bytes": result.history["bytes"][-1],
            "loop": result.seconds_per_step * result.steps,
        }
        print(json.dumps(found), flush=True)


def overlap(delay, steps):
    """The gradient takes about as long as the link needs for an agent's two messages."""
    import numpy as np

    import dolmpi as dm

    size = 200_000
    seconds = 2 * size * 4.125 / (MEGABITS * 1e6)

    def gradient(x, y, _):
        time.sleep(seconds)
        return x

    problem = dm.Custom(lambda k: dm.Local(gradient, lambda x, y, _: -y), np.ones(size), 0.0)
    network = dm.Network("exponential", agents=AGENTS, compression="4bit", delay=delay)
    with dm.start(problem, dm.DGDA(0.001), network, steps=10**6) as run:
        run.step(5)
        began = time.perf_counter()
        run.step(steps)
        found = {"gradient": 1e3 * seconds, "step": 1e3 * (time.perf_counter() - began) / steps}
        if run.world.rank == 0:
            print(json.dumps(found), flush=True)


def main():
    (size, steps), rows = (300, 20) if is_quick(__doc__) else (5000, 100), []
    with namespaces.hosts(AGENTS) as hosts:
        hosts.limit(MEGABITS)
        for way, (_, keys) in WAYS.items():
            before = sum(map(hosts.bytes_sent, hosts.numbers))
            run = measure([*hosts.mpirun(AGENTS), sys.executable, __file__, "solve", way, size])
            run["wire"] = sum(map(hosts.bytes_sent, hosts.numbers)) - before
            if not keys:
                plain = run
            rows.append(
                {
                    f"{2 * size:,} unknowns, {MEGABITS} Mbit/s": way,
                    "steps": run["steps"],
                    "error": f"{run['error']:.0e}",
                    "MB in the history": run["bytes"] / 1e6,
                    "MB at the interfaces": run["wire"] / 1e6,
                    "seconds": run["loop"],
                    "times fewer bytes": plain["bytes"] / run["bytes"],
                    "at the interfaces": plain["wire"] / run["wire"],
                    "times faster": plain["loop"] / run["loop"],
                }
            )
        print_table(rows)
        command = [*hosts.mpirun(AGENTS), sys.executable, __file__, "overlap"]
        runs = [measure([*command, delay, steps]) for delay in (0, 1)]
        print_table(
            [
                {"delay": delay, "ms a gradient": run["gradient"], "ms a step": run["step"]}
                for delay, run in enumerate(runs)
            ]
        )


if sys.argv[1:2] == ["solve"]:
    solve(sys.argv[2], int(sys.argv[3]))
elif sys.argv[1:2] == ["overlap"]:
    overlap(*map(int, sys.argv[2:]))
else:
    try:
        main()
    except namespaces.Unavailable as reason:
        print(f"skipped: {reason}")
