"""A fair classifier's decisions meet the gap, and it is the best model under its rows' weights."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import optima
from problems.tables import IRREGULAR, check_restarts, customers
from sklearn.linear_model import LogisticRegression

import dolmpi as dm
from dolmpi.problems import fair_logistic

CLASSES = {"demographic_parity": [(-1, 1)], "equal_opportunity": [1], "equalized_odds": [1, -1]}


def applicants(rows=1500, seed=0, groups=2):
    """The groups differ in their features and in their share of positive rows."""
    rng = np.random.default_rng(seed)
    group = rng.integers(groups, size=rows)
    features = rng.normal(size=(rows, 4)) + rng.normal(size=(groups, 4))[group] / 2
    label = features @ [1, -1, 0.5, 0] + group / groups + rng.logistic(size=rows) > 0.5
    return pd.DataFrame(features).add_prefix("x").assign(group=group, label=label)


def solved(problem, network=IRREGULAR, **keys):
    return dm.solve(problem, network=network, verbose=False, **keys)


def families(problem, x, agents=4):
    """For each kind of rate that is bounded, every group's rate and its count of rows."""
    features, target, groups = optima.pooled(problem, agents, intercept=True)
    rows = pd.DataFrame({"chosen": features @ x > 0, "group": groups})
    for classes in CLASSES[problem.criterion]:
        yield rows[np.isin(target, classes)].groupby("group").chosen.agg(["mean", "size"])


@pytest.mark.parametrize("criterion", CLASSES)
def test_the_gap_is_met_by_the_best_model_for_its_weights(criterion):
    keys = {"group": "group", "drop": "group", "split": "dirichlet", "gap": 0.02}
    problem = dm.FairLogistic(data=applicants(), criterion=criterion, **keys)
    result = solved(problem)
    gap = max(np.ptp(own["mean"]) for own in families(problem, result.x))
    assert result.status == "converged"
    assert 0.01 < gap <= 0.02
    assert result.metrics["fairness_gap"] == pytest.approx(gap)

    features, target, groups = optima.pooled(problem, 4)
    signed = result.y[groups, (target > 0).astype(int)]
    both = np.maximum(abs(signed), 0.3)
    weights = np.append(both + signed, both - signed) / (2 * len(target))
    features, target = np.vstack([features, features]), np.append(target, -target)
    best = LogisticRegression(C=1 / problem.l2, tol=1e-10).fit(features, target, weights)

    def objective(x):
        losses = np.logaddexp(0, -target * (features @ x[:-1] + x[-1]))
        return weights @ losses + problem.l2 * x[:-1] @ x[:-1] / 2

    found, least = result.metrics["objective"], objective(np.append(best.coef_, best.intercept_))
    assert found == pytest.approx(objective(result.x))
    assert found - result.metrics["duality_gap"] - 1e-9 <= least <= found + 1e-9 <= 1.001 * least


def test_a_gap_that_already_holds_costs_nothing():
    rows = {"data": applicants(), "group": "group"}
    fair, plain = solved(dm.FairLogistic(gap=0.9, **rows)), solved(dm.Logistic(**rows))
    assert (fair.y == 1).all()
    assert fair.x == pytest.approx(plain.x, abs=0.02)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(
    rows=st.sampled_from([12, 60, 400]),
    groups=st.integers(1, 4),
    criterion=st.sampled_from(list(CLASSES)),
    seed=st.integers(0, 99),
    budget=st.sampled_from([3, 10_000]),
)
def test_the_gap_holds_to_half_a_row_however_the_run_ends(rows, groups, criterion, seed, budget):
    data = applicants(rows, seed, groups)
    problem = dm.FairLogistic(data=data, group="group", criterion=criterion, gap=0.03)
    result = solved(problem, dm.Network("ring", agents=1), budget=budget)
    assert result.status == "converged" or budget == 3
    for own in families(problem, result.x, agents=1):
        slack = np.maximum(0.03, 1 / own["size"]) / 2
        assert (own["mean"] - slack).max() <= (own["mean"] + slack).min() + 1e-9


def test_where_the_search_gives_up_the_intercept_meets_the_gap(monkeypatch, caplog):
    monkeypatch.setattr(fair_logistic, "_MOST_STAGES", 1)
    problem = dm.FairLogistic(data=applicants(), group="group")
    assert np.ptp(next(families(problem, solved(problem).x))["mean"]) <= 0.01
    assert "the intercept was moved" in caplog.text


def test_a_run_goes_on_from_any_state_as_if_it_had_never_stopped():
    problem = dm.FairLogistic(data=applicants(400), group="group", criterion="equalized_odds")
    check_restarts(problem)


@pytest.mark.parametrize(
    ("keys", "algorithm", "words"),
    [
        ({}, dm.DOL(0.1), "needs the default solver"),
        ({"group": "income"}, None, "too many to compare"),
        ({"label": "region"}, None, "more than two classes"),
        ({"intercept": False}, None, "needs its intercept"),
    ],
)
def test_refusals(keys, algorithm, words):
    with pytest.raises(dm.InputError, match=words):
        dm.solve(dm.FairLogistic(data=customers(), **{"label": "bought"} | keys), algorithm)


def test_demographic_parity_on_a9a_is_as_accurate_as_fairlearn(public_data, tmp_path):
    lines = (public_data / "tables/a9a.train").read_text().splitlines(keepends=True)
    for agent, sex in enumerate((" 72:", " 73:")):
        (tmp_path / f"{agent}.svm").write_text("".join(line for line in lines if sex in line))
    problem = dm.FairLogistic(data=tmp_path / "{agent}.svm", gap=0.015, l2=1 / len(lines))
    metrics = solved(problem, dm.Network("ring", agents=2)).metrics
    assert metrics["fairness_gap"] <= 0.015
    assert round(metrics["accuracy"], 3) >= 0.833
