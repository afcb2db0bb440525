"""dm.Custom with plain numpy gradients, beside the same functions in the hand-written loop."""

from harness import in_turn, is_quick, print_table, python


def main():
    cases = [(2, 1, 20_000), (2, 20, 20_000), (2, 1000, 1000), (2, 500_000, 100), (10, 20, 3000)]
    cases, repeats = ([(2, 20, 100)], 1) if is_quick(__doc__) else (cases, 5)
    rows = []
    for ranks, size, steps in cases:
        commands = {
            name: python(ranks, "workers/own_gradients.py", name, size, steps)
            for name in ("loop", "dolmpi")
        }
        loop, ours = (run["us_per_step"] for run in in_turn(commands, repeats).values())
        shape = {"ranks": ranks, "numbers an agent": f"{2 * size:,}"}
        rows.append(shape | {"loop, us": loop, "dolmpi, us": ours, "times faster": loop / ours})
    print_table(rows)


if __name__ == "__main__":
    main()
