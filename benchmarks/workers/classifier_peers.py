"""One fit on a folder's 0.npz and 1.npz: classifier_peers.py JOB FOLDER THREADS ARGUMENT ..."""

import json
import sys
import time

import numpy as np
from threadpoolctl import threadpool_limits


def softmax(solver, l2, goal, seconds):
    from sklearn.linear_model import LogisticRegression
    from sklearn.linear_model._linear_loss import LinearModelLoss

    def watched(method):
        def call(*arguments, **keys):
            found = method(*arguments, **keys)
            has_reached = bool((found[0] if isinstance(found, tuple) else found) <= float(goal))
            if has_reached or time.perf_counter() - started > float(seconds):
                print(json.dumps({"has_reached": has_reached}))
                sys.exit()
            return found

        return call

    LinearModelLoss.loss = watched(LinearModelLoss.loss)
    LinearModelLoss.loss_gradient = watched(LinearModelLoss.loss_gradient)
    model = LogisticRegression(C=1 / (float(l2) * len(y)), solver=solver, tol=1e-9, max_iter=9999)
    with threadpool_limits(int(threads)):
        model.fit(X, y)
    return {"has_reached": False}


def epochs(solver, l2, count):
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss

    keys = {"solver": solver, "tol": 0, "max_iter": int(count), "random_state": 0}
    model = LogisticRegression(C=1 / (float(l2) * len(y)), **keys).fit(X, y)
    penalty = float(l2) * np.square(model.coef_).sum() / 2
    return {"value": float(log_loss(y, model.predict_proba(X)) + penalty)}


def fairlearn():
    from fairlearn.reductions import DemographicParity, ExponentiatedGradient
    from sklearn.linear_model import LogisticRegression

    rows = X.astype(float)
    model = ExponentiatedGradient(LogisticRegression(max_iter=1000), DemographicParity())
    began = time.perf_counter()
    with threadpool_limits(int(threads)):
        model.fit(rows, y, sensitive_features=groups)
    seconds, weights = time.perf_counter() - began, model.weights_[model.weights_ > 0]
    mixed = [model.predictors_[at] for at in weights.index]
    models = [[*own.coef_[0], *own.intercept_] for own in mixed]
    return {"fit": seconds, "models": models, "weights": list(weights)}


def dolmpi(l2):
    """The first fit of a process, after imports as for fairlearn: it loads its kernels."""
    from dolmpi import FairLogistic, solve

    began = time.perf_counter()
    rows = X, {"label": y, "sex": groups}
    solve(FairLogistic(data=rows, group="sex", l2=float(l2), gap=0.015, scale=False), verbose=False)
    return {"fit": time.perf_counter() - began}


started, (job, folder, threads, *arguments) = time.perf_counter(), sys.argv[1:]
files = [np.load(f"{folder}/{agent}.npz") for agent in range(2)]
X, y = (np.concatenate([file[name] for file in files]) for name in "Xy")
groups = np.repeat([0, 1], [len(file["y"]) for file in files])
jobs = {"softmax": softmax, "epochs": epochs, "fairlearn": fairlearn, "dolmpi": dolmpi}
print(json.dumps(jobs[job](*arguments)))
