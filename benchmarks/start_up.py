"""Whole commands that do next to nothing, each beside its yardstick; and a first run."""

import sys
import tempfile
from pathlib import Path

from harness import A9A, DOLMPI, in_turn, installed, is_quick, measure, print_table, python

from dolmpi.supervision.launcher import find_launcher

GAME = [[0, -1, 2], [1, 0, -1], [-2, 1, 0]]
A9A_SPEC = f'[problem]\nkind = "auc"\ndata = "{A9A}"\n[network]\nagents = 10\n'


def main():
    repeats, rows = 1 if is_quick(__doc__) else 3, []
    with tempfile.TemporaryDirectory() as name:
        spec, game = Path(name, "spec.toml"), Path(name, "game.csv")
        spec.write_text('steps = 10\n[problem]\nkind = "bilinear"\n[algorithm]\nmu_x = 0.1\n')
        game.write_text("\n".join(",".join(map(str, row)) for row in GAME))
        run = [*DOLMPI, "run", spec, "--out", Path(name, "run"), "--overwrite"]
        measure([*run, "-n", 2])
        loop = "the hand-written loop", python(10, "plain_dol.py", "bilinear", "--steps", 10)
        numpy = "importing numpy", [sys.executable, "-c", "import numpy"]
        script = f"import nashpy, numpy; print(nashpy.Game(numpy.array({GAME})).linear_program())"
        nashpy = "a Nashpy script", [sys.executable, "-c", script]
        pairs = [
            ("dolmpi run -n 10", [*run, "-n", 10], *loop),
            ("mpirun -n 10 dolmpi run", [find_launcher(), "-n", 10, *run], *loop),
            ("dolmpi --help", [*DOLMPI, "--help"], *numpy),
            *[("dolmpi game", [*DOLMPI, "game", game], *nashpy)] * installed("nashpy"),
        ]
        if A9A.exists():
            (table := Path(name, "a9a.toml")).write_text(A9A_SPEC)
            warm = [*DOLMPI, "run", table, "--out", Path(name, "run"), "--overwrite"]
            measure(warm)
            cold = ["sh", "-c", f'NUMBA_CACHE_DIR=$(mktemp -dp "{name}") exec "$@"', "sh", *warm]
            pairs.append(("dolmpi run a9a.toml", cold, "that with a warm cache", warm))
        for words, command, yardstick, other in pairs:
            found = in_turn({"ours": command, "theirs": other}, repeats)
            ours, theirs = (run["seconds"] for run in found.values())
            times = {"s": ours, "yardstick": yardstick, "its s": theirs, "ratio": ours / theirs}
            rows.append({"command": f"`{words}`"} | times)
    print_table(rows)


if __name__ == "__main__":
    main()
