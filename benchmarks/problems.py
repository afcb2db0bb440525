"""The other problems with chosen steps, through the command, and users' numba gradients beside
the same game built in. Ten agents on a ring."""

import tempfile
from pathlib import Path

import tomli_w
from harness import A9A, DOLMPI, in_turn, is_quick, measure, print_table, python


def built_in(steps, repeats, folder):
    kinds = ["auc", "robust-logistic", "adversarial", "per-sample-logistic"] * A9A.exists()
    spec, rows = folder / "spec.toml", []
    on_a9a = [{"kind": kind, "data": str(A9A)} for kind in kinds]
    for problem in [*on_a9a, {"kind": "nonconvex-pl"}]:
        spec.write_text(tomli_w.dumps({"problem": problem, "network": {"agents": 10}}))
        run = [*DOLMPI, "run", spec, "-n", 2, "--json", "--out", folder / "run", "--overwrite"]
        measure([*run, "--set", "steps=1"])  # fills numba's cache
        found = in_turn({"run": [*run, "--set", f"steps={steps}"]}, repeats)["run"]
        title = problem["kind"] + ", a9a" * ("data" in problem)
        times = {"us a step": found["us_per_step"], "whole run, s": found["seconds"]}
        rows.append({f"{steps:,} steps on 2 ranks": title} | times)
    return rows


def own_numba(size, steps, repeats):
    forms = {
        "built-in": "built in",
        "in-place": "numba, into `out`",
        "returning": "numba, returning",
    }
    worker = "workers/numba_gradients.py"
    found = in_turn({form: python(1, worker, form, size, steps) for form in forms}, repeats)
    times = {f"{forms[form]}, us a step": run["us_per_step"] for form, run in found.items()}
    return {"M, in one process": size} | times


def main():
    quick = is_quick(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        print_table(built_in(*((20, 1) if quick else (3000, 3)), Path(folder)))
    cases = [(20, 100, 1)] if quick else [(20, 100_000, 3), (200, 3000, 3)]
    print_table([own_numba(*case) for case in cases])


if __name__ == "__main__":
    main()
