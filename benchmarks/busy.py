"""Ten agents on the paper's game, while another program keeps one core busy."""

import subprocess
import sys
import tempfile
from pathlib import Path

from harness import DOLMPI, in_turn, is_quick, measure, print_table, python

SPEC = 'problem.kind = "bilinear"\nnetwork.agents = 10\nalgorithm.mu_x = 0.1\n'


def main():
    steps, repeats = (20, 1) if is_quick(__doc__) else (3000, 3)
    with tempfile.TemporaryDirectory() as folder:
        (spec := Path(folder, "spec.toml")).write_text(f"steps = {steps}\n{SPEC}")
        run = [*DOLMPI, "run", spec, "--json", "--out", Path(folder, "run"), "--overwrite", "-n"]
        measure([*run, 2])  # fills numba's cache
        commands = {
            "hand-written loop, 10 ranks": python(10, "plain_dol.py", "bilinear", "--steps", steps),
            "`dolmpi run -n 10`": [*run, 10],
            "`dolmpi run -n 2`": [*run, 2],
        }
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
            try:
                found = in_turn(commands, repeats)
            finally:
                other.kill()
    times = [(program, run["us_per_step"]) for program, run in found.items()]
    print_table(
        [
            {"program": program, "us a step": us, "times the loop's speed": times[0][1] / us}
            for program, us in times
        ]
    )


if __name__ == "__main__":
    main()
