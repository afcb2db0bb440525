"""From 1,000 to 100,000 agents of 40 parameters, on the paper's game.

decent-bench needs Python 3.13: set DECENT_BENCH_PYTHON to an interpreter that has it.
"""

import os

from harness import HERE, in_turn, is_quick, print_table, python

WORKER = "workers/many_agents.py"


def main():
    few, repeats = (10, 1) if is_quick(__doc__) else (1000, 3)
    commands = {"dolmpi": python(1, WORKER, "ring", few, 1000)}
    if peer := os.environ.get("DECENT_BENCH_PYTHON"):
        commands["decent-bench's ATC"] = [peer, HERE / "workers/decent_bench_atc.py", few, 10]
    steps = {name: run["us_per_step"] for name, run in in_turn(commands, repeats).items()}
    title = f"{few:,} agents in one process"
    print_table(
        [
            {title: name, "us a step": us, "times dolmpi's": us / steps["dolmpi"]}
            for name, us in steps.items()
        ]
    )
    sizes = [(graph, few * times) for graph in ("grid", "exponential") for times in (10, 100)]
    found = in_turn({size: python(2, WORKER, *size, 100) for size in sizes}, repeats)
    print_table(
        [
            {
                "graph, on 2 ranks": graph,
                "agents": f"{agents:,}",
                "set-up, s": run["set_up"],
                "ms a step": run["us_per_step"] / 1e3,
                "peak MB, both ranks": run["megabytes"],
            }
            for (graph, agents), run in found.items()
        ]
    )


if __name__ == "__main__":
    main()
