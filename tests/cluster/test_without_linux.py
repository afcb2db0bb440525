"""A simulation of macOS: commands must work without the files and calls that only Linux has."""

import os
import signal
import sys
from pathlib import Path

import pytest
from jobs import Job, assert_same_run, manifest, saved_step
from launching import DOLMPI, dolmpi, launch

pytestmark = [
    pytest.mark.system,
    pytest.mark.launches,
    pytest.mark.skipif(sys.platform != "linux", reason="simulates another system on Linux"),
]

SPEC = """
steps = 300
problem = {kind = "auc", data = "rows.csv", label = "b", batch = 4}
network.agents = 4
algorithm.mu_x = 0.01
checkpoint.every_seconds = 0
"""
ENDLESS = "--set=steps=1000000000", "--set=monitor.every=1000"


@pytest.fixture
def hidden(tmp_path, monkeypatch):
    """The variables that start the simulation."""
    monkeypatch.chdir(tmp_path)
    Path("spec.toml").write_text(SPEC)
    Path("rows.csv").write_text("a,b\n" + "".join(f"{n % 7},{n % 2}\n" for n in range(80)))
    Path("game.csv").write_text("1,-1\n-1,2\n")
    folders = Path(__file__).with_name("without_linux"), os.environ.get("PYTHONPATH")
    return {"PYTHONPATH": os.pathsep.join(map(str, filter(None, folders)))}


@pytest.mark.parametrize(
    "use", ["open('/proc/self/stat')", "ctypes.CDLL(None).prctl", "os.sched_getaffinity(0)"]
)
def test_the_simulation_hides_linux(use, hidden):
    command = sys.executable, "-c", f"import ctypes, os; __name__ = 'dolmpi.x'; {use}"
    assert [launch(*command, env=env).returncode for env in ({}, hidden)] == [0, 1]


def test_the_commands_work_and_give_the_same_run(hidden):
    for words in (
        "doctor",
        "check spec.toml",
        "run spec.toml --out run --set steps=100",
        "resume run --steps 300 -n 2",
        "predict run rows.csv",
        "sweep spec.toml --grid seed=1,2 -n 2",
        "game game.csv",
    ):
        done = dolmpi(*words.split(), env=hidden)
        assert done.returncode == 0 and "Traceback" not in done.stderr, done.stdout + done.stderr
    dolmpi("run", "spec.toml", "--out", "linux", "--set", "steps=100")
    dolmpi("resume", "linux", "--steps", 300)
    assert_same_run(Path("run"), Path("linux"))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_ranks_end_with_their_command(number, hidden):
    words = "run", "spec.toml", "--out", "run", "-n", 2, *ENDLESS
    with Job(*DOLMPI, *words, cwd=".", env=hidden) as job:
        job.until(lambda: saved_step(Path("run")) > 0)
        job.process.send_signal(number)
        code, _, errors = job.finish()
    if number == signal.SIGTERM:
        assert (code, manifest(Path("run"))["status"]) == (4, "interrupted"), errors
    else:
        assert code == -number, errors
