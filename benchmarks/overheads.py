"""What the monitor and checkpoints cost at their defaults: ten agents on two ranks.

Whole calls of `solve` are timed, so the last checkpoint, history.csv and the report all count.
"""

from harness import A9A, is_quick, measure, print_table, python

CASES = [
    ("the paper's game", "game", (3000, 100_000, 1_000_000)),
    ("the game with M = 100,000", "large", (500,)),
    *[("a9a", A9A, (3000, 100_000))] * A9A.exists(),
]


def main():
    share, pairs = (0.01, 1) if is_quick(__doc__) else (1, 7)
    rows = []
    for title, name, lengths in CASES:
        for steps in (int(share * length) for length in lengths):
            run = measure(python(2, "workers/overheads.py", name, steps, pairs))
            added = run["ratio"] - 1
            rows.append(
                {"problem": title, "steps": f"{steps:,}", "without, s": run["without"]}
                | {"added, ms": 1e3 * added * run["without"], "added": f"{added:.0%}"}
            )
    print_table(rows)


if __name__ == "__main__":
    main()
