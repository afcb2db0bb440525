"""The problems on tables, solved on the pooled rows with numpy, scipy, scikit-learn and cvxpy.

A peer takes the task and `note`, to which it hands each iterate as x, the weights and then any
intercept. As a script it is a user's whole program: table_peers.py TASK PEER ITERATIONS.
"""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, sparse, special

CVXPY_SECONDS = 5


class Task(NamedTuple):
    keys: dict  # the spec's [problem]
    X: object  # with a last column of ones, if there is an intercept
    y: np.ndarray
    groups: np.ndarray  # each row's file
    following: np.ndarray  # the next states

    @classmethod
    def read(cls, keys):
        pattern, following = Path(keys["data"].replace("{agent}", "*")), None
        paths = sorted(map(str, pattern.parent.glob(pattern.name)))
        if keys["data"].endswith(".npz"):
            files = [dict(np.load(path)) for path in paths]
            parts = [(own.get("X", own.get("obs")), own.get("y", own.get("r"))) for own in files]
            following = files[0].get("next_obs")
        else:
            from sklearn.datasets import load_svmlight_files

            found = load_svmlight_files(paths)
            parts = list(zip(found[::2], found[1::2], strict=True))
        blocks, labels = zip(*parts, strict=True)
        y, module = np.concatenate(labels), sparse if sparse.issparse(blocks[0]) else np
        ones = np.ones((len(y), int(keys["kind"] not in ("auc", "per-sample-logistic"))))
        X = module.hstack([module.vstack(blocks), ones])
        following = None if following is None else np.hstack([following, ones])
        groups = np.repeat(np.arange(len(labels)), list(map(len, labels)))
        y = np.where(y == y.max(), 1.0, -1.0) if len(np.unique(y)) == 2 else y
        return cls(keys, X.tocsr() if module is sparse else X, y, groups, following)


def logistic(margins):
    """The losses, and minus their slopes. It is several times quicker than `np.logaddexp`."""
    return np.maximum(-margins, 0) + np.log1p(np.exp(-abs(margins))), special.expit(-margins)


def group_losses(task, x):
    losses, misses = logistic(task.y * (task.X @ x))
    return np.bincount(task.groups, losses) / np.bincount(task.groups), misses


def attacked(task, x, harm):
    """The mean loss, and its gradients by x and by the harm."""
    X, y = task.X, task.y
    if abs(y[0]) == 1:
        losses, pulls = logistic(y * (X @ x) - harm)
        return losses.mean(), X.T @ (-y * pulls) / len(y), pulls.mean()
    errors = X @ x - y
    sizes = abs(errors) + harm
    return (sizes @ sizes) / (2 * len(y)), X.T @ np.copysign(sizes, errors) / len(y), sizes.mean()


def per_sample(task, x):
    """The maximum over y, and its gradient."""
    (losses, misses), penalty = logistic(task.y * (task.X @ x)), task.keys["penalty"]
    kept = losses / penalty
    while len(above := kept[kept > (level := (kept.sum() - 1) / len(kept))]) < len(kept):
        kept = above
    weights = np.maximum(losses / penalty - level, 0)
    value = weights @ losses - penalty * np.square(weights - 1 / len(losses)).sum() / 2
    return value, task.X.T @ (-task.y * weights * misses)


def objective(task, x):
    """What dolmpi reports as `objective`, by other code."""
    keys, X, y = task.keys, task.X, task.y
    match keys["kind"]:
        case "robust-logistic":
            return group_losses(task, x)[0].max() + keys["l2"] * x[:-1] @ x[:-1] / 2
        case "adversarial":
            norm = np.linalg.norm(x[:-1], 1 if keys["attack"] == "linf" else 2)
            return attacked(task, x, keys["radius"] * norm)[0]
        case "per-sample-logistic":
            return per_sample(task, x)[0]
        case "auc":
            high, low = ((X @ x[: X.shape[1]])[y == sign] for sign in (1, -1))
            return high.var() + low.var() + (1 - high.mean() + low.mean()) ** 2
    errors = X.T @ (y + (keys["discount"] * task.following - X) @ x) / len(y)
    return errors @ np.linalg.solve(X.T @ X / len(y), errors) / 2


def slsqp(task, note):
    """On the epigraph, with exact derivatives."""
    l2, sizes, memo = task.keys["l2"], np.bincount(task.groups), {}
    bounds = np.append(0, sizes.cumsum())
    parts = [slice(*bounds[at : at + 2]) for at in range(len(sizes))]
    blocks = [task.X[part].T for part in parts]

    def slack(v):
        losses, memo["misses"] = group_losses(task, v[:-1])
        return v[-1] - losses

    def jacobian(v):  # SLSQP asks for it where it last asked for the slack
        slopes = task.y * memo["misses"]
        rows = np.array([block @ slopes[part] for block, part in zip(blocks, parts, strict=True)])
        return np.column_stack([rows / sizes[:, None], np.ones(len(sizes))])

    optimize.minimize(
        lambda v: (v[-1] + l2 * v[:-2] @ v[:-2] / 2, np.append(l2 * v[:-2], [0, 1])),
        np.append(np.zeros(task.X.shape[1]), 1),
        jac=True,
        constraints={"type": "ineq", "fun": slack, "jac": jacobian},
        method="SLSQP",
        callback=lambda v: note(v[:-1]),
        options={"maxiter": 10_000},
    )


def lbfgs(task, note):
    """Against a box, the weights are split into their positive and negative parts."""
    keys, size, bounds = task.keys, task.X.shape[1], None
    is_split = keys.get("attack") == "linf"
    if is_split:
        bounds = [(0, None)] * (size - 1) + [(None, None)] + [(0, None)] * (size - 1)

    def joined(v):
        return v[:size] - np.append(v[size:], 0) if is_split else v

    def function(v):
        if keys["kind"] == "per-sample-logistic":
            return per_sample(task, v)
        w = np.where(np.arange(len(v)) == size - 1, 0, v)
        norm = w.sum() if is_split else np.linalg.norm(w)
        value, gradient, pull = attacked(task, joined(v), keys["radius"] * norm)
        if not is_split:
            return value, gradient + pull * keys["radius"] * w / (norm or 1)
        pulls = pull * keys["radius"] * (np.arange(len(v)) != size - 1)
        return value, np.append(gradient, -gradient[:-1]) + pulls

    optimize.minimize(
        function,
        np.zeros(len(bounds) if bounds else size),
        jac=True,
        bounds=bounds,
        method="L-BFGS-B",
        callback=lambda v: note(joined(v)),
        options={"maxcor": 30},
    )


def _best_scale(task, w):
    high, low = ((task.X @ w)[task.y == sign] for sign in (1, -1))
    gap = high.mean() - low.mean()
    return w * gap / (high.var() + low.var() + gap**2)


def ridge(task, note, **options):
    """The AUC objective's weights are those of least squares with balanced classes, scaled."""
    from sklearn.linear_model import Ridge

    weights = 1 / np.where(task.y > 0, np.sum(task.y > 0), np.sum(task.y < 0))
    note(_best_scale(task, Ridge(1e-9, **options).fit(task.X, task.y, weights).coef_))


def direct(task, note):
    """The normal equations of the AUC objective, or LSTD."""
    X, y = task.X, task.y
    if task.keys["kind"] == "policy-evaluation":
        return note(np.linalg.solve(X.T @ (X - task.keys["discount"] * task.following), X.T @ y))
    X = X.toarray() if sparse.issparse(X) else X
    classes = [X[y == sign] for sign in (1, -1)]
    high, low = means = [rows.mean(axis=0) for rows in classes]
    matrix = np.outer(high - low, high - low) + 1e-9 * np.eye(len(high))
    for rows, mean in zip(classes, means, strict=True):
        matrix += rows.T @ rows / len(rows) - np.outer(mean, mean)
    note(linalg.cho_solve(linalg.cho_factor(matrix), high - low))


def clarabel(task, note):
    import cvxpy

    keys, x = task.keys, cvxpy.Variable(task.X.shape[1])
    margins = cvxpy.multiply(task.y, task.X @ x)
    if keys["kind"] == "robust-logistic":
        losses = cvxpy.logistic(-margins)
        groups = [np.flatnonzero(task.groups == group) for group in np.unique(task.groups)]
        worst = cvxpy.max(cvxpy.hstack([cvxpy.sum(losses[rows]) / len(rows) for rows in groups]))
        loss = worst + keys["l2"] * cvxpy.sum_squares(x[:-1]) / 2
    else:
        harm = keys["radius"] * cvxpy.norm(x[:-1], 1 if keys["attack"] == "linf" else 2)
        loss = cvxpy.sum(cvxpy.logistic(harm - margins)) / len(task.y)
    with suppress(cvxpy.SolverError):
        limits = {"tol_gap_rel": 1e-5, "tol_gap_abs": 1e-5, "time_limit": CVXPY_SECONDS}
        cvxpy.Problem(cvxpy.Minimize(loss)).solve(solver="CLARABEL", **limits)
    note(np.zeros(x.size) if x.value is None else x.value)


PEERS = {
    "scipy SLSQP": slsqp,
    "scipy L-BFGS-B": lbfgs,
    "scikit-learn Ridge": lambda task, note: ridge(task, note, tol=1e-3),
    "numpy, direct": direct,
    "cvxpy Clarabel": clarabel,
}

if __name__ == "__main__":
    countdown = iter(range(int(sys.argv[3]) - 1, -1, -1))
    PEERS[sys.argv[2]](Task.read(json.loads(sys.argv[1])), lambda _: next(countdown) or sys.exit())
