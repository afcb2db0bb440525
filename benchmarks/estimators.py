"""An estimator beside scikit-learn's pipeline for its model, on a frame with text and gaps."""

import runpy
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
from harness import is_quick, print_table
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import dolmpi as dm

NUMBERS, TEXTS, L2 = [f"n{at}" for at in range(20)], [f"t{at}" for at in range(5)], 1e-3


def table(rows):
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(rows, 20)) @ rng.normal(size=(20, 20))
    codes = rng.integers(12, size=(rows, 5))
    y = numbers[:, :5].sum(1) / 8 + np.sin(codes).sum(1) + rng.logistic(size=rows) > 0
    frame = pd.DataFrame(np.where(rng.random((rows, 20)) < 0.02, np.nan, numbers), columns=NUMBERS)
    frame[TEXTS] = np.array([f"kind {letter}" for letter in "abcdefghijkl"])[codes]
    return frame, y


def pipeline(rows, solver):
    numbers = make_pipeline(SimpleImputer(), StandardScaler()), NUMBERS
    columns = make_column_transformer(numbers, (OneHotEncoder(), TEXTS))
    return make_pipeline(columns, LogisticRegression(C=1 / (L2 * rows), solver=solver))


def milliseconds(call, *given):
    call(*given)
    return 1e3 * min(timeit.repeat(lambda: call(*given), number=1, repeat=3))


def compare(rows, folder):
    X, y = table(rows)
    ours, spread = dm.RobustClassifier(l2=L2), dm.RobustClassifier(l2=L2, ranks=2)
    peers = [pipeline(rows, solver) for solver in ("lbfgs", "newton-cholesky")]
    fitting = min(milliseconds(peer.fit, X, y) for peer in peers)
    times = {"fit": (milliseconds(ours.fit, X, y), fitting)}
    times["fit, ranks=2"] = 1e3 * timeit.timeit(lambda: spread.fit(X, y), number=1), fitting
    assert log_loss(y, ours.predict_proba(X)) < 1.01 * log_loss(y, peers[0].predict_proba(X))
    for name, new in (("predict all", X), ("predict one", X[:1])):
        times[name] = tuple(milliseconds(own.predict_proba, new) for own in (ours, peers[0]))
    ours.model_.export(path := str(Path(folder, f"model{rows}.py")))
    exported = milliseconds(runpy.run_path(path)["predict"], X[:1].to_dict("records"))
    times["predict one, exported"] = exported, times["predict one"][1]
    return [
        {
            "rows": f"{rows:,}",
            "job": job,
            "ms": own,
            "scikit-learn": peer,
            "times faster": peer / own,
        }
        for job, (own, peer) in times.items()
    ]


if __name__ == "__main__":
    sizes = [1000] if is_quick(__doc__) else [1000, 500_000]
    with tempfile.TemporaryDirectory() as name:
        print_table([line for rows in sizes for line in compare(rows, name)])
