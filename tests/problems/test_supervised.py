"""Plain models match scikit-learn's, and whole numbers are never taken for amounts unasked."""

import numpy as np
import pandas as pd
import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st
from problems.tables import IRREGULAR, customers, saved
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss

import dolmpi as dm
from dolmpi.cli.main import main
from dolmpi.problems import adversarial, gram
from dolmpi.problems.capped_simplex import CappedSimplex, largest_mean
from dolmpi.spec.file import read_spec


def solved(problem, algorithm=None, **keys):
    return dm.solve(problem, algorithm, IRREGULAR, verbose=False, **keys)


def digits(rows=300, classes=7, seed=0):
    rng = np.random.default_rng(seed)
    label = rng.integers(classes, size=rows)
    features = rng.normal(size=(classes, 6))[label] + rng.normal(size=(rows, 6))
    return pd.DataFrame(features).add_prefix("x").assign(label=10 * label - 20)


@pytest.mark.parametrize("is_whole", [True, False], ids=["matrices", "diagonals"])
def test_many_classes_on_skewed_sites_are_scikit_learns(is_whole, tmp_path, monkeypatch):
    monkeypatch.setattr(gram, "MOST_COLUMNS", 100 * is_whole)
    frame = digits()
    rows, path = frame.drop(columns="label"), saved(frame, tmp_path)
    problem = dm.Logistic(data=path, scale=False, split="dirichlet", concentration=0.05, l2=0.01)
    result = solved(problem, tol=1e-8, out=tmp_path / "run")
    best = LogisticRegression(C=1 / 3, tol=1e-10, max_iter=999).fit(rows, frame.label)
    lines = result.x.reshape(7, -1)
    assert lines == pytest.approx(np.column_stack([best.coef_, best.intercept_]), abs=1e-5)
    assert result.metrics["accuracy"] == best.score(rows, frame.label)
    assert (dm.predict(tmp_path / "run", rows)["prediction"] == best.predict(rows)).all()


def test_sparse_rows_of_many_classes_are_scikit_learns(tmp_path):
    rng = np.random.default_rng(0)
    rows = sparse.csr_array(rng.normal(size=(200, 40)) * (rng.random((200, 40)) < 0.1))
    label = (rows @ rng.normal(size=(40, 3))).argmax(axis=1)
    entries = (" ".join(f"{j + 1}:{v}" for j, v in enumerate(row) if v) for row in rows.toarray())
    (tmp_path / "rows.svm").write_text("\n".join(map("{} {}".format, label, entries)))
    result = solved(dm.Logistic(data=tmp_path / "rows.svm", scale=False), tol=1e-8)
    best = LogisticRegression(C=5, tol=1e-10, max_iter=999).fit(rows.toarray(), label)
    assert result.x.reshape(3, -1)[:, :-1] == pytest.approx(best.coef_, abs=1e-5)


def test_a_regression_on_whole_numbers_is_scikit_learns():
    frame = digits()
    best = Ridge(alpha=30).fit(frame.drop(columns="label"), frame.label)
    result = solved(dm.Ridge(data=frame, scale=False, l2=0.1))
    assert result.x == pytest.approx(np.append(best.coef_, best.intercept_), rel=1e-4)


@pytest.mark.parametrize("cls", [dm.Logistic, dm.RobustLogistic, dm.Ridge, dm.RobustRidge])
def test_a_named_algorithm_on_batches_comes_near_the_default(cls):
    problem = cls(data=digits(), l2=0.01)
    sampled = solved(problem, dm.DAGDA(), steps=2000, every=2000).metrics["objective"]
    assert sampled == pytest.approx(solved(problem).metrics["objective"], rel=0.05)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(data=st.data(), seed=st.integers(0, 999), rows=st.sampled_from([4, 12, 50]))
def test_tiny_and_odd_tables_converge(data, seed, rows):
    def one_of(*values):
        return data.draw(st.sampled_from(values))

    rng = np.random.default_rng(seed)
    features = one_of(0, 100) + rng.normal(size=(rows, one_of(1, 3, 30)))
    features = np.column_stack([features, features[:, 0], np.ones(rows)])
    frame = pd.DataFrame(features).add_prefix("x").assign(label=np.arange(rows) % one_of(2, 3, 9))
    cls = one_of(dm.Logistic, dm.RobustLogistic, dm.Ridge, dm.RobustRidge)
    problem = cls(data=frame, l2=one_of(1e-3, 1), scale=one_of(True, False))
    result = dm.solve(problem, network=dm.Network("ring", agents=one_of(1, 3)), verbose=False)
    assert (result.status, result.steps < 300) == ("converged", True)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(seed=st.integers(0, 999), size=st.integers(1, 9), share=st.sampled_from([0.05, 0.5, 1]))
def test_no_point_of_a_capped_simplex_is_nearer_than_the_projection(seed, size, share):
    rng = np.random.default_rng(seed)
    caps, point = rng.dirichlet(np.ones(size)) / share, rng.normal(size=size).round(seed % 3)
    (nearest,) = CappedSimplex(caps).nearest(point[None])
    assert nearest.sum() == pytest.approx(1) and (nearest >= 0).all() and (nearest <= caps).all()
    assert largest_mean(point - nearest, caps) == pytest.approx((point - nearest) @ nearest)


def test_amounts_are_not_taken_for_classes():
    with pytest.raises(dm.InputError, match=r'too many for classes.*kind = "ridge"'):
        solved(dm.Logistic(data=customers(), label="spent"))


@pytest.mark.parametrize("label", [np.arange(300) % 7 * 10, np.arange(300) % 100])
def test_an_attack_asks_what_whole_numbers_are(label):
    frame = digits().assign(label=label)
    with pytest.raises(dm.InputError, match=r"may be classes.*ordinal = true"):
        solved(dm.Adversarial(data=frame))
    assert "rmse" in solved(dm.Adversarial(data=frame, ordinal=True)).metrics


def test_runs_and_sweeps_that_began_before_that_question_resume(tmp_path, monkeypatch):
    table = {"problem": {"kind": "adversarial", "data": str(saved(digits(), tmp_path))}, "steps": 4}
    (tmp_path / "spec.toml").write_text(tomli_w.dumps(table))
    with monkeypatch.context() as before:
        before.setattr(adversarial, "_refuse_classes", lambda *_: None)
        dm.run(tmp_path / "spec.toml", out=tmp_path / "run", verbose=False)
        dm.sweep(table, {"problem.radius": [0.1, 0.2]}, out=tmp_path / "sweep", verbose=False)
    assert "ordinal" not in read_spec(tmp_path / "run" / "spec.toml")["problem"]
    assert dm.resume(tmp_path / "run", steps=9, verbose=False).steps == 9
    monkeypatch.setattr("sys.argv", ["dolmpi", "resume", str(tmp_path / "sweep")])
    with pytest.raises(SystemExit) as ending:
        main()
    assert not ending.value.code


def test_long_dense_rows_are_sketched_and_still_reach_the_optimum():
    rng = np.random.default_rng(0)
    label = rng.integers(3, size=1500)
    rows = (rng.normal(size=(3, 110))[label] / 5 + rng.normal(size=(1500, 110))).cumsum(axis=1) / 5
    found = solved(dm.Logistic(data=(rows, label), scale=False, split="dirichlet")).metrics
    best = LogisticRegression(C=1 / 1.5, solver="newton-cg", tol=1e-8).fit(rows, label)
    least = log_loss(label, best.predict_proba(rows)) + 1e-3 * np.square(best.coef_).sum() / 2
    assert found["objective"] - found["duality_gap"] <= least <= found["objective"] <= 1.001 * least
