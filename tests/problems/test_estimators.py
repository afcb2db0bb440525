"""The estimators, against scikit-learn's own checks and models."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sklearn
from problems.tables import customers, solve
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.utils import estimator_checks

import dolmpi as dm


@pytest.fixture
def people():
    frame = customers(300)
    frame.loc[::7, "age"] = frame.loc[::13, "town"] = None
    return frame.drop(columns=["bought", "spent", "region"]), frame.bought, frame.region


@pytest.mark.filterwarnings("ignore:Skipping check", "ignore:FairClassifier got no groups")
@pytest.mark.parametrize(
    "name",
    [
        pytest.param("RobustClassifier", marks=pytest.mark.system),
        "RobustRegressor",
        pytest.param("AUCClassifier", marks=pytest.mark.system),
        pytest.param("FairClassifier", marks=pytest.mark.system),
    ],
)
def test_scikit_learn_s_checks_pass(name):
    estimator_checks.check_estimator(getattr(dm, name)())
    estimator_checks.check_dataframe_column_names_consistency(name, getattr(dm, name)())


@pytest.mark.parametrize("classes", [2, 3])
def test_without_groups_it_is_scikit_learn_s_logistic_regression(classes):
    X, y = (own[50 * (3 - classes) :] for own in load_iris(return_X_y=True))
    fitted = dm.RobustClassifier(l2=0.01, tol=1e-7).fit(X, y)
    peer = LogisticRegression(C=100 / len(X), tol=1e-10, max_iter=1000)
    expected = make_pipeline(StandardScaler(), peer).fit(X, y)
    assert fitted.predict_proba(X) == pytest.approx(expected.predict_proba(X), abs=1e-4)
    assert fitted.coef_ == pytest.approx(peer.coef_ / X.std(axis=0), abs=1e-3)
    assert np.squeeze(X @ fitted.coef_.T + fitted.intercept_) == pytest.approx(
        fitted.decision_function(X)
    )


def test_without_groups_it_is_scikit_learn_s_ridge():
    frame = customers().assign(same=1.0)
    X, y = frame[["age", "same", "tenure", "income"]], frame.spent
    fitted = dm.RobustRegressor(l2=0.1).fit(X, y)
    expected = make_pipeline(scaler := StandardScaler(), peer := Ridge(0.1 * len(X))).fit(X, y)
    assert fitted.predict(X) == pytest.approx(expected.predict(X))
    assert fitted.coef_ == pytest.approx(peer.coef_ / scaler.scale_)
    assert "dropped as constant: same" in fitted.result_.notes


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", ["pandas", "arrow", "polars", "objects", "column"])
def test_every_form_of_table_gives_the_problem_s_model(form, people):
    X, y, region = people
    whole = X.assign(y=y, region=region)
    expected = solve(dm.RobustLogistic(data=whole, group="region", drop=["region"]), network=1)
    with pytest.warns(dm.InputWarning):
        expected = dm.predict(expected, X)
    estimator, groups = dm.RobustClassifier(), region
    if form == "column":
        estimator.set_params(group=-1, drop="region")
        X, groups = X.assign(region=region), None
    elif form == "objects":
        X = X.to_numpy()
    elif form != "pandas":
        X, y, groups = pa.Table.from_pandas(X), pa.array(y), pa.array(region)
        if form == "polars":
            X, y, groups = map(pytest.importorskip("polars").from_arrow, (X, y, groups))
    fitted = pickle.loads(pickle.dumps(estimator.fit(X, y, groups)))
    assert fitted.decision_function(X) == pytest.approx(expected["score"])
    assert fitted.predict(X).tolist() == expected["prediction"].tolist()
    assert not hasattr(fitted, "coef_")


def test_groups_lower_the_worst_loss_also_on_sparse_rows_and_a_network(people):
    X, y, region = people
    X = sparse.csr_array(
        pd.get_dummies(X.fillna({"age": 40}).round(-1).astype(str)).to_numpy(float)
    )

    def worst(fitted):
        chances = fitted.predict_proba(X)
        return max(log_loss(y[region == own], chances[region == own]) for own in set(region))

    network = dm.Network("ring", agents=4)
    robust = dm.RobustClassifier(l2=0.1, network=network, split="groups").fit(X, y, region)
    assert robust.result_.sites["site"].tolist() == sorted(set(region))
    assert worst(robust) == pytest.approx(robust.result_.metrics["worst_group_loss"])
    assert worst(robust) < worst(dm.RobustClassifier(l2=0.1).fit(X, y))


def test_groups_reach_an_estimator_in_a_pipeline_in_a_search(people):
    X, y, region = people
    pipeline = make_pipeline(PolynomialFeatures(1), dm.RobustClassifier())
    grid = {"robustclassifier__l2": [1e-3, 100]}
    search = GridSearchCV(
        pipeline, grid, cv=GroupKFold(2), scoring="neg_log_loss", error_score="raise"
    )
    with sklearn.config_context(enable_metadata_routing=True):
        search.fit(X[["tenure", "income"]], y, groups=region)
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert search.best_estimator_[-1].result_.groups["group"].tolist() == sorted(set(region))


@pytest.mark.parametrize("criterion", ["demographic_parity", "equal_opportunity"])
def test_a_fair_classifier_keeps_its_gap_without_groups_to_predict(criterion, people):
    X, y, region = people
    is_west, counted = region == "west", (y == "yes") | (criterion == "demographic_parity")

    def gap(fitted):
        return np.ptp(pd.Series(fitted.predict(X) == "yes")[counted].groupby(is_west).mean())

    fair = dm.FairClassifier(criterion=criterion, gap=0.03).fit(X, y, is_west)
    with pytest.warns(dm.InputWarning, match="got no groups"):
        assert gap(fair) <= 0.03 < gap(dm.FairClassifier().fit(X, y))


def test_classes_that_a_file_would_merge_stay_apart(tmp_path):
    X, y = np.repeat(np.eye(3), 5, axis=0), np.repeat(["NA", "Yes", "yes"], 5)
    fitted = dm.RobustClassifier().fit(X, y)
    assert fitted.predict(X).tolist() == y.tolist()
    fitted.model_.export(tmp_path / "model.py")
    exec((tmp_path / "model.py").read_text(), exported := {})
    expected = pd.DataFrame(dm.predict(fitted.result_, X))
    pd.testing.assert_frame_equal(pd.DataFrame(exported["predict"](X)), expected)


def test_a_fit_that_misses_its_accuracy_warns(people):
    with pytest.warns(ConvergenceWarning, match="unconverged"):
        dm.RobustClassifier(tol=1e-300).fit(*people[:2])


@pytest.mark.parametrize(
    ("keys", "groups", "cause"),
    [
        ({}, [0, 1], "X has 300 rows, but groups has 2"),
        ({}, "town", "name a column as group="),
        ({"group": "twon"}, None, "did you mean 'town'"),
        ({"drop": [9]}, None, "none at position 9"),
        ({"cvar": 0.2}, None, "cvar needs groups"),
        ({"l2": -1}, None, "l2 must be at least 0"),
        ({"ranks": 0}, None, "ranks must be a whole number"),
    ],
)
def test_bad_parameters_are_refused_by_cause(keys, groups, cause, people):
    with pytest.raises(dm.InputError, match=cause):
        dm.RobustClassifier(**keys).fit(*people[:2], groups)


def test_categories_of_numbers_stay_categories_and_groups_may_be_bins_or_pairs(people):
    X, y, region = people
    X = X[["income"]].assign(postcode=pd.Categorical(np.arange(300) % 3 * 100))
    fitted = dm.AUCClassifier().fit(X, y, pd.cut(X.income, [0, 60000, 200000]))
    assert list(fitted.coefficients_) == ["income", "postcode=0", "postcode=100", "postcode=200"]
    assert fitted.result_.groups["group"].tolist() == ["(0, 60000]", "(60000, 200000]"]
    fitted.fit(X, y, pd.DataFrame({"region": region, "rich": X.income > 6e4}))
    assert "west, True" in fitted.result_.groups["group"]
