"""Whole commands that do next to nothing, with a warm cache, each beside its yardstick."""

import sys
import tempfile
from pathlib import Path

from harness import DOLMPI, in_turn, installed, is_quick, measure, print_table, python

GAME = [[0, -1, 2], [1, 0, -1], [-2, 1, 0]]


def main():
    repeats, rows = 1 if is_quick(__doc__) else 3, []
    with tempfile.TemporaryDirectory() as name:
        spec, game = Path(name, "spec.toml"), Path(name, "game.csv")
        spec.write_text('steps = 10\n[problem]\nkind = "bilinear"\n[algorithm]\nmu_x = 0.1\n')
        game.write_text("\n".join(",".join(map(str, row)) for row in GAME))
        run = [*DOLMPI, "run", spec, "--out", Path(name, "run"), "--overwrite", "-n"]
        measure([*run, 2])
        nashpy = f"import nashpy, numpy; print(nashpy.Game(numpy.array({GAME})).linear_program())"
        pairs = [
            (
                "run -n 10",
                [*run, 10],
                "the hand-written loop",
                python(10, "plain_dol.py", "bilinear", "--steps", 10),
            ),
            (
                "--help",
                [*DOLMPI, "--help"],
                "importing numpy",
                [sys.executable, "-c", "import numpy"],
            ),
            ("game", [*DOLMPI, "game", game], "a Nashpy script", [sys.executable, "-c", nashpy]),
        ]
        for words, command, yardstick, other in pairs[: 2 + installed("nashpy")]:
            found = in_turn({"ours": command, "theirs": other}, repeats)
            ours, theirs = (run["seconds"] for run in found.values())
            times = {"s": ours, "yardstick": yardstick, "its s": theirs, "ratio": ours / theirs}
            rows.append({"command": f"`dolmpi {words}`"} | times)
    print_table(rows)


if __name__ == "__main__":
    main()
