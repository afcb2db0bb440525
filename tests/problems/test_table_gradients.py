"""Each kernel, on dense and on sparse rows, against its objective's formula."""

import numpy as np
import pytest
from problems.optima import group_losses, pooled
from problems.tables import build, customers, saved, walk
from scipy.special import logsumexp

import dolmpi as dm
from dolmpi.engine.machine import FRESH


def auc(x, y, features, target, _):
    scores, p, is_positive = features @ x[:-2], np.mean(target > 0), target > 0
    spread = np.where(is_positive, (1 - p) * (scores - x[-2]) ** 2, p * (scores - x[-1]) ** 2)
    coupling = 2 * (1 + y[0]) * scores * np.where(is_positive, p - 1, p)
    return (spread + coupling).mean() + p * (1 - p) * (0.1 * x[:-2] @ x[:-2] / 2 - y[0] ** 2)


def robust(x, y, *rows):
    return y @ group_losses(x, *rows) + 0.1 * x[:-1] @ x[:-1] / 2


def softmax(x, _, features, target, __):
    lines = x.reshape(4, -1)
    scores = features @ lines.T
    losses = logsumexp(scores, axis=1) - scores[np.arange(len(target)), target.astype(int)]
    return losses.mean() + 0.1 * np.square(lines[:, :-1]).sum() / 2


def robust_squares(x, y, features, target, groups):
    losses = np.bincount(groups, (features @ x - target) ** 2 / 2) / np.bincount(groups)
    return y @ losses + 0.1 * x[:-1] @ x[:-1] / 2


def per_sample(x, y, features, target, _):
    dual = y @ np.logaddexp(0, -target * (features @ x)) - 2 * np.square(y - 1 / len(y)).sum() / 2
    return dual + 0.1 * (10 * x**2 / (1 + 10 * x**2)).sum()


def attacked_classes(x, y, features, target, _):
    moved = features - np.outer(target, np.append(y, 0))
    return np.logaddexp(0, -target * (moved @ x)).mean() + 0.1 * x[:-1] @ x[:-1] / 2


def attacked_numbers(x, y, features, target, _):
    return np.square(np.maximum(abs(features @ x - target) + x[:-1] @ y, 0)).mean() / 2


def shared(x, y, features, target, _):
    return np.log(1 + (target - (features + y) @ x) ** 2 / 2).mean() - y @ y / 2


CLASSES, NUMBERS = {"label": "bought", "drop": "spent"}, {"label": "spent", "drop": "bought"}
CASES = {
    "auc": (dm.AUC, CLASSES | {"l2": 0.1}, auc),
    "agents": (dm.RobustLogistic, CLASSES | {"l2": 0.1}, robust),
    "groups": (dm.RobustLogistic, CLASSES | {"l2": 0.1, "group": "region"}, robust),
    "softmax": (dm.Logistic, {"label": "region", "l2": 0.1}, softmax),
    "squares": (dm.RobustRidge, NUMBERS | {"l2": 0.1, "cvar": 0.5}, robust_squares),
    "per-sample": (dm.PerSampleLogistic, CLASSES | {"lam": 0.1, "penalty": 2}, per_sample),
    "attacked classes": (dm.Adversarial, CLASSES | {"l2": 0.1, "radius": 0.02}, attacked_classes),
    "attacked numbers": (dm.Adversarial, NUMBERS | {"attack": "linf"}, attacked_numbers),
    "shared": (dm.Adversarial, NUMBERS | {"attack": "shared"}, shared),
}


def check(block, objective):
    """`split` maps the variables that are trained on to those of the formula."""
    rng = np.random.default_rng(1)
    z = block.start[0] + 0.2 * rng.normal(size=block.start.shape[1])
    gradient = block.weights @ block.answer(block.query(np.broadcast_to(z, block.start.shape)))
    for step in 1e-6 * rng.normal(size=(4, len(z))):
        change = objective(*block.split(z + step)) - objective(*block.split(z - step))
        assert change / 2 == pytest.approx(gradient @ step, rel=1e-5)

    points = np.broadcast_to(z, block.start.shape)
    samples = np.array([block.answer(block.query(points, FRESH, key)) for key in range(200)])
    errors = samples.mean(axis=0) - block.answer(block.query(points))
    assert samples.std(axis=0).any()
    assert (abs(errors) <= 5 * samples.std(axis=0) / np.sqrt(200) + 1e-12).all()


@pytest.mark.parametrize("towns", [2, 26], ids=["dense", "sparse"])
@pytest.mark.parametrize("case", CASES)
def test_gradients_are_right_and_samples_unbiased(case, towns, tmp_path):
    cls, keys, objective = CASES[case]
    problem = cls(data=saved(customers(120, towns=towns), tmp_path), split="dirichlet", **keys)
    block = build(problem)
    assert bool(len(block.dataset.train.features.columns)) == (towns == 26)
    rows = pooled(problem, 3, block.intercept)
    check(block, lambda x, y: objective(x, y, *rows))


@pytest.mark.parametrize("scale", [True, False], ids=["dense", "sparse"])
def test_policy_gradients_are_right_and_samples_unbiased(scale, tmp_path):
    log = walk(120)
    problem = dm.PolicyEvaluation(data=saved(log, tmp_path), discount=0.9, ratio="rho", scale=scale)
    block = build(problem)
    assert bool(len(block.data.states.columns)) != scale

    def objective(x, y):
        following = (x[log.next_state.fillna(0).astype(int)] + x[-1]) * ~log.done
        errors = log.rho * (log.reward + 0.9 * following - x[log.state] - x[-1])
        expected = y[log.state] + y[-1]
        return (errors * expected - expected**2 / 2).mean()

    check(block, objective)
