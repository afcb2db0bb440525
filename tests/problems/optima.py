"""Centralized solutions on the pooled rows, which share no code with the problems."""

import numpy as np
import pytest
from scipy import optimize, sparse, special
from sklearn.metrics import roc_auc_score

from dolmpi.comm.world import World
from dolmpi.data.dataset import load
from dolmpi.data.encoding import as_matrix

cvxpy = pytest.importorskip("cvxpy")


def pooled(problem, agents, intercept=False):
    """The encoded features, the target and the groups (else the agents), in the agents' order."""
    group = getattr(problem, "group", None)
    target = getattr(problem, "target", "auto")
    dataset = load(problem, World(), agents, 0, target=target, group=group)
    features = sparse.csr_array(as_matrix(dataset.train.features)).toarray()
    features = np.column_stack([features, np.ones((len(features), int(intercept)))])
    groups = dataset.train.groups if group else np.repeat(np.arange(agents), dataset.counts)
    return features, dataset.train.target, groups


def auc_weights(features, target, l2=0):
    """They minimise the mean of (1 - w.(u - v))^2 over positive rows u and negative rows v."""
    classes = features[target > 0], features[target < 0]
    gap = classes[0].mean(axis=0) - classes[1].mean(axis=0)
    scatter = sum(np.cov(rows.T, bias=True) for rows in classes) + l2 / 2 * np.eye(len(gap))
    return np.linalg.lstsq(scatter + np.outer(gap, gap), gap, rcond=1e-11)[0]


def best_auc(features, target):
    return roc_auc_score(target, features @ auc_weights(features, target))


def group_losses(x, features, target, groups):
    losses = np.logaddexp(0, -target * (features @ x))
    return np.bincount(groups, losses) / np.bincount(groups)


def robust_value(x, features, target, groups, l2):
    return group_losses(x, features, target, groups).max() + l2 * x[:-1] @ x[:-1] / 2


def robust_weights(features, target, groups, l2):
    """By the epigraph: the least level that no group's loss exceeds."""
    means = (groups == np.arange(groups.max() + 1)[:, None]) / np.bincount(groups)[:, None]

    def jacobian(v):
        slopes = target * special.expit(-target * (features @ v[:-1]))
        return np.column_stack([means * slopes @ features, np.ones(len(means))])

    slack = {
        "type": "ineq",
        "fun": lambda v: v[-1] - group_losses(v[:-1], features, target, groups),
        "jac": jacobian,
    }
    return optimize.minimize(
        lambda v: (v[-1] + l2 * v[:-2] @ v[:-2] / 2, np.append(l2 * v[:-2], [0, 1])),
        np.append(np.zeros(features.shape[1]), 1),
        jac=True,
        constraints=slack,
        method="SLSQP",
        options={"ftol": 1e-13, "maxiter": 1000},
    ).x[:-1]


def attacked_loss(x, features, target, radius, dual_norm=2):
    harm, scores = radius * np.linalg.norm(x[:-1], dual_norm), features @ x
    if set(np.unique(target)) == {-1, 1}:
        return np.logaddexp(0, harm - target * scores).mean()
    return np.square(abs(scores - target) + harm).mean() / 2


def attacked_loss_and_gradient(x, features, target, radius):
    """For two classes, under an l2 attack."""
    norm = np.linalg.norm(x[:-1])
    misses = special.expit(radius * norm - target * (features @ x)) / len(target)
    gradient = np.append(misses.sum() * radius * x[:-1] / norm, 0) - (target * misses) @ features
    return attacked_loss(x, features, target, radius), gradient


def per_sample_primal(x, features, target, lam, penalty):
    losses, rows = np.logaddexp(0, -target * (features @ x)), len(target)

    def reply(level):
        return np.maximum(1 / rows + (losses - level) / penalty, 0)

    bounds = losses.min() - penalty, losses.max() + penalty
    y = reply(optimize.brentq(lambda level: reply(level).sum() - 1, *bounds, xtol=1e-15))
    regulariser = (10 * x**2 / (1 + 10 * x**2)).sum()
    return y @ losses - penalty * np.square(y - 1 / rows).sum() / 2 + lam * regulariser


def least(function, size, *arguments):
    """The minimum of function(x, *arguments)."""
    return optimize.minimize(function, np.full(size, 1e-3), arguments, options={"gtol": 1e-9}).fun


def lstd_values(states, following, rewards, discounts, ratios=1.0):
    """Each row's value at the fixed point of the projected Bellman operator, and the MSPBE."""
    drops = np.reshape(ratios, (-1, 1)) * (states - np.reshape(discounts, (-1, 1)) * following)
    x = np.linalg.lstsq(states.T @ drops, states.T @ (ratios * rewards), rcond=1e-11)[0]

    def mspbe(x):
        errors = ratios * rewards - drops @ x
        return np.square(states @ np.linalg.lstsq(states, errors, rcond=1e-9)[0]).mean()

    return states @ x, mspbe


def _solved(objective, x):
    cvxpy.Problem(cvxpy.Minimize(objective)).solve(solver="CLARABEL", accept_unknown=True)
    return x.value


def _supervised(problem, features, target, groups):
    """Several classes have a row of x each. CVaR is in Rockafellar and Uryasev's form."""
    classes = int(target.max()) + 1 if problem.target == "classes" and target.min() == 0 else 1
    x, sizes = cvxpy.Variable((classes, features.shape[1])), np.bincount(groups)
    if classes > 1:
        scores = features @ x.T
        own = cvxpy.sum(cvxpy.multiply(np.eye(classes)[target.astype(int)], scores), axis=1)
        losses = cvxpy.log_sum_exp(scores, axis=1) - own
    elif problem.target == "classes":
        losses = cvxpy.logistic(-cvxpy.multiply(target, features @ x[0]))
    else:
        losses = cvxpy.square(features @ x[0] - target) / 2
    means = (groups == np.arange(len(sizes))[:, None]) / sizes[:, None] @ losses
    share = getattr(problem, "cvar", 1) or 1 / len(target)
    caps, level = np.minimum(sizes / len(target) / share, 1), cvxpy.Variable()
    penalty = problem.l2 * cvxpy.sum_squares(x[:, : features.shape[1] - problem.intercept]) / 2

    def value(point):
        x.value = point.reshape(x.shape)
        found = means.value
        return min(at + caps @ np.maximum(found - at, 0) for at in found) + penalty.value

    loss = caps @ means if share == 1 else level + caps @ cvxpy.pos(means - level)
    return value, _solved(loss + penalty, x).flatten()


def reference(problem, agents):
    """A convex problem's objective, as a function of `result.x`, and a point where it is least."""
    intercept = getattr(problem, "intercept", False) is not False
    features, target, groups = pooled(problem, agents, intercept)
    rows, size = features.shape
    weights = slice(size - intercept)
    if problem.kind == "auc":
        positives, negatives = features[target > 0], features[target < 0]
        l2 = problem.l2 or 0

        def pairwise(x):
            high, low = positives @ x[:size], negatives @ x[:size]
            spread = high.var() + low.var() + l2 * x[:size] @ x[:size] / 2
            return spread + (1 - high.mean() + low.mean()) ** 2

        return pairwise, np.append(auc_weights(features, target, l2), [0, 0])

    if problem.kind.endswith(("logistic", "ridge")) and problem.kind != "per-sample-logistic":
        return _supervised(problem, features, target, groups)

    x = cvxpy.Variable(size)
    margins = cvxpy.multiply(target, features @ x)
    if problem.kind == "per-sample-logistic":
        level, penalty = cvxpy.Variable(), problem.penalty
        excess = cvxpy.pos(cvxpy.logistic(-margins) - level + penalty / rows)
        best = _solved(level + cvxpy.sum_squares(excess) / (2 * penalty), x)
        return lambda x: per_sample_primal(x, features, target, 0, penalty), best
    harm = problem.radius * cvxpy.norm(x[weights], 1 if problem.attack == "linf" else 2)
    if set(np.unique(target)) == {-1, 1}:
        loss = cvxpy.sum(cvxpy.logistic(harm - margins)) / rows
    else:
        loss = cvxpy.sum(cvxpy.square(cvxpy.abs(features @ x - target) + harm)) / (2 * rows)
    objective = loss + problem.l2 * cvxpy.sum_squares(x[weights]) / 2

    def value(point):
        x.value = point
        return objective.value

    return value, _solved(objective, x).copy()
