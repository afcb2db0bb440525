"""Real jobs: signals, restarts, stuck ranks and what the user sees of them."""

import json
import signal
import sys
from pathlib import Path

import pytest
from jobs import Job, assert_same_run, manifest, saved_step
from launching import DOLMPI, launch, mpirun

import dolmpi as dm

pytestmark = [
    pytest.mark.launches,
    pytest.mark.skipif(sys.platform != "linux", reason="finds a job's processes in /proc"),
]
system = pytest.mark.system

LOOPING = """
import numba
import dolmpi as dm

@numba.njit
def gradient(x, y, agent):
    while agent == 1 and x < 0.5:
        pass
    return 1.0

problem = dm.Custom(lambda k: dm.Local(gradient, gradient, data=k), 1.0, 1.0)
"""
SPEC = """
steps = 300
problem.kind = "own.py:problem"
network.agents = 2
algorithm.mu_x = 0.1
checkpoint.every_seconds = 0
"""
# In its 200th call, one agent's gradient runs the statement in ACT.
OWN = """
import ctypes, os, resource, signal, time
import dolmpi as dm

def compute(seconds):
    '''Keep the GIL and a core, as a long call into C does.'''
    began = time.process_time()
    sum(range(10**6))
    sum(range(int(10**6 * seconds / (time.process_time() - began))))

def local(k):
    calls = []
    exec(os.environ.get("LOAD", "") if k else "")

    def grad_x(x, y, noise):
        calls.append(None)
        if len(calls) == 200 and k == int(os.environ.get("AGENT", 1)):
            exec(os.environ.get("ACT", ""))
        return y + noise

    return dm.Local(grad_x, lambda x, y, _: x, lambda rng: rng.random())

problem = dm.Custom(local, 1.0, 1.0)
"""
RUN = [*DOLMPI, "run", "spec.toml", "--out", "run"]
ENDLESS = ["--set", "steps=1000000000", "--set", "monitor.every=1000"]
KILL = "os.kill(os.getpid(), 9)"


@pytest.fixture
def start(tmp_path):
    (tmp_path / "spec.toml").write_text(SPEC)
    (tmp_path / "own.py").write_text(OWN)
    return lambda *command, **env: Job(*command, cwd=tmp_path, env=env)


@pytest.fixture
def finish(start):
    def finish(*command, **env):
        with start(*command, **env) as job:
            return job.finish()

    return finish


def assert_unbroken(folder):
    changes = {"steps": manifest(folder / "run")["steps"]}
    dm.run(folder / "run/spec.toml", changes, out=folder / "whole", verbose=False)
    assert_same_run(folder / "run", folder / "whole")


@pytest.mark.parametrize(
    ("way", "number"),
    [
        ("-n", signal.SIGINT),
        pytest.param("-n at once", signal.SIGTERM, marks=system),
        pytest.param("mpirun", signal.SIGUSR1, marks=system),
        pytest.param("one rank", signal.SIGTERM, marks=system),
    ],
)
def test_a_signal_stops_all_ranks_at_one_step(way, number, start, tmp_path):
    command = [*mpirun(2), *RUN] if way == "mpirun" else [*RUN, "-n", 2]
    with start(*command, *ENDLESS, "--json") as job:
        job.until(lambda: job.rank(1))
        job.until(lambda: way == "-n at once" or saved_step(tmp_path / "run") > 0)
        job.send(job.rank(1) if way == "one rank" else job.process.pid, number)
        code, out, errors = job.finish()
    assert code == 4 and "to go on: dolmpi resume run -n 2" in errors, errors
    assert way == "mpirun" or "-----" not in errors
    steps = json.loads(out)["steps"]
    assert saved_step(tmp_path / "run") == steps
    dm.resume(tmp_path / "run", steps=steps + 25, verbose=False)
    assert_unbroken(tmp_path)


@system
def test_ranks_that_are_all_killed_are_restarted(finish, tmp_path):
    once = f"os.path.exists('once') or (open('once', 'w'), os.kill(launcher, 9), {KILL})"
    act = f"launcher = int(os.environ['DOLMPI_LAUNCHER']); {once}"
    code, out, errors = finish(*RUN, "-n", 2, "--json", ACT=act)
    assert code == 0 and "restart 1 of 3" in errors and "resuming from step" in errors, errors
    assert json.loads(out)["steps"] == 300
    assert_unbroken(tmp_path)


@system
def test_restarts_are_bounded(finish):
    code, _, errors = finish(*RUN, "-n", 2, "--restarts", 1, LOAD=KILL)
    assert code == 1 and errors.count("restart") == 1 and "so the job ends" in errors, errors


@system
@pytest.mark.parametrize("act", ["1 / 0", "os._exit(1)", "ctypes.string_at(0)"])
def test_an_error_in_the_users_code_is_not_retried(act, finish):
    code, _, errors = finish(*RUN, "-n", 2, ACT=act)
    assert code == 1 and "restart" not in errors and "goes on" not in errors, errors
    assert errors.count("ZeroDivisionError") == (act == "1 / 0")


def test_bad_input_gives_one_line(finish):
    code, out, errors = finish(*RUN, "-n", 2, "--set", "algorithm.mu=1")
    assert (code, out, len(errors.splitlines())) == (2, "", 1) and "'mu'" in errors, errors


@system
def test_divergence_has_its_exit_code(finish):
    assert finish(*RUN, "-n", 2, "--set", "algorithm.mu_x=5")[0] == 3


@pytest.mark.parametrize(
    ("agent", "act"),
    [
        (0, "os.kill(os.getpid(), signal.SIGSTOP)"),
        pytest.param(1, "time.sleep(999)", marks=system),
        pytest.param(0, "ctypes.PyDLL(None).sleep(999)", marks=system),  # with the GIL
        pytest.param(1, "while True: pass", marks=system),
        pytest.param(1, "sum(range(10**15))", marks=system),  # with the GIL
    ],
)
def test_a_stuck_rank_is_named(agent, act, finish):
    flags = ["--restarts", 0] * ("SIGSTOP" in act)  # or a frozen rank is replaced
    stuck = {"ACT": act, "AGENT": str(agent), "DOLMPI_STUCK_SECONDS": "1"}
    code, _, errors = finish(*RUN, "-n", 2, *flags, **stuck)
    assert code == 5 and errors.count("is stuck") == 1, errors
    assert f"rank {agent} is stuck" in errors and "restart" not in errors


@system
def test_an_endless_loop_in_a_numba_gradient_is_found(finish, tmp_path):
    (tmp_path / "own.py").write_text(LOOPING)
    code, _, errors = finish(*RUN, "-n", 2, DOLMPI_STUCK_SECONDS="1")
    assert code == 5 and errors.count("is stuck") == 1 and "rank 1 is stuck" in errors, errors


@system
def test_slow_gradients_and_slow_loading_are_not_stuck(finish):
    slow = {"ACT": "compute(3)", "LOAD": "time.sleep(3); compute(2)", "DOLMPI_STUCK_SECONDS": "1"}
    code, _, errors = finish(*RUN, "-n", 2, **slow)
    assert code == 0, errors


@system
@pytest.mark.parametrize("way", ["a second Ctrl-C", "kill -9"])
def test_ranks_do_not_outlive_the_command(way, start, tmp_path):
    with start(*RUN, "-n", 2, ACT="open('blocked', 'w'); time.sleep(999)") as job:
        job.until((tmp_path / "blocked").exists)
        if way == "kill -9":
            job.process.kill()
        else:
            job.process.send_signal(signal.SIGINT)
            job.until(lambda: "Ctrl-C again" in job.output()[1])
            job.process.send_signal(signal.SIGINT)
        assert job.finish()[0] == (-9 if way == "kill -9" else 130)
    dm.resume(tmp_path / "run", verbose=False)
    assert_unbroken(tmp_path)


@system
def test_a_full_disk_does_not_hang_the_ranks(finish, tmp_path):
    full = "resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))"
    code, out, errors = finish(*RUN, "-n", 2, ACT=full, AGENT="0")
    assert code == 1 and "NOT saved" in out and "File too large" in errors, errors
    assert 0 < saved_step(tmp_path / "run") < 300
    dm.resume(tmp_path / "run", verbose=False)
    assert_unbroken(tmp_path)


@system
def test_a_signal_ends_a_script_on_all_ranks(finish, tmp_path):
    script = (
        "import dolmpi as dm, own\n"
        "for trial in 'ab':\n"
        "    dm.solve(own.problem, dm.DOL(0.1), steps=10**6, out=trial)"
    )
    act = "signal.raise_signal(signal.SIGINT)"
    code, _, errors = finish(*mpirun(2), sys.executable, "-c", script, ACT=act)
    assert code == 4 and "Traceback" not in errors, errors
    assert manifest(tmp_path / "a")["status"] == "interrupted" and not (tmp_path / "b").exists()


@system
@pytest.mark.timeout(900)
def test_the_fault_campaign():
    done = launch(sys.executable, Path(__file__).with_name("campaign.py"), timeout=800)
    assert done.returncode == 0 and "all 15 rounds passed" in done.stdout, done.stdout + done.stderr
