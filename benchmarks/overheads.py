"""What the monitor and checkpoints cost at their defaults: ten agents on two ranks."""

from harness import A9A, is_quick, measure, print_table, python


def main():
    share, pairs = (0.01, 1) if is_quick(__doc__) else (1, 9)
    cases = {"the paper's game": ("game", 200_000), "the game with M = 100,000": ("large", 200)}
    cases |= {"a9a": (A9A, 50_000)} if A9A.exists() else {}
    rows = []
    for title, (name, steps) in cases.items():
        run = measure(python(2, "workers/overheads.py", name, int(share * steps), pairs))
        cost = {"us a step without": run["us_per_step"], "added": f"{run['ratio'] - 1:.0%}"}
        rows.append({"problem": title, "steps": f"{int(share * steps):,}"} | cost)
    print_table(rows)


if __name__ == "__main__":
    main()
