"""A sweep of the paper's game, beside as many runs of the hand-written loop."""

import tempfile
from pathlib import Path

from harness import DOLMPI, in_turn, is_quick, print_table, python

STEP_SIZES = [0.02, 0.05, 0.1, 0.2, 0.4]
SPEC = """steps = {steps}
[problem]
kind = "bilinear"
[network]
graph = "ring"
agents = {agents}
rule = "averaging"
"""
SCRIPT = "import dolmpi; dolmpi.sweep({spec!r}, {{'algorithm.mu_x': {sizes}}}, trials={trials})"


def main():
    quick = is_quick(__doc__)
    agents, steps, trials, repeats = (2, 300, 2, 1) if quick else (10, 3000, 100, 3)
    with tempfile.TemporaryDirectory() as folder:
        spec, script = Path(folder, "game.toml"), Path(folder, "from_python.py")
        spec.write_text(SPEC.format(steps=steps, agents=agents))
        script.write_text(SCRIPT.format(spec=str(spec), sizes=STEP_SIZES, trials=trials))
        sweep = [*DOLMPI, "sweep", spec, "--grid", f"algorithm.mu_x={STEP_SIZES}", "--overwrite"]
        sweep += ["--out", Path(folder, "sweep"), "--trials"]
        if not quick:
            in_turn({"fills the compiler's cache": [*sweep, 1]}, 1)
        baseline = f"plain_dol.py on {agents} ranks, its loops alone"
        commands = {
            baseline: python(agents, "plain_dol.py", "bilinear", "--steps", steps),
            "dolmpi sweep": [*sweep, trials],
            "dolmpi sweep -n 2": [*sweep, trials, "-n", 2],
            "dm.sweep, with no folder": python(1, script),
        }
        found = in_turn(commands, repeats)
    runs = trials * len(STEP_SIZES)
    seconds = {name: own["seconds"] for name, own in found.items()}
    seconds[baseline] = runs * steps * found[baseline]["us_per_step"] / 1e6
    print(f"{runs} runs of {steps:,} steps on {agents} agents. The baseline is {runs} times the")
    print("loop of one run; dolmpi's times include start-up, the tables and the report.\n")
    print_table(
        [
            {"program": name, "seconds": own, "times faster": seconds[baseline] / own}
            for name, own in seconds.items()
        ]
    )


if __name__ == "__main__":
    main()
