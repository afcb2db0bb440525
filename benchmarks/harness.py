"""What the benchmarks share: starting processes, taking turns, and printing tables."""

import argparse
import json
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from dolmpi.supervision.launcher import find_launcher, launch_environment

HERE = Path(__file__).parent
A9A = HERE.parents[1] / "shared" / "data" / "tables" / "a9a.train"
DOLMPI = [sys.executable, "-m", "dolmpi"]


def is_quick(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="small sizes, to check that it runs")
    return parser.parse_args().quick


def installed(module):
    return find_spec(module) is not None


def python(ranks, script, *words):
    """The command for a script of this folder, under mpirun if there are several ranks."""
    launcher = [find_launcher(), "-n", ranks] if ranks > 1 else []
    return [*launcher, sys.executable, HERE / script, *words]


def measure(command):
    """The JSON object that the command prints last, with its wall time as `seconds`."""
    began = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)),
        env=launch_environment(),
        capture_output=True,
        text=True,
        timeout=900,
    )
    seconds = time.perf_counter() - began
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    objects = [line for line in done.stdout.splitlines() if line.startswith("{")]
    found = json.loads(objects[-1]) if objects else {}
    if "seconds_per_step" in found:
        found["us_per_step"] = 1e6 * found["seconds_per_step"]
    return found | {"seconds": seconds}


def in_turn(commands, repeats):
    """For each named command, the medians of its numbers. Commands take turns, so that a slow
    spell of the machine falls on all of them."""
    runs = [{name: measure(command) for name, command in commands.items()} for _ in range(repeats)]
    return {
        name: {
            key: median(run[name][key] for run in runs)
            for key, value in first.items()
            if isinstance(value, int | float)
        }
        for name, first in runs[0].items()
    }


def figure(value):
    """Three significant digits, with no exponent."""
    return f"{float(f'{value:.3g}'):,g}" if value < 1e6 else f"{value:,.0f}"


def print_table(rows):
    lines = [list(rows[0]), ["---"] * len(rows[0])]
    lines += [[figure(v) if isinstance(v, float) else str(v) for v in row.values()] for row in rows]
    print(*(f"| {' | '.join(line)} |" for line in lines), "", sep="\n", flush=True)
