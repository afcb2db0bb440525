"""`duality_gap` is a true bound at any point, and a tight one near the optimum."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import optima
from problems.tables import build, customers, saved, solve, walk
from scipy import special

import dolmpi as dm
from dolmpi.problems import logistic

CLASSES, NUMBERS = {"label": "bought", "drop": "spent"}, {"label": "spent", "drop": "bought"}
RIDGE = {"l2": st.sampled_from([0, 1e-3, 0.1]), "intercept": st.booleans()}
ATTACK = {"attack": st.sampled_from(["l2", "linf"]), "radius": st.sampled_from([0, 0.05, 0.3, 5])}
KINDS = {
    "auc": (dm.AUC, CLASSES, {"l2": RIDGE["l2"]}),
    "classes": (dm.Logistic, {"label": "region", "drop": "town"}, RIDGE),
    "robust numbers": (dm.RobustRidge, NUMBERS, RIDGE | {"cvar": st.sampled_from([None, 0.6, 1])}),
    "robust": (dm.RobustLogistic, CLASSES, RIDGE | {"group": st.sampled_from([None, "region"])}),
    "attacked classes": (dm.Adversarial, CLASSES, RIDGE | ATTACK),
    "attacked numbers": (dm.Adversarial, NUMBERS, RIDGE | ATTACK),
    "per-sample": (
        dm.PerSampleLogistic,
        CLASSES | {"lam": 0},
        {"penalty": st.sampled_from([1, 100]), "intercept": st.booleans()},
    ),
}


def as_trained(block, x):
    """The block's variables at which `result.x` is x."""
    z, units = block.start[0].copy(), np.eye(block.start.shape[1])[: block.size_x]
    basis = np.column_stack([block.split(unit)[0] for unit in units])
    z[: block.size_x] = np.linalg.lstsq(basis, x)[0]
    return z


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=8, deadline=None, derandomize=True)
@given(data=st.data(), seed=st.integers(0, 99), towns=st.sampled_from([2, 26]))
def test_no_point_gives_a_bound_above_the_optimum(kind, tmp_path_factory, data, seed, towns):
    cls, keys, choices = KINDS[kind]
    path = saved(customers(150, seed, towns), tmp_path_factory.mktemp("table"))
    problem = cls(data=path, split="dirichlet", **keys, **data.draw(st.fixed_dictionaries(choices)))
    block, (objective, best) = build(problem), optima.reference(problem, 3)
    least, rng = objective(best), np.random.default_rng(seed)
    for distance in (0, 1e-3, 0.1, 3):
        z = as_trained(block, best + distance * rng.normal(size=len(best)))
        z[block.size_x :] = rng.random(len(z) - block.size_x)
        found = block.final_metrics(z)
        assert found["objective"] == pytest.approx(objective(block.split(z)[0]), rel=1e-7)
        assert found["objective"] - found["duality_gap"] <= least + 1e-9
        if not distance and "robust" not in kind:  # whose bound needs the right y too
            assert found["duality_gap"] <= 2e-3 * least


def test_a_given_step_size_ends_with_a_bound_that_is_of_use(tmp_path):
    problem = dm.Adversarial(data=saved(customers(), tmp_path), **CLASSES)
    result = solve(problem, algorithm=dm.DOL(mu_x=0.1), steps=300)
    objective, best = optima.reference(problem, 4)
    excess = objective(result.x) - objective(best)
    assert 0 < excess <= result.metrics["duality_gap"] < 5 * excess + 1e-3


def test_a_bellman_equation_with_no_solution_has_a_bound_above_zero(tmp_path):
    """Undiscounted and endless, the rewards have no sum: the least error is their mean's square."""
    log = pd.DataFrame({"state": [0, 1] * 6, "next_state": [1, 0] * 6, "reward": [1, 3] * 6})
    block = build(dm.PolicyEvaluation(data=saved(log, tmp_path), discount=1, scale=False))
    x, y = [0, 1, 0], np.array([0, 0, 2.0])
    assert block.final_metrics(np.append(x, y)) == pytest.approx({"objective": 2, "duality_gap": 0})
    assert block.final_metrics(np.append(x, y + 0.1 * np.arange(3)))[
        "duality_gap"
    ] == pytest.approx(2)


def test_the_bound_on_a_value_function_is_its_error(tmp_path):
    block = build(dm.PolicyEvaluation(data=saved(walk(), tmp_path)))
    z = np.random.default_rng(0).normal(size=block.start.shape[1])
    half = block.metrics(z)["mspbe"] / 2
    assert block.final_metrics(z) == {"objective": half, "duality_gap": half}


@settings(deadline=None, derandomize=True)
@given(st.lists(st.floats(-1e4, 1e4) | st.floats(-40, 40), min_size=1, max_size=70))
def test_the_logistic_series_are_right_to_rounding(margins):
    margins = np.array(margins)
    close = {"rel": 2e-15, "abs": 1e-100}
    assert logistic.losses(margins) == pytest.approx(np.logaddexp(0, -margins), **close)
    assert logistic.misses(margins) == pytest.approx(special.expit(-margins), **close)
