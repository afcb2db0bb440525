import csv
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from problems.tables import customers, saved, solve
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import log_loss

import dolmpi as dm
from dolmpi.cli.main import _dispatch


def trained(cls, frame, folder, **keys):
    return solve(cls(data=saved(frame, folder), **keys), out=folder / "run")


def command(*words):
    return _dispatch(["predict", *map(str, words)], is_launched=False)


@pytest.mark.parametrize("towns", [2, 20], ids=["dense", "sparse"])
@pytest.mark.filterwarnings("ignore:.* has missing values")
def test_any_form_of_the_rows_gets_the_trained_model(towns, tmp_path):
    frame = customers(towns=towns).drop(columns="spent")
    result = trained(dm.RobustLogistic, frame, tmp_path, label="bought")
    found = dm.predict(result, tmp_path / "table.csv")
    assert np.mean(found["prediction"] == frame.bought) == result.metrics["accuracy"]
    assert log_loss(frame.bought, found["probability"]) == pytest.approx(result.metrics["loss"])
    bare = frame.drop(columns="bought")
    for rows in (bare, bare[bare.columns[::-1]], bare.to_numpy()):
        assert dm.predict(result.folder, rows)["score"] == pytest.approx(found["score"])
    odd = bare[:3].assign(age=np.nan, town="elsewhere")
    with pytest.warns(dm.InputWarning, match="3 cells read as missing: 'elsewhere'"):
        assert np.isfinite(dm.predict(result, odd)["score"]).sum() == 3


def test_numbers_come_back_in_their_own_units(tmp_path):
    frame = customers()
    result = trained(dm.Adversarial, frame, tmp_path, label="spent")
    errors = dm.predict(result, frame)["prediction"] - frame.spent
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(result.metrics["rmse"])
    assert result.metrics["rmse"] < 0.7 * frame.spent.std()


@pytest.mark.parametrize("classes", [(1, 0), (1.5, -1.0), (True, False), ("1", "none")])
def test_predicted_classes_compare_equal_to_the_labels(classes, tmp_path):
    frame = customers(100)
    frame["bought"] = np.where(frame.bought == "yes", *classes)
    found = dm.predict(trained(dm.AUC, frame, tmp_path, label="bought"), frame)
    assert np.mean(found["prediction"] == frame.bought) > 0.7


@pytest.mark.filterwarnings("ignore:.* has missing values")
def test_a_mistyped_first_cell_of_a_single_column_keeps_its_row(tmp_path):
    result = trained(dm.AUC, customers(100)[["age", "bought"]], tmp_path, label="bought")
    (tmp_path / "new.csv").write_text("age\n4..1\n30\n50\n")
    expected = dm.predict(result, pd.DataFrame({"age": [np.nan, 30, 50]}))["score"]
    with pytest.warns(dm.InputWarning, match=r"1 cell read as missing: '4\.\.1'"):
        assert dm.predict(result, tmp_path / "new.csv")["score"] == pytest.approx(expected)


def test_the_auc_threshold_heeds_the_class_prior(tmp_path):
    rng = np.random.default_rng(0)
    is_fraud = rng.random(3000) < 0.1
    numbers = rng.normal(size=(3000, 3)) + np.outer(is_fraud, [1.5, 1, 0])
    frame = pd.DataFrame(numbers, columns=list("abc")).assign(label=is_fraud.astype(int))
    found = dm.predict(trained(dm.AUC, frame, tmp_path), frame)
    expected = LinearDiscriminantAnalysis().fit(numbers, is_fraud).predict(numbers)
    assert list(found) == ["prediction", "score"]
    assert np.mean(found["prediction"] == expected) > 0.99


@pytest.mark.parametrize(
    ("classes", "cells"), [(["=1+1", "@b, c"], {"'=1+1", "'@b, c"}), ([-1, 1], {"-1", "1"})]
)
def test_the_command_keeps_text_as_text_and_files_as_they_are(classes, cells, tmp_path, capsys):
    frame = customers(60)
    frame["bought"] = np.where(frame.bought == "yes", *classes)
    run = trained(dm.AUC, frame, tmp_path, label="bought").folder
    table, out = tmp_path / "table.csv", tmp_path / "scores.csv"
    assert command(run, table, "--out", out, "--json") == 0
    printed = json.loads(capsys.readouterr().out)
    rows = list(csv.DictReader(out.read_text().splitlines()))
    assert set(printed["prediction"]) == set(map(str, classes))
    assert {row["prediction"] for row in rows} == cells
    assert [float(row["score"]) for row in rows] == printed["score"]
    assert len(rows) == 60

    out.write_text("mine")
    with pytest.raises(dm.InputError, match="--overwrite"):
        command(run, table, "--out", out)
    with pytest.raises(dm.InputError, match="the file being scored"):
        command(run, table, "--out", table, "--overwrite")
    assert out.read_text() == "mine"
    command(run, table, "--out", out, "--overwrite")
    command(run, table)
    assert capsys.readouterr().out == out.read_text()


def test_the_command_says_which_cells_it_could_not_read(tmp_path):
    run = trained(dm.AUC, customers(60)[["age", "bought"]], tmp_path, label="bought").folder
    (tmp_path / "new.csv").write_text("age\n30\nold\n50\n")
    words = [sys.executable, "-m", "dolmpi", "predict", run, "new.csv"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=100)
    assert (done.returncode, len(done.stdout.splitlines())) == (0, 4)
    assert done.stderr.splitlines() == [
        "dolmpi: new.csv, column 'age' should hold a number; 1 cell read as missing: 'old'",
        "dolmpi: new.csv has missing values: age (1)",
    ]


def test_runs_without_a_usable_model_are_refused_by_name(tmp_path):
    frame = customers(60)
    problem = dm.AUC(data=saved(frame, tmp_path), label="bought")
    refusals = {
        "run has no model": solve(dm.MatrixGame(payoffs=np.eye(2)), out=tmp_path / "game"),
        "wild diverged": solve(problem, algorithm=dm.DOL(50.0), out=tmp_path / "wild"),
        "game has no model": tmp_path / "game",
        "nowhere is not a run folder": tmp_path / "nowhere",
    }
    for cause, run in refusals.items():
        with pytest.raises(dm.InputError, match=cause):
            dm.predict(run, frame)
