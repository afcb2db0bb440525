"""Folders that earlier versions wrote still resume, predict and report.

Beside the folders of format 1, ends.json holds what that release itself went on to find.
write_fixtures.py writes those of the present format.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from jobs import checkpoints, command, saved_step

import dolmpi as dm

QUIET = {"verbose": False}


@pytest.fixture
def ends(tmp_path, monkeypatch):
    """The present folder becomes a copy of format 1's."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "version-1", tmp_path / "old"))
    return json.loads(Path("ends.json").read_text())


def test_a_game_resumes(ends):
    folder = Path("game")
    saved = (folder / "history.csv").read_text().splitlines()
    assert dm.write_report(folder).is_file()
    assert saved_step(folder) == 40
    resumed = dm.resume(folder, **QUIET)
    assert (folder / "history.csv").read_text().splitlines()[: len(saved) - 1] == saved[:-1]
    whole = dm.run(folder / "spec.toml", **QUIET)
    assert (resumed.status, resumed.steps) == ("finished", 105)
    np.testing.assert_allclose(resumed.iterates, whole.iterates, rtol=1e-9)
    for name, column in whole.history.items():
        # Where agents agree, consensus is rounding error, which differs between processors.
        np.testing.assert_allclose(resumed.history[name], column, rtol=1e-9, atol=1e-28)


@pytest.mark.parametrize(("name", "steps"), [("table", 90), ("chosen", None)])
def test_a_run_on_a_table_reports_predicts_and_goes_on_as_it_began(ends, name, steps):
    wanted = ends[name]
    assert "stationarity" in dm.write_report(name).read_text()
    assert dm.predict(name, "rows.csv")["score"][:4] == pytest.approx(wanted["scores"])
    result = dm.resume(name, steps=steps, **QUIET)
    assert (result.status, result.steps) == (wanted["status"], wanted["steps"])
    assert result.x == pytest.approx(wanted["x"], rel=1e-6)
    assert "stationarity" in dm.write_report(name).read_text()


def test_a_finished_run_is_left_as_it_is(ends):
    before = {path: path.read_bytes() for path in Path("table").rglob("*.*")}
    assert dm.resume("table", **QUIET).steps == 60
    assert before == {path: path.read_bytes() for path in before}


def test_a_problem_that_is_passed_again_has_the_old_defaults(ends):
    problem = dm.RobustLogistic(data="rows.csv", label="label")
    for steps in (70, 90):
        result = dm.resume("table", problem, dm.DOL(), steps=steps, **QUIET)
    assert result.x == pytest.approx(ends["table"]["x"], rel=1e-6)


def test_a_sweep_reports_and_goes_on_as_it_began(ends):
    assert "1 of 4 done" in dm.write_report("sweep").read_text()
    with pytest.raises(dm.InputError, match="holds a sweep"):
        dm.predict("sweep", "rows.csv")
    shutil.copytree("sweep", "by-command")
    assert command("resume", "by-command") == 0
    for folder in ("sweep", "by-command"):
        results = dm.sweep("sweep.toml", out=folder, **QUIET).results
        for found, wanted in zip(results, ends["sweep"], strict=True):
            wanted = wanted | {"stationarity": pytest.approx(wanted["stationarity"], 1e-6, 1e-12)}
            assert {key: found[key] for key in wanted} == wanted


def test_format_2_reports_predicts_and_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "version-2", tmp_path / "copy"))
    for name in ("table", "chosen", "sweep"):
        assert "stationarity" in dm.write_report(name).read_text()
    dm.run("table/spec.toml", out="again", **QUIET)
    scores = [dm.predict(name, "rows.csv")["score"] for name in ("table", "again")]
    assert scores[0] == pytest.approx(scores[1])
    longer = dm.run("table/spec.toml", {"steps": 90}, **QUIET)
    assert dm.resume("table", steps=90, **QUIET).x == pytest.approx(longer.x)

    with np.load(checkpoints(Path("chosen"))[-1]) as saved:
        assert any(name.startswith("controller/") for name in saved)
    resumed = dm.resume("chosen", **QUIET)
    assert (resumed.status, resumed.metrics["mse"] < 1e-10) == ("converged", True)
    resumed = dm.resume("sampled", **QUIET)
    assert (resumed.status, resumed.metrics["mse"] < 1e-6) == ("converged", True)

    assert command("resume", "sweep") == 0
    found = np.genfromtxt("sweep/results.csv", delimiter=",", names=True)
    spec = json.loads(Path("sweep/cells.json").read_text()).popitem()[1]["spec"]
    whole = dm.sweep(spec, {"algorithm.mu_x": [0.05, 0.1]}, **QUIET).results
    assert found["mse"] == pytest.approx([row["mse"] for row in whole], rel=1e-6, abs=1e-20)
