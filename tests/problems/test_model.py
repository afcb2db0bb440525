"""A model's coefficients, its exported forms, and its metrics by site and by group."""

import csv
import json
import runpy
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from problems.tables import customers, saved, solve
from scipy import sparse
from sklearn import metrics
from sklearn.linear_model import LinearRegression

import dolmpi as dm
from dolmpi.cli.main import _dispatch
from dolmpi.runtime.display import summary

pytestmark = pytest.mark.filterwarnings("ignore:.* (has missing values|read as missing)")
ODD_NAME = "=it's '''\n\\ \"x\""


def untidy():
    frame = customers(200).drop(columns="spent").rename(columns={"tenure": ODD_NAME})
    days = pd.to_datetime("2024-01-01") + pd.to_timedelta(np.arange(200) * 7 % 300, "D")
    frame = frame.assign(
        joined=days.strftime("%d/%m/%Y"),
        weight=[f"{60 + at % 31},5 kg" for at in range(200)],
        Income=np.arange(200) % 7,
        member=np.arange(200) % 3 == 0,
        town=frame.town.where(np.arange(200) % 9 > 0, " TOWN A").mask(np.arange(200) % 17 == 0),
    )
    frame.loc[::11, "age"] = np.nan
    return frame


def test_coefficients_are_in_the_data_s_own_units():
    frame = customers()[["age", "income", "town", "spent"]]
    model = solve(dm.Adversarial(data=frame, label="spent", radius=0)).model
    design = frame[["age", "income"]].assign(b=frame.town == "town b")
    expected, own = LinearRegression().fit(design, frame.spent), model.coefficients
    assert list(own) == ["age", "income", "town=town a", "town=town b"]
    found = [own["age"], own["income"], own["town=town b"] - own["town=town a"]]
    assert found == pytest.approx(expected.coef_, rel=1e-5)
    assert model.intercept + own["town=town a"] == pytest.approx(expected.intercept_, rel=1e-5)


@pytest.mark.parametrize(
    ("cls", "label"),
    [(dm.RobustLogistic, "bought"), (dm.AUC, "member"), (dm.Adversarial, "income")],
)
def test_an_exported_model_scores_as_dolmpi_does(cls, label, tmp_path):
    frame = untidy()
    result = solve(cls(data=saved(frame, tmp_path), label=label), out=tmp_path / "run")
    _dispatch(["export", str(tmp_path / "run"), str(tmp_path / "model.py")], is_launched=False)
    predict = runpy.run_path(str(tmp_path / "model.py"))["predict"]
    new = frame.drop(columns=label).assign(town=frame.town.replace("town b", "elsewhere"))
    expected = pd.DataFrame(dm.predict(result, new))
    with saved(new, tmp_path, "new.csv").open(newline="") as file:
        texts = list(csv.DictReader(file))
    for rows in (new.to_dict("records"), new.to_numpy().tolist(), texts):
        pd.testing.assert_frame_equal(pd.DataFrame(predict(rows)), expected, rtol=1e-9)
    for change, cause in [
        ({"age": "old"}, "should hold a number"),
        ({"weight": "9 lb"}, "in lb"),
        ({"weight": "1,250 kg"}, "could mean 1.25 or 1250"),
    ]:
        with pytest.raises(ValueError, match=cause):
            predict([texts[1] | change])
    with pytest.raises(ValueError, match="lacks the column"):
        predict([{"age": 3}])


def test_an_exported_matrix_model_needs_only_the_standard_library(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(3, 1, (80, 5)) * (rng.random((80, 5)) < [0.9, 0.2, 0.2, 0, 0.2])
    model = solve(dm.RobustLogistic(data=(sparse.csr_array(X), X[:, 0] + X[:, 1] > 3))).model
    model.export(tmp_path / "model.py")
    rows = [X[0].tolist(), {at: value for at, value in enumerate(X[1].tolist()) if value}]
    code = f"import json, model; print(json.dumps(model.predict({rows})))"
    printed = subprocess.check_output([sys.executable, "-SE", "-c", code], cwd=tmp_path, timeout=60)
    scores = [row["score"] for row in json.loads(printed)]
    assert scores == pytest.approx(model.scores(X[:2]))
    with pytest.raises(ValueError, match="no names"):
        runpy.run_path(str(tmp_path / "model.py"))["predict"]([{"age": 1}])
    assert scores == pytest.approx(X[:2] @ [*model.coefficients.values()] + model.intercept)


def test_exports_keep_text_as_text_and_files_as_they_are(tmp_path):
    model = solve(dm.AUC(data=untidy(), label="bought")).model
    model.export(tmp_path / "model.csv")
    table = pd.read_csv(tmp_path / "model.csv", index_col="feature").coefficient
    assert table.tolist() == pytest.approx([*model.coefficients.values(), model.intercept])
    assert table.index[1].startswith("'=it's")
    (tmp_path / "model.json").write_text("mine")
    for name, cause in [("model.json", "overwrite=True"), ("model.onnx", "must end in")]:
        with pytest.raises(dm.InputError, match=cause):
            model.export(tmp_path / name)
    assert (tmp_path / "model.json").read_text() == "mine"
    model.export(tmp_path / "model.json", overwrite=True)
    assert json.loads((tmp_path / "model.json").read_text())["classes"] == ["no", "yes"]


MEASURES = {
    "loss": lambda own: metrics.log_loss(own.bought, own.probability, labels=["no", "yes"]),
    "accuracy": lambda own: metrics.accuracy_score(own.bought, own.prediction),
    "auc": lambda own: metrics.roc_auc_score(own.bought, own.score),
    "rmse": lambda own: metrics.root_mean_squared_error(own.spent, own.prediction),
    "positive_rate": lambda own: np.mean(own.prediction == "yes"),
    "true_positive_rate": lambda own: np.mean(own.prediction[own.bought == "yes"] == "yes"),
    "false_positive_rate": lambda own: np.mean(own.prediction[own.bought == "no"] == "yes"),
    "rows": len,
}


@pytest.mark.parametrize("algorithm", [None, dm.DOL(0.01)], ids=["default", "fixed"])
@pytest.mark.parametrize(
    ("cls", "label"), [(dm.RobustLogistic, "bought"), (dm.AUC, "bought"), (dm.Adversarial, "spent")]
)
def test_metrics_by_site_and_by_group_are_those_of_their_rows(cls, label, algorithm):
    train, test = (customers(500, seed).round({"age": -1}) for seed in (0, 1))
    keys = {
        "split": "region",
        "group": "town",
        "drop": ["tenure", "income", "spent"][: 2 + (label != "spent")],
    }
    problem = cls(data=train, test=test, label=label, **keys)
    result = solve(problem, algorithm=algorithm, steps=50 if algorithm else None)
    assert result.rows == {"training": 500, "test": 500}
    for (key, *names), column, table in [
        (result.sites, "region", result.sites),
        (result.groups, "town", result.groups),
    ]:
        assert len(names) >= 4
        for name in names:
            frame = test if name.startswith("test_") else train
            scored = frame.assign(**dm.predict(result, frame))
            measure = MEASURES[name.removeprefix("test_")]
            expected = [measure(scored[scored[column] == own]) for own in table[key]]
            assert table[name] == pytest.approx(expected), name


def test_the_summary_and_the_folder_say_which_rows_a_metric_is_of(tmp_path):
    frame = customers(towns=15).drop(columns="spent")
    problem = dm.RobustLogistic(data=frame, label="bought", split="region", group="town", test=0.25)
    result = solve(problem, out=tmp_path)
    lines = summary(result).splitlines()
    assert [line for line in lines[1:-1] if line[0] != " "] == [
        f"on the {result.rows['training']} training rows:",
        f"on the {400 - result.rows['training']} test rows:",
        "of the solver:",
        "by site, on the test rows:",
        "by group, on the test rows; the 12 of 15 with the worst loss:",
    ]
    assert (
        lines[-13].split()[:2]
        == result.groups["group"][result.groups["test_loss"].argmax()].split()
    )
    manifest = json.loads((tmp_path / "run.json").read_text())
    assert manifest["sites"]["site"] == ["east", "north", "south", "west"]
    assert sum(manifest["groups"]["test_rows"]) == manifest["rows"]["test"]
    assert dm.Model.load(tmp_path).coefficients == result.model.coefficients
    with pytest.raises(dm.InputError, match="came from Python"):
        dm.resume(tmp_path)
    assert dm.resume(tmp_path, problem, verbose=False).metrics == result.metrics
