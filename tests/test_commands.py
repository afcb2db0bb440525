"""The commands, as real processes."""

import sys
import time

import pytest
from launching import DOLMPI, dolmpi, launch, mpirun, outcome

SPEC = '[problem]\nkind = "bilinear"\n[network]\nagents = 4\n[algorithm]\nmu_x = 0.2\n'
OWN_PROBLEM = """
import os, pathlib, sys, time
import numpy as np
import dolmpi as dm

def agent(k):
    calls = iter(range(10**9))
    def grad_x(x, y, batch):
        if k == 3 and next(calls) == 50:
            pathlib.Path("failed_at").write_text(str(time.time()))
            FAILURE
        return y
    return dm.Local(grad_x, lambda x, y, batch: x)

problem = dm.Custom(agent, np.ones(2), np.ones(2))
if __name__ == "__main__":
    dm.solve(problem, dm.DOL(0.1), dm.Network("ring", agents=4), steps=10**7)
"""

few_ranks_or_ten = pytest.mark.parametrize("ranks", [2, pytest.param(10, marks=pytest.mark.system)])


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "spec.toml").write_text(SPEC)
    return tmp_path


@pytest.mark.launches
def test_the_same_outcome_however_the_ranks_are_started(folder):
    words = "run", "spec.toml", "--json", "--set", "steps=500"
    runs = [
        outcome(dolmpi(*words, cwd=folder)),
        outcome(dolmpi(*words, "-n", 3, cwd=folder)),
        outcome(launch(*mpirun(2), *DOLMPI, *words, cwd=folder)),
    ]
    assert len({run["folder"] for run in runs}) == 3
    for run in runs:
        assert (run["status"], run["steps"]) == ("finished", 500)
        assert run["metrics"] == runs[0]["metrics"]
        assert run["metrics"]["mse"] < 0.01 and run["seconds_per_step"] > 0


def test_one_process_needs_no_mpi(folder):
    done = dolmpi("run", "spec.toml", cwd=folder, env={"MPI4PY_LIBMPI": "absent.so"})
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("finished after 3,000 steps")
    assert "\r" not in done.stderr


@pytest.mark.launches
def test_divergence_exits_with_3(folder):
    done = dolmpi("run", "spec.toml", "-n", 2, "--set", "algorithm.kind=dgda", cwd=folder)
    assert (done.returncode, done.stdout.split()[0]) == (3, "diverged")


@pytest.mark.launches
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--set", "algorithm.mux=1"], "did you mean 'mu_x'"),
        (["--set", "network.agents=1"], "more ranks (2) than agents (1)"),
    ],
)
def test_bad_input_is_said_once(folder, words, message):
    done = dolmpi("run", "spec.toml", "-n", 2, *words, cwd=folder)
    assert done.returncode == 2
    assert message in done.stderr and len(done.stderr.splitlines()) == 1, done.stderr
    assert not (folder / "runs").exists()


@pytest.mark.launches
@pytest.mark.parametrize(
    ("command", "failure"),
    [
        ([*DOLMPI, "run", "spec.toml", "-n", 2, "--set", "problem.kind=own.py:problem"], "1 / 0"),
        ([*mpirun(2), sys.executable, "own.py"], "1 / 0"),
        ([*mpirun(2), sys.executable, "own.py"], "sys.exit(0)"),
    ],
    ids=["command", "script", "exit"],
)
def test_an_exception_ends_the_job_and_names_the_agent(folder, command, failure):
    (folder / "own.py").write_text(OWN_PROBLEM.replace("FAILURE", failure))
    done = launch(*command, cwd=folder)
    assert done.returncode not in (0, 2)
    assert done.stderr.count("agent 3") == 1, done.stderr
    assert time.time() - float((folder / "failed_at").read_text()) < 30  # it did not hang


@pytest.mark.launches
@few_ranks_or_ten
def test_reproduce_finds_the_papers_outcomes_with_ten_agents(ranks, tmp_path):
    rows = outcome(dolmpi("reproduce", "-n", ranks, "--json", cwd=tmp_path))["rows"]
    found = {row["method"]: row for row in rows}
    settling = {"DOL": -33.3, "DOL, fully connected": -33.6, "DAGDAM, momentum -0.3": -30.5}
    for method, decibels in settling.items():
        assert found[method]["mse_db"] == pytest.approx(decibels, abs=0.8)
    others = {"DGDA": "diverges", "DAGDAM, momentum +0.3": "diverges", "DAGDA": "stays flat"}
    for method, row in found.items():
        assert row["outcome"] == others.get(method, "settles")
    for name in ("figure1a", "figure1b"):
        assert (tmp_path / "figures" / f"{name}.png").read_bytes().startswith(b"\x89PNG")


def test_reproduce_omwu(tmp_path):
    rows = outcome(dolmpi("reproduce", "omwu", "--json", cwd=tmp_path))["rows"]
    kl = {(row["method"], row["point"]): row["kl"] for row in rows}
    assert kl["OMWU", "last iterate"] < 1e-8 < kl["MWU", "time average"] < 1e-3
    assert kl["MWU", "last iterate"] > 1
    assert (tmp_path / "figures" / "omwu.pdf").exists()


@pytest.mark.launches
@few_ranks_or_ten
def test_ten_agents_train_on_a9a(ranks, tmp_path, public_data):
    tables = public_data / "tables"
    files = f'data = "{tables}/a9a.train"\ntest = "{tables}/a9a.test"\n'
    (tmp_path / "a9a.toml").write_text(f'[problem]\nkind = "auc"\n{files}[network]\nagents = 10')
    run = outcome(dolmpi("run", "a9a.toml", "-n", ranks, "--json", cwd=tmp_path))
    assert run["metrics"]["test_auc"] >= 0.897


def test_help_loads_no_heavy_library():
    done = launch(sys.executable, "-X", "importtime", "-m", "dolmpi", "--help")
    assert "reproduce" in done.stdout
    assert not {"numpy", "numba", "mpi4py"} & set(done.stderr.split())
