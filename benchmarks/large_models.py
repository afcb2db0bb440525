"""Adapt, exchange and combine 10 million float32 on a ring, beside numpy and gloo's all-reduce."""

from harness import in_turn, installed, is_quick, print_table, python


def main():
    size, steps, repeats = (100_000, 5, 1) if is_quick(__doc__) else (10_000_000, 100, 3)
    names, rows = ["dolmpi", "numpy", *["gloo"] * installed("torch")], []
    for ranks in (2, 4):
        commands = {
            name: python(
                ranks,
                "workers/big_vector.py",
                name,
                size,
                steps if name == "dolmpi" else steps // 4,
            )
            for name in names
        }
        ms = {name: run["us_per_step"] / 1e3 for name, run in in_turn(commands, repeats).items()}
        ratios = {f"times {name}'s speed": ms[name] / ms["dolmpi"] for name in names[1:]}
        rows.append({"ranks": ranks} | {f"{name}, ms": ms[name] for name in names} | ratios)
    print_table(rows)


if __name__ == "__main__":
    main()
