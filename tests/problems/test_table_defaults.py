"""Left to itself, a convex problem on a table converges within 0.1% of an independent optimum."""

import gzip
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from problems import optima
from problems.tables import IRREGULAR, check_restarts, customers, saved, walk
from scipy.optimize import minimize

import dolmpi as dm
from dolmpi.problems import worst_group

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

FASHION = Path("/usr/share/datasets/fashion-mnist")
CLASSES, NUMBERS = {"label": "bought", "drop": "spent"}, {"label": "spent", "drop": "bought"}
REGIONS = {"label": "region", "drop": ["spent", "town"]}
PROBLEMS = {
    "auc": (dm.AUC, CLASSES),
    "agents": (dm.RobustLogistic, CLASSES),
    "rare groups": (dm.RobustLogistic, CLASSES | {"group": "town"}),
    "no ridge": (dm.RobustLogistic, CLASSES | {"group": "region", "l2": 0}),
    "auc, ridge": (dm.AUC, CLASSES | {"l2": 0.3}),
    "plain": (dm.Logistic, CLASSES),
    "plain numbers": (dm.Ridge, NUMBERS),
    "worst regression": (dm.RobustRidge, NUMBERS | {"group": "region"}),
    "cvar": (dm.RobustLogistic, CLASSES | {"group": "town", "cvar": 0.3}),
    "four classes": (dm.Logistic, REGIONS),
    "four classes, cvar": (dm.RobustLogistic, REGIONS | {"group": "bought", "cvar": 0.8}),
    "l2, classes": (dm.Adversarial, CLASSES),
    "linf, classes": (dm.Adversarial, CLASSES | {"attack": "linf", "radius": 0.02}),
    "l2, numbers": (dm.Adversarial, NUMBERS | {"l2": 0.01}),
    "linf, numbers": (dm.Adversarial, NUMBERS | {"attack": "linf"}),
    "no attack": (dm.Adversarial, CLASSES | {"radius": 0}),
    "overwhelming attack": (dm.Adversarial, CLASSES | {"radius": 30}),
    "per-sample": (dm.PerSampleLogistic, CLASSES | {"lam": 0, "penalty": 50}),
}
VARIANTS = {
    "by group": {"split": "region"},
    "dirichlet, unscaled": {"split": "dirichlet", "concentration": 0.1, "scale": False},
    "a first batch": {"batch": 4},
}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return saved(customers(300, towns=26), tmp_path_factory.mktemp("customers"))


def solved(problem, network=IRREGULAR, **keys):
    result = dm.solve(problem, network=network, verbose=False, **keys)
    assert result.status == "converged"
    return result


def check(result, objective, least):
    found, gap = result.metrics["objective"], result.metrics["duality_gap"]
    assert found == pytest.approx(objective(result.x), rel=1e-8)
    assert found - gap - 1e-9 <= least
    assert gap <= 1e-3 * (found - gap)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", PROBLEMS)
def test_the_default_ends_on_a_true_bound(name, variant, table):
    cls, keys = PROBLEMS[name]
    problem = cls(data=table, **keys, **VARIANTS[variant])
    result, (objective, best) = solved(problem), optima.reference(problem, 4)
    check(result, objective, objective(best))
    assert result.steps < 1500


def test_a_run_that_is_cut_short_says_how_far_it_may_be(table):
    problem = dm.RobustLogistic(data=table, group="region", **CLASSES)
    result = dm.solve(problem, network=IRREGULAR, budget=6, verbose=False)
    objective, best = optima.reference(problem, 4)
    assert result.status == "unconverged"
    assert result.metrics["duality_gap"] >= objective(result.x) - objective(best) > 1e-3


def test_separable_classes_end_at_a_loss_near_zero(tmp_path):
    age = np.random.default_rng(0).normal(size=200)
    path = saved(pd.DataFrame({"age": age + np.sign(age), "label": age > 0}), tmp_path)
    assert solved(dm.Adversarial(data=path)).metrics["attacked_loss"] < 2e-6


def test_too_many_groups_to_couple_are_played_as_a_game(table, monkeypatch):
    monkeypatch.setattr(worst_group, "_MOST_COUPLING", 0)
    problem = dm.RobustLogistic(data=table, group="town", **CLASSES)
    objective, best = optima.reference(problem, 4)
    check(solved(problem), objective, objective(best))


def test_a_regression_that_fits_most_rows_exactly(tmp_path):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(40, 50))
    np.savez(tmp_path / "wide.npz", X=features, y=features[:, :3].sum(axis=1))
    problem = dm.Adversarial(data=tmp_path / "wide.npz", attack="linf")
    objective, best = optima.reference(problem, 4)
    check(solved(problem), objective, objective(best))


def test_an_attack_on_unscaled_features_of_very_different_sizes(tmp_path):
    rng = np.random.default_rng(1)
    features = rng.normal(size=(60, 30))
    unscaled = 100 + features * 10 ** rng.uniform(-3, 3, 30)
    np.savez(tmp_path / "table.npz", X=unscaled, y=features.sum(axis=1) > 0)
    problem = dm.Adversarial(data=tmp_path / "table.npz", l2=1e-3, scale=False)
    objective, best = optima.reference(problem, 4)
    check(solved(problem), objective, objective(best))


def test_redundant_features_stay_small_however_long_the_run(table):
    problem = dm.AUC(data=table, **CLASSES)
    result = dm.solve(problem, network=IRREGULAR, steps=300, verbose=False)
    assert abs(result.x).max() < 2 * abs(optima.reference(problem, 4)[1]).max()


def test_too_many_features_to_whiten_are_only_scaled(tmp_path):
    rng = np.random.default_rng(0)
    shops = rng.integers(600, size=(3000, 2))
    frame = pd.DataFrame(shops, columns=["shop", "brand"])
    frame["label"] = rng.normal(size=600)[shops].sum(axis=1) > rng.logistic(size=3000)
    problem = dm.AUC(data=saved(frame, tmp_path), categorical=["shop", "brand"])
    objective, best = optima.reference(problem, 4)
    check(solved(problem), objective, objective(best))


def test_the_benchmark_with_its_nonconvex_term_converges_and_gives_every_row_a_weight(table):
    result = solved(dm.PerSampleLogistic(data=table, penalty=50, **CLASSES))
    features, target, _ = optima.pooled(dm.AUC(data=table, **CLASSES), 4)
    losses, y = np.logaddexp(0, -target * (features @ result.x)), result.y
    assert "duality_gap" not in result.metrics
    assert y.sum() == pytest.approx(1)
    assert np.ptp((losses - 50 * y)[y > 0]) < 1e-9


@pytest.mark.parametrize(("discount", "batch"), [(0.9999, "auto"), (0.9, 8)])
def test_values_are_those_of_lstd_on_a_long_walk(discount, batch, tmp_path):
    log = walk(2000, states=40)
    result = solved(dm.PolicyEvaluation(data=saved(log, tmp_path), discount=discount, batch=batch))
    states, following = (np.eye(40)[s.fillna(0).astype(int)] for s in (log.state, log.next_state))
    values, _ = optima.lstd_values(states, following, log.reward, discount * ~log.done.values)
    assert states @ result.x[:-1] + result.x[-1] == pytest.approx(values, rel=1e-4)


def test_a_log_with_no_fixed_point_converges_to_the_least_error(tmp_path):
    log = pd.DataFrame({"state": [0, 1] * 20, "next_state": [1, 0] * 20, "reward": [1, 3] * 20})
    result = solved(dm.PolicyEvaluation(data=saved(log, tmp_path), discount=1))
    assert result.metrics["mspbe"] == pytest.approx(4, rel=1e-3)


@pytest.mark.parametrize("name", ["rare groups", "four classes", "linf, numbers", "per-sample"])
def test_a_run_goes_on_from_any_state_as_if_it_had_never_stopped(name, table):
    cls, keys = PROBLEMS[name]
    problem = cls(data=table, batch=4, **keys)
    check_restarts(problem)


def test_a_step_size_keeps_batches_of_32(table, tmp_path):
    problem, algorithm = dm.RobustLogistic(data=table, **CLASSES), dm.DOL(mu_x=0.1)
    keys = {"steps": 20, "verbose": False}
    left_open = dm.solve(problem, algorithm, IRREGULAR, out=tmp_path / "run", **keys)
    assert (
        left_open.x == dm.solve(replace(problem, batch=32), algorithm, IRREGULAR, **keys).x
    ).all()
    assert "batch = 32" in (tmp_path / "run" / "spec.toml").read_text()


@pytest.mark.system
@pytest.mark.skipif(not FASHION.exists(), reason="Debian's dataset-fashion-mnist is not installed")
@pytest.mark.parametrize("kind", ["auc", "robust", "attack"])
def test_784_correlated_pixels_on_a_skewed_split(kind, tmp_path):
    images, classes = (
        np.frombuffer(gzip.decompress((FASHION / f"t10k-{name}-ubyte.gz").read_bytes()), "u1")[at:]
        for name, at in (("images-idx3", 16), ("labels-idx1", 8))
    )
    np.savez(tmp_path / "shirts.npz", X=images.reshape(-1, 784)[:4000], y=classes[:4000] == 6)
    cls = {"auc": dm.AUC, "robust": dm.RobustLogistic, "attack": dm.Adversarial}[kind]
    problem = cls(data=tmp_path / "shirts.npz", split="dirichlet")
    result, rows = solved(problem), optima.pooled(problem, 4, intercept=True)
    if kind == "auc":
        objective, best = optima.reference(problem, 4)
    elif kind == "robust":
        objective = partial(
            optima.robust_value, features=rows[0], target=rows[1], groups=rows[2], l2=problem.l2
        )
        best = optima.robust_weights(*rows, problem.l2)
    else:
        objective = partial(optima.attacked_loss, features=rows[0], target=rows[1], radius=0.1)
        best = minimize(
            optima.attacked_loss_and_gradient,
            np.full(785, 1e-3),
            (*rows[:2], 0.1),
            "L-BFGS-B",
            True,
        ).x
    check(result, objective, objective(best))
