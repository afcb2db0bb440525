"""Ranks that die in the middle of real jobs, and what the others make of it."""

import json
import runpy
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from jobs import Job, assert_same_run, has_ulfm, manifest, saved_step
from launching import DOLMPI, mpirun

import dolmpi as dm

pytestmark = [
    pytest.mark.launches,
    pytest.mark.skipif(sys.platform != "linux", reason="finds a job's processes in /proc"),
]
system = pytest.mark.system

SPEC = """
steps = 900
problem.kind = "own.py:problem"
network.agents = 4
algorithm = {mu_x = 0.1, tracking = true}
"""
# ACTS maps a rank to the step of its statement, which runs once in all of a test's jobs.
OWN = """
import os, pathlib, signal, time
import dolmpi as dm
from dolmpi.supervision.environment import launched_rank

acts, rank = eval(os.environ.get("ACTS", "{}")), launched_rank()
step, act = acts.get(rank, (None, ""))
kill = lambda: os.kill(os.getpid(), 9)

def local(k):
    if pathlib.Path(f"gone-{k}").exists():
        raise FileNotFoundError(f"site-{k}.csv")
    calls = []

    def grad_x(x, y, _):
        calls.append(time.sleep(0.001 * bool(acts)))
        if len(calls) == step and not (done := pathlib.Path(f"done-{rank}")).exists():
            done.touch()
            exec(act)
        return x + y - k * k

    return dm.Local(grad_x, lambda x, y, _: x - y, rows=k + 1)

problem = dm.Custom(local, 1.0, 1.0)
"""
SCRIPT = """
import json, os, dolmpi as dm, own

problem = own.problem
if "OWN_DATA" in os.environ:  # as when each rank has read its data before the run
    problem = dm.Custom(lambda k: own.local(own.rank), 1.0, 1.0)
options = eval(os.environ.get("OPTIONS", "{}"))
parts = problem, dm.DOL(0.1, tracking=True), dm.Network("ring", agents=4)
result = dm.solve(*parts, steps=900, **options)
try:
    dm.solve(*parts, steps=1)
except dm.InputError as error:
    from mpi4py import MPI
    assert "Shrink" in str(error) and dm.solve(*parts, steps=1, comm=MPI.COMM_WORLD.Shrink())
    found = {"x": result.x.tolist(), "missing": result.missing, "hosted": len(result.hosted)}
    found["history"] = result.history["consensus"].tolist()
    open(f"result-{own.rank}", "w").write(json.dumps(found))
"""
TORCH = """
import copy, os, time, torch, dolmpi as dm
from dolmpi.supervision.environment import launched_rank, launched_size

def train(model, **options):
    calls = []

    def loss(batch):
        calls.append(launched_size() and time.sleep(0.01))
        is_due = launched_size() and (launched_rank(), len(calls)) == (0, 150)
        if is_due and not os.path.exists("k"):
            open("k", "w"), os.kill(os.getpid(), 9)
        return model(batch[0]).square().mean()

    def loader(k):
        rows = torch.utils.data.TensorDataset(torch.arange(40.0).reshape(20, 2).cos() + k)
        return torch.utils.data.DataLoader(rows, 4, shuffle=True)

    ring = dm.Network("ring", agents=4)
    dm.solve(dm.Torch(model, None, loss, loader), network=ring, steps=80, **options)
    return model.state_dict()

model = torch.nn.Sequential(torch.nn.BatchNorm1d(2), torch.nn.Dropout(), torch.nn.Linear(2, 1))
torch.testing.assert_close(train(copy.deepcopy(model)), train(model, ranks=2), rtol=0, atol=0)
"""
SLOW_LINK = """
import numpy as np
from dolmpi.comm.link import Link
from dolmpi.runtime import assembly

assembly.slow_link = lambda world: Link(0.01, 100) if world.size > 1 else None
problem = dm.Custom(local, np.arange(64.0), np.ones(64))
"""
RUN = [*DOLMPI, "run", "spec.toml", "--out", "run"]


def pooled(agents):
    """The x of those agents' saddle point."""
    rows = np.array(agents) + 1
    return rows @ np.square(agents) / rows.sum() / 2


@pytest.fixture
def finish(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"spec.toml": SPEC, "own.py": OWN, "script.py": SCRIPT}.items():
        Path(name).write_text(text)

    def finish(*command, **env):
        with Job(*command, cwd=".", env={name: str(own) for name, own in env.items()}) as job:
            return job.finish()

    return finish


@pytest.fixture
def tolerant():
    """The user's own launcher, with ULFM."""
    if not has_ulfm():
        pytest.skip("needs Open MPI 5")
    return [*mpirun(4), "--with-ft", "ulfm", sys.executable, "script.py"]


def assert_unbroken():
    dm.run("spec.toml", out="whole", verbose=False)
    assert_same_run(Path("run"), Path("whole"))


def results():
    return [json.loads(path.read_text()) for path in sorted(Path().glob("result-*"))]


def test_the_run_outlives_rank_0(finish):
    code, out, errors = finish(*RUN, "-n", 2, "--json", ACTS={0: (800, "kill()")})
    assert code == 0 and json.loads(out)["steps"] == 900, errors
    if has_ulfm():
        assert errors.count("dolmpi: ") == 1 and "rank 0 died; the run goes on" in errors, errors
        assert manifest(Path("run"))["recoveries"]["ranks that died"] == ["0"]
    else:
        assert "restart 1 of 3" in errors, errors
    assert_unbroken()


@system
def test_survivors_keep_the_compression_that_was_chosen_for_the_run(finish):
    Path("own.py").write_text(OWN + SLOW_LINK)
    Path("spec.toml").write_text(SPEC + 'network.compression = "auto"\n')
    code, _, errors = finish(*RUN, "-n", 2, ACTS={1: (700, "kill()")})
    assert code == 0 and Path("done-1").exists(), errors
    assert "bit" in Path("run/spec.toml").read_text()
    assert "restart" not in errors or not has_ulfm(), errors
    assert np.load("run/solution.npz")["x"].mean() == pytest.approx(pooled(range(4)), abs=1e-3)


@system
def test_compressed_messages_under_way_do_not_change_the_outcome(finish):
    Path("spec.toml").write_text(SPEC + 'network.compression = "4bit"\nnetwork.delay = 1\n')
    code, _, errors = finish(*RUN, "-n", 3, ACTS={1: (700, "kill()")})
    assert code == 0 and Path("done-1").exists(), errors
    assert_unbroken()


@system
def test_a_script_with_no_folder_goes_on_from_copies_and_solves_again(finish, tolerant):
    code, _, errors = finish(*tolerant, ACTS={0: (700, "kill()"), 2: (700, "kill()")})
    assert code == 0 and "goes on from step" in errors and "from step 0" not in errors, errors
    whole = dm.run("spec.toml", verbose=False)
    wanted = {"x": whole.x.tolist(), "history": whole.history["consensus"].tolist()}
    assert results() == [wanted | {"missing": [], "hosted": 2}] * 2


@system
def test_no_survivor_passes_off_its_own_data_for_the_dead_ranks(finish, tolerant):
    code, _, errors = finish(*tolerant, ACTS={2: (700, "kill()")}, OWN_DATA=1)
    assert code and errors.count("the data of agent 2 is gone") == 1 and not results(), errors
    next(Path("runs").glob("rescued-*")).rename("run")
    assert saved_step(Path("run")) > 0
    result = dm.resume("run", runpy.run_path("own.py")["problem"], verbose=False)
    assert result.x == dm.run("spec.toml", verbose=False).x


@system
def test_by_choice_the_survivors_solve_their_own_problem(finish, tolerant):
    choice = {"ACTS": {0: (500, "kill()")}, "OPTIONS": {"lost_data": "continue"}}
    code, _, errors = finish(*tolerant, OWN_DATA=1, **choice)
    assert code == 0 and "lacks the data of agent 0" in errors, errors
    wanted = {"x": pytest.approx(pooled([1, 2, 3])), "missing": [0], "hosted": 1}
    assert [{key: each[key] for key in wanted} for each in results()] == [wanted] * 3


@system
def test_the_command_stops_for_a_lost_site_or_goes_on_with_fewer_ranks(finish):
    acts = {1: (500, "open('gone-1', 'w'); kill()")}
    code, _, errors = finish(*RUN, "-n", 2, "--set", "network.agents=2", ACTS=acts)
    assert code == 2 and errors.count("the data of agent 1 is gone") == 1, errors
    words = "resume", "run", "-n", 2, "--json", "--set", "checkpoint.lost_data=continue"
    code, out, errors = finish(*DOLMPI, *words)
    assert code == 0 and json.loads(out)["missing"] == [1], errors


@system
def test_a_frozen_rank_is_replaced(finish):
    acts = {1: (800, "os.kill(os.getpid(), signal.SIGSTOP)")}
    code, _, errors = finish(*RUN, "-n", 2, ACTS=acts, DOLMPI_STUCK_SECONDS=2)
    assert code == 0 and "rank 1" in errors and "no sign of life" in errors, errors
    assert ("restart" in errors) != has_ulfm()
    assert_unbroken()


@system
def test_a_rank_that_is_frozen_as_it_starts_is_replaced(finish):
    with Job(*RUN, "-n", 2, cwd=".", env={"DOLMPI_STUCK_SECONDS": "2"}) as job:
        job.until(lambda: job.rank(1), pause=0.005)
        job.send(job.rank(1), signal.SIGSTOP)
        code, _, errors = job.finish()
    assert code == 0 and "a rank was frozen; restart 1" in errors, errors
    assert_unbroken()


@system
def test_a_resume_that_is_stopped_as_it_starts_ends_cleanly(finish):
    assert finish(*RUN, "--set", "steps=10")[0] == 0
    with Job(*DOLMPI, "resume", "run", "-n", 2, "--steps", 10**7, cwd=".") as job:
        job.until(lambda: job.rank(1), pause=0.005)
        job.process.terminate()
        code, _, errors = job.finish()
    assert (code, manifest(Path("run"))["status"]) == (4, "interrupted"), errors


@system
def test_slow_survivors_make_way_for_all_the_ranks(finish):
    if not has_ulfm():
        pytest.skip("needs Open MPI 5")
    Path("own.py").write_text(OWN.replace("0.001 * bool(acts)", "0.002"))
    command = *RUN, "-n", 2, "--set", "steps=1000000"
    with Job(*command, cwd=".", env={"ACTS": "{1: (300, 'kill()')}"}) as job:
        job.until(lambda: job.output()[1].count("on 2 ranks") == 2)
        assert Path(f"/proc/{job.rank(1)}/comm").read_text() == "dolmpi-1\n"  # a forked one
        job.process.terminate()
        code, _, errors = job.finish()
    assert code == 4 and "on 1 rank" in errors and "the survivors are slower" in errors, errors


@system
def test_a_pytorch_model_that_is_trained_on_new_ranks_is_the_unbroken_one(finish):
    pytest.importorskip("torch")
    Path("script.py").write_text(TORCH)
    code, _, errors = finish(sys.executable, "script.py")
    assert code == 0 and ("rank 0 died" if has_ulfm() else "restart 1") in errors, errors


@system
def test_a_death_ends_a_users_own_loop_at_once(finish, tolerant):
    pytest.importorskip("torch")
    Path("script.py").write_text(
        "import os, torch, dolmpi as dm, own\n"
        "weight = torch.ones(3, requires_grad=True)\n"
        "optimizer = dm.Optimizer(torch.optim.SGD([weight], lr=0.1))\n"
        "for step in range(10**9):\n"
        "    optimizer.zero_grad(); weight.square().sum().backward(); optimizer.step()\n"
        "    if (step, own.rank) == (5, 1): own.kill()\n"
    )
    code, _, errors = finish(*mpirun(2), *tolerant[3:])
    assert code == 1 and errors.count("rank 1 died") == 1 and "Traceback" not in errors, errors
