"""Ten agents on a ring, on the paper's game and on a9a: dolmpi beside the hand-written loop,
DISROPT and the bare exchange. The monitor records every tenth step.

Whole runs under `mpirun` include the second that Open MPI spends looking for a network fabric,
which `dolmpi run -n` turns off.
"""

import tempfile
from pathlib import Path

import tomli_w
from harness import A9A, DOLMPI, in_turn, installed, is_quick, measure, print_table, python

BY_COLLECTIVE = "env", "DOLMPI_SHARED_MEMORY=0"


def compare(name, problem, step_size, baseline_words, steps, repeats, folder):
    spec = folder / "spec.toml"
    tables = {
        "problem": problem,
        "network": {"graph": "ring", "agents": 10, "rule": "averaging"},
        "algorithm": {"mu_x": step_size},
        "monitor": {"every": 10},
    }
    spec.write_text(tomli_w.dumps({"steps": steps, **tables}))
    run = [*DOLMPI, "run", spec, "--json", "--out", folder / "run", "--overwrite"]
    measure([*run, "-n", 2])  # these fill numba's cache
    measure([*BY_COLLECTIVE, *run, "-n", 2])
    commands = {
        "hand-written loop, 10 ranks": python(
            10, "plain_dol.py", *baseline_words, "--steps", steps
        ),
        "`dolmpi run -n 10`": [*run, "-n", 10],
        "`dolmpi run -n 2`": [*run, "-n", 2],
        "`dolmpi run -n 10`, by the collective": [*BY_COLLECTIVE, *run, "-n", 10],
        "`dolmpi run -n 2`, by the collective": [*BY_COLLECTIVE, *run, "-n", 2],
        "`dolmpi run`": run,
        "`dolmpi run`, plain executor": ["env", "DOLMPI_EXECUTOR=numpy", *run],
        "`mpirun -n 2 python`": python(2, "workers/from_spec.py", spec),
    }
    if name == "game":
        commands["bare exchange in mpi4py, 10 ranks"] = python(
            10, "workers/bare_exchange.py", steps
        )
        if installed("disropt"):
            commands["DISROPT, 10 ranks"] = python(10, "workers/disropt_dol.py", steps // 3)
    found = in_turn(commands, repeats)
    baseline = found["hand-written loop, 10 ranks"]["us_per_step"]
    return [
        {
            "problem": name,
            "program": program,
            "us a step": run["us_per_step"],
            "times the loop's speed": baseline / run["us_per_step"],
            "whole run, s": "" if "DISROPT" in program else run["seconds"],
        }
        for program, run in found.items()
    ]


def main():
    sizes = (100, 1) if is_quick(__doc__) else (3000, 3)
    with tempfile.TemporaryDirectory() as name:
        rows = compare("game", {"kind": "bilinear"}, 0.1, ["bilinear"], *sizes, Path(name))
        if A9A.exists():
            problem, words = {"kind": "auc", "data": str(A9A)}, ["auc", "--data", A9A]
            rows += compare("a9a", problem, 0.02, words, *sizes, Path(name))
    print_table(rows)


if __name__ == "__main__":
    main()
