"""Stopping and resuming a sweep, in this process and on real ranks."""

import json
import os
import shutil
import signal
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from jobs import Job
from launching import DOLMPI, dolmpi, launch, mpirun, outcome

import dolmpi as dm
from dolmpi.cli.sweep import resume
from dolmpi.store import files
from dolmpi.sweeps import scheduler

STEP = "algorithm.mu_x"


def assert_same_tables(first, second):
    for name in ("results.csv", "histories.csv"):
        tables = (pd.read_csv(Path(own, name), dtype=str) for own in (first, second))
        pd.testing.assert_frame_equal(*(table.drop(columns="seconds") for table in tables))


def test_a_sweep_grows_and_repeats_nothing(game):
    first = dm.sweep(game, {STEP: [0.2]}, trials=2, out="grown").results
    grown = dm.sweep(game, {STEP: [0.1, 0.2]}, trials=3, out="grown").results
    assert [row["seconds"] for row in grown[3:5]] == [row["seconds"] for row in first]
    dm.sweep(game, {STEP: [0.1, 0.2]}, trials=3, out="whole")
    assert_same_tables("grown", "whole")
    assert dm.sweep(game, {STEP: [0.1, 0.2]}, trials=1, out="grown").results == grown

    cut = sorted(Path("grown/trials").iterdir())[0]
    cut.write_bytes(cut.read_bytes()[:500])
    dm.sweep(game, {STEP: [0.1, 0.2]}, out="grown")
    assert_same_tables("grown", "whole")


@pytest.mark.parametrize(
    ("values", "changes", "message"),
    [
        ([0.1], {"steps": 300}, "steps was 200, and is now 300"),
        ([0.1], {"problem.var_a": 0.5}, "problem.var_a was 0.0001, and is now 0.5"),
        ([0.1], {"network.graph": "star"}, "the graph was"),
        ([0.2], {}, "no longer has the cell algorithm.mu_x = 0.1"),
    ],
)
def test_a_change_is_refused_by_name(game, values, changes, message):
    dm.sweep(game, {STEP: [0.1]}, trials=2, out="out")
    before = {path: path.read_bytes() for path in Path("out").rglob("*.*")}
    with pytest.raises(dm.InputError, match=message):
        dm.sweep(game, {STEP: values}, changes=changes, out="out")
    assert before == {path: path.read_bytes() for path in before}
    assert (
        len(dm.sweep(game, {STEP: values}, changes=changes, out="out", overwrite=True).results) == 1
    )


def test_the_resume_command_can_hand_over(game, capsys):
    dm.sweep(game, {"network": ["ring", {"graph": "star"}]}, trials=2, out="out")
    shutil.copytree("out", "whole")
    shutil.rmtree("out/trials")
    game.unlink()
    args = {"folder": Path("out"), "steps": None, "set": [], "json": True}
    assert resume(Namespace(**args)) == 0
    assert json.loads(capsys.readouterr().out)["status"] == "finished"
    assert_same_tables("out", "whole")
    dm.sweep(own_spec(lambda x, y, noise: y), out="out", overwrite=True)
    with pytest.raises(dm.InputError, match="run its script again"):
        resume(Namespace(**args))


def own_spec(grad_x):
    local = dm.Local(grad_x, lambda x, y, noise: x, lambda rng: rng.normal())
    problem = dm.Custom(lambda k: local, x0=np.ones(1), y0=np.ones(1))
    return {"problem": problem, "network": {"agents": 2}, "algorithm": dm.DOL(0.1), "steps": 200}


def test_changed_code_is_refused(game):
    dm.sweep(own_spec(lambda x, y, noise: y + noise), out="out")
    with pytest.raises(dm.InputError, match="its code or data has changed"):
        dm.sweep(own_spec(lambda x, y, noise: y + 2 * noise), out="out")


def test_a_folder_has_one_writer_and_one_purpose(game, monkeypatch):
    monkeypatch.setattr(files, "_LOCK_SECONDS", 0)
    dm.sweep(game, out="out")
    with files.locked(Path("out")), pytest.raises(dm.InputError, match="another job"):
        dm.sweep(game, out="out", overwrite=True)
    with pytest.raises(dm.InputError, match=r"holds a sweep.*dolmpi resume out"):
        dm.resume("out")
    with pytest.raises(dm.InputError, match="not a sweep's"):
        dm.sweep(game, out=".", overwrite=True)


@pytest.mark.parametrize("how", ["signal", "crash"])
def test_a_long_trial_goes_on_from_its_checkpoint(game, monkeypatch, how):
    calls, fatal = [], []

    def grad_x(x, y, noise):
        calls.append(1)
        if len(calls) in fatal:
            return 1 / 0 if how == "crash" else os.kill(os.getpid(), signal.SIGTERM) or y + noise
        return y + noise

    spec = own_spec(grad_x)
    spec["monitor"] = {"evaluate_every": 20}  # ends a stretch, so the stop comes before the end
    dm.sweep(spec, trials=2, out="whole")
    whole = len(calls)
    if how == "crash":
        spec["checkpoint"] = {"every_seconds": 0}
        monkeypatch.setattr(scheduler, "LONGEST_SLICE_SECONDS", 0)
        monkeypatch.setattr(scheduler, "SLICE_SECONDS", 0)
    fatal.append(whole + whole * 7 // 8)
    with pytest.raises(ZeroDivisionError if how == "crash" else SystemExit):
        dm.sweep(spec, trials=2, out="stopped")
    assert len(list(Path("stopped/checkpoint").iterdir())) == 1
    assert "1 of 2 done" in dm.write_report("stopped").read_text()
    calls.clear()
    assert dm.sweep(spec, trials=2, out="stopped").status == "finished"
    assert len(calls) < whole / 3
    assert_same_tables("stopped", "whole")
    assert not Path("stopped/checkpoint").exists()


@pytest.mark.launches
def test_ranks_are_killed_and_the_same_command_finishes_the_sweep(game):
    """The user's problem holds the last trials until a file appears."""
    Path("held.py").write_text(
        "import dataclasses, glob, os, time, dolmpi\n"
        "@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)\n"
        "class Held(dolmpi.Bilinear):\n"
        "    def build(self, site):\n"
        "        while site.seed and not os.path.exists('free'):\n"
        "            if glob.glob('runs/*/trials/*.npz'):\n"
        "                time.sleep(0.05)\n"
        "            else:\n"
        "                time.sleep(1.1)\n"
        "                break\n"
        "        return super().build(site)\n"
    )
    words = ["sweep", game, "--set", "problem.kind=held.py:Held", "--grid", f"{STEP}=0.1,0.2,9"]
    words += ["--trials", 4, "--json"]
    with Job(*DOLMPI, *words, "-n", 2, cwd=".") as job:
        job.until(lambda: any(Path().glob("runs/*/trials/*.npz")))
        job.send(job.rank(1), signal.SIGKILL)
        job.until(lambda: "already done" in job.output()[1])  # restarted as `dolmpi resume`
        assert job.process.poll() is None and "restart 1 of 3" in job.output()[1], job.output()
    Path("free").touch()
    done = dolmpi(*words, "-n", 3)
    found = outcome(done)
    assert "are already done" in done.stderr
    assert "ranked by median mse, lowest first" in done.stderr and "; 4 diverged" in done.stderr
    assert (found["status"], found["cells"], found["metric"]) == ("finished", 3, "mse")
    assert [row["diverged"] for row in found["ranking"]] == [0, 0, 4]
    assert len(json.loads(Path(found["folder"], "sweep.json").read_text())["seconds_waiting"]) == 3

    assert outcome(dolmpi("sweep", found["folder"], "--trials", 5, "--json"))["trials"] == 5
    dm.sweep(game, {STEP: [0.1, 0.2, 9]}, trials=5, out="alone")
    assert_same_tables(found["folder"], "alone")


@pytest.mark.launches
def test_ranks_that_see_different_data_are_refused(game):
    command = []
    for node in range(2):
        Path(f"node{node}").mkdir()
        for agent in range(2):
            features = np.random.default_rng([node, agent]).standard_normal((20, 2))
            np.savez(f"node{node}/{agent}.npz", X=features, y=np.arange(20) % 2)
        Path(f"node{node}/spec.toml").write_text('[problem]\nkind = "auc"\ndata = "{agent}.npz"')
        command += [":", "-n", 1, *DOLMPI, "sweep", f"node{node}/spec.toml", "--out", "out"]
    done = launch(mpirun(1)[0], *command[1:])
    assert done.returncode == 2
    assert done.stderr.count("the ranks disagree on the data") == 1
    assert not Path("out").exists()


def test_trials_with_the_default_steps_are_single_runs_and_survive_a_stop(game):
    calls, fatal = [], []

    def agent(k):
        def grad_x(x, y, _):
            calls.append(1)
            if len(calls) in fatal:
                os.kill(os.getpid(), signal.SIGTERM)
            return np.sinh(x - k) + y

        return dm.Local(grad_x, lambda x, y, _: x - 0.01 * y)

    problem = dm.Custom(agent, x0=np.arange(3.0), y0=np.zeros(3))
    spec = {"problem": problem, "network": {"agents": 4}, "monitor": {"evaluate_every": 10}}
    (row,) = dm.sweep(spec, out="whole").results
    fatal.append(len(calls) * 8 // 5)
    with pytest.raises(SystemExit):
        dm.sweep(spec, out="stopped")
    assert len(list(Path("stopped/checkpoint").iterdir())) == 1
    dm.sweep(spec, out="stopped")
    assert_same_tables("stopped", "whole")
    single = dm.solve(problem, network=dm.Network(agents=4), evaluate_every=10, verbose=False)
    assert (row["status"], row["steps"], row["mu_x"]) == ("converged", single.steps, None)
    assert row["stationarity"] == single.metrics["stationarity"]
