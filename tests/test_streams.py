"""How a command ends when its output is lost, or the user's code exits."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from jobs import manifest
from launching import DOLMPI, TIMEOUT, dolmpi, launch

import dolmpi as dm

system = pytest.mark.system
RANKS = [1, pytest.param(2, marks=[system, pytest.mark.launches])]

SPEC = "steps = 5\nproblem.kind = 'own.py:problem'\nnetwork.agents = 2\nalgorithm.mu_x = 0.1\n"
OWN = """
import sys, dolmpi as dm
{on_import}
def grad_x(x, y, _):
    {in_gradient}
    return y
problem = dm.Custom(lambda k: dm.Local(grad_x, lambda x, y, _: x), 1.0, 1.0)
"""
RUN = "run", "spec.toml", "--out", "run"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("spec.toml").write_text(SPEC)
    return lambda on_import="", in_gradient="": Path("own.py").write_text(OWN.format(**locals()))


def into_a_closed_pipe(*words, stream="stdout"):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe:
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream: pipe}
        return subprocess.run([*DOLMPI, *map(str, words)], text=True, timeout=TIMEOUT, **streams)


@pytest.mark.parametrize("word", ["--help", "--version"])
def test_a_closed_pipe_ends_a_command_quietly(word):
    done = into_a_closed_pipe(word)
    assert (done.returncode, done.stderr) == (141, "")


@pytest.mark.parametrize("ranks", RANKS)
def test_a_run_that_nobody_reads_is_saved(ranks, write):
    write(in_gradient="print('a' * 10000)")
    done = into_a_closed_pipe(*RUN, "-n", ranks)
    assert done.returncode == 141 and "Error" not in done.stderr, done.stderr
    assert manifest(Path("run"))["status"] == "finished"


def test_bad_input_keeps_its_exit_code_where_it_cannot_be_told():
    assert into_a_closed_pipe("nonsense", stream="stderr").returncode == 2


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("python", [[], ["-u"]])
def test_a_full_standard_output_gets_one_message(python):
    command = shlex.join([sys.executable, *python, "-m", "dolmpi", "--version"])
    done = launch("bash", "-c", f"{command} >/dev/full")
    message = "dolmpi: cannot write to standard output: No space left on device\n"
    assert (done.returncode, done.stderr) == (1, message)


def test_an_exit_in_a_gradient_is_an_error_in_a_script():
    local = dm.Local(lambda x, y, _: sys.exit(0), lambda x, y, _: x)
    with pytest.raises(RuntimeError, match=r"agent 0's code called sys.exit\(0\)"):
        dm.solve(dm.Custom(lambda k: local, 1.0, 1.0), dm.DOL(0.1))


@system
@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize("place", ["on_import", "in_gradient"])
def test_an_exit_in_the_users_code_fails_the_command(place, ranks, write):
    write(**{place: "sys.exit(0)"})
    done = dolmpi(*RUN, "-n", ranks)
    assert done.returncode == 1 and done.stderr.count("SystemExit: 0") == 1, done.stderr
