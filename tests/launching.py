"""Starting real processes from tests, each under a timeout and with nothing left behind."""

import json
import subprocess
import sys

import pytest

from dolmpi.supervision.environment import launched_size
from dolmpi.supervision.launcher import find_launcher, launch_environment

TIMEOUT = 200
DOLMPI = [sys.executable, "-m", "dolmpi"]


def mpirun(ranks):
    return [find_launcher(), "-n", str(ranks)]


def launch(*command, cwd=None, env=None, timeout=TIMEOUT):
    """A CompletedProcess with text output. Launchers end their ranks when they get TERM."""
    command = [str(word) for word in command]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    env = launch_environment() | (env or {})
    with subprocess.Popen(command, cwd=cwd, env=env, text=True, **pipes) as process:
        try:
            out, err = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            process.terminate()
            try:
                process.communicate(timeout=15)
            finally:
                process.kill()
            raise
    return subprocess.CompletedProcess(command, process.returncode, out, err)


def dolmpi(*words, **options):
    return launch(*DOLMPI, *words, **options)


def torch_on_at_most(ranks):
    """For a module of tests on real ranks: torch, which is slow to load on many."""
    if (launched_size() or 1) > ranks:
        pytest.skip("torch is slow to load on so many ranks", allow_module_level=True)
    return pytest.importorskip("torch")


def outcome(done):
    """The JSON object of a command that succeeded."""
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
