"""Compare DOL, DOL with tracking, extragradient and DM-HSGD on robust logistic regression.

    python compare_methods.py                         scikit-learn's breast cancer data
    python compare_methods.py table.csv --label sick  any table with two classes
    mpirun -n 4 python compare_methods.py             ranks share out the trials

The methods and the step sizes are in compare_methods.toml. Each is drawn at its best step size.
"""

import argparse
import tempfile
from pathlib import Path

from sklearn.datasets import dump_svmlight_file, load_breast_cancer

import dolmpi as dm

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("table", nargs="?", type=Path, help="CSV, TSV, Parquet, .npz or LIBSVM")
parser.add_argument("--label", help="the column to predict")
parser.add_argument("--steps", type=int, default=2000)
parser.add_argument("--trials", type=int, default=5)
parser.add_argument("--out", help="the folder (default: runs/compare-TABLE)")
args = parser.parse_args()

with tempfile.TemporaryDirectory() as scratch:
    table = args.table or Path(scratch, "breast-cancer.svm")
    if not args.table:
        dump_svmlight_file(*load_breast_cancer(return_X_y=True), str(table), zero_based=False)
    problem = dm.PerSampleLogistic(data=table, label=args.label)
    rows = len(dm.solve(problem, steps=0, verbose=False).y)
    changes = {
        "steps": args.steps,
        "problem.data": str(table.absolute()),
        "problem.label": args.label,
        "problem.penalty": rows,  # a row's weight grows by 1 / rows for each unit of its loss
        "algorithm.mu_y": 1 / rows**2,  # so that a sampled weight moves by a part of its size
    }
    out = args.out or f"runs/compare-{table.stem}"
    result = dm.sweep(
        Path(__file__).with_suffix(".toml"), trials=args.trials, changes=changes, out=out
    )

best = result.ranking("primal")[0]["median"]
close_up = 0.95 * best, 1.6 * best
for path in result.figure("primal", against="gradient_calls", by="algorithm", ylim=close_up):
    print(path)
