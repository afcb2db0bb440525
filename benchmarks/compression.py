"""Bytes and seconds to solve a bilinear game to 1e-9 over slow links, by how messages are sent.

Four ranks in network namespaces of their own, on a directed graph. Needs root.
"""

import json
import sys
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
        print(json.dumps(found))


def main():
    size, rows = 300 if is_quick(__doc__) else 5000, []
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


if sys.argv[1:2] == ["solve"]:
    solve(sys.argv[2], int(sys.argv[3]))
else:
    try:
        main()
    except namespaces.Unavailable as reason:
        print(f"skipped: {reason}")
