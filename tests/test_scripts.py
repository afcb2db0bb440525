"""Users' own scripts: how they fail, and what they may do around a run."""

import gc
import sys
import weakref

import numpy as np
import pytest
from launching import launch, mpirun

import dolmpi as dm

THREADS = """
from concurrent.futures import ThreadPoolExecutor
import dolmpi as dm
from mpi4py.MPI import COMM_WORLD

def solve(seed, comm):
    ring = dm.Network("ring", agents=4)
    return dm.solve(dm.Bilinear(), dm.DOL(0.1), ring, seed=seed, comm=comm).x.tolist()

jobs = range(4), [COMM_WORLD.Dup() for _ in range(4)]
with ThreadPoolExecutor(4) as pool:
    assert list(pool.map(solve, *jobs)) == list(map(solve, *jobs))
"""
CHILD = """
import subprocess, sys, dolmpi as dm
if dm.solve(dm.Bilinear(), dm.DOL(0.1), steps=10, out="run").hosted.start:
    subprocess.run([sys.executable, "-m", "dolmpi", "report", "run", "--figures"], check=True)
"""
SIGNALLED = """
import os, signal, time, dolmpi as dm
from mpi4py.MPI import COMM_SELF, COMM_WORLD

def signal_both(progress):
    time.sleep(2)  # for the other rank to finish
    for process in processes:
        os.kill(process, signal.SIGUSR1)
    time.sleep(2)  # for the launcher to act on its death

processes = COMM_WORLD.allgather(os.getpid())
if COMM_WORLD.rank:
    dm.solve(dm.Bilinear(), dm.DOL(0.1), comm=COMM_SELF, out="run", callback=signal_both)
"""


@pytest.mark.launches
def test_a_scripts_own_exception_ends_the_job():
    script = "import dolmpi\nfrom mpi4py.MPI import COMM_WORLD as c\n1 / c.rank\nc.Barrier()"
    done = launch(*mpirun(2), sys.executable, "-c", script)
    assert done.returncode == 1 and done.stderr.count("ZeroDivisionError") == 1


@pytest.mark.launches
@pytest.mark.parametrize(
    ("failing", "pause"),
    [([0], 0), ([2], 0), ([0, 1, 2], 0), ([1], 600)],
    ids=["rank 0", "another", "all", "while the others load"],
)
def test_an_exception_before_mpi_has_started_ends_the_job(failing, pause):
    script = f"""
import time, dolmpi as dm
from dolmpi.supervision.environment import launched_rank
assert launched_rank() not in {failing}
time.sleep({pause})
dm.solve(dm.Bilinear(), dm.DOL(0.1), steps=1)
"""
    done = launch(*mpirun(3), sys.executable, "-c", script, timeout=60)
    assert done.returncode != 0 and done.stderr.count("AssertionError") == 1, done.stderr
    assert f"rank {failing[0]} failed" in done.stderr


@pytest.mark.launches
@pytest.mark.parametrize(
    ("between", "code"),
    [
        ("if result.hosted.start: sys.exit()", 2),
        ("if not result.hosted.start: sys.modules['mpi4py.MPI'].Finalize()\nsys.exit()", 0),
    ],
    ids=["one rank leaves", "all leave in their own way"],
)
def test_a_script_that_ends_between_runs_leaves_no_rank_waiting(between, code):
    solve = "result = dm.solve(dm.Bilinear(), dm.DOL(0.1), steps=1, verbose=False)"
    script = "\n".join(["import sys, dolmpi as dm", solve, between, solve])
    done = launch(*mpirun(2), sys.executable, "-c", script)
    assert done.returncode == code, done.stderr
    assert done.stderr.count("rank 1's script has ended") == bool(code)


@pytest.mark.launches
@pytest.mark.system
@pytest.mark.parametrize(("mpi", "code"), [("", 0), ("", 3), ("import mpi4py.MPI", 0)])
def test_a_lone_exit_before_the_first_run_leaves_no_rank_waiting(mpi, code):
    script = f"""
import sys, dolmpi as dm
from dolmpi.supervision.environment import launched_rank
{mpi}
launched_rank() and sys.exit({code})
dm.solve(dm.Bilinear(), dm.DOL(0.1), steps=1)
"""
    done = launch(*mpirun(2), sys.executable, "-c", script, timeout=60)
    assert done.returncode == 2 and done.stderr.count("rank 1's script has ended") == 1, done.stderr


@pytest.mark.launches
@pytest.mark.system
def test_a_script_that_makes_no_run_ends_quietly():
    done = launch(*mpirun(3), sys.executable, "-c", "import dolmpi", timeout=60)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.launches
def test_mpi4pys_own_runner_still_aborts_on_a_failed_exit():
    solve = "import dolmpi as dm; dm.solve(dm.Bilinear(), dm.DOL(0.1), steps=1)"
    script = f"from mpi4py.MPI import COMM_WORLD as c; {solve}; c.rank and exit(3); c.Barrier()"
    assert launch(*mpirun(2), sys.executable, "-m", "mpi4py", "-c", script).returncode != 0


@pytest.mark.launches
@pytest.mark.parametrize("ranks", [1, 2])
def test_runs_in_threads_equal_runs_in_turn(ranks):
    done = launch(*mpirun(ranks), sys.executable, "-c", THREADS)
    assert done.returncode == 0, done.stderr


@pytest.mark.launches
def test_a_rank_can_call_the_command(tmp_path):
    done = launch(*mpirun(2), sys.executable, "-c", CHILD, cwd=tmp_path)
    assert done.returncode == 0 and list(tmp_path.glob("run/**/*.pdf")), done.stderr


@pytest.mark.launches
def test_a_finished_rank_lets_the_others_save_on_a_signal(tmp_path):
    done = launch(*mpirun(2), sys.executable, "-c", SIGNALLED, cwd=tmp_path)
    assert (tmp_path / "run" / "solution.npz").exists(), done.stderr


@pytest.mark.parametrize("algorithm", [dm.DOL(), dm.DOL(0.1, tracking=True)])
def test_a_finished_run_frees_its_memory_without_the_collector(algorithm, tmp_path):
    held = []

    def agent(k):
        held.append(weakref.ref(data := np.ones(3)))
        return dm.Local(lambda x, y, b: x + b * y, lambda x, y, b: b * x - y, data=data)

    problem, ring = dm.Custom(agent, np.ones(3), np.ones(3)), dm.Network("ring", agents=3)
    dm.solve(problem, algorithm, ring, steps=5, out=tmp_path / "a")  # numba's compiler has cycles
    held.clear()
    gc.disable()
    try:
        dm.solve(problem, algorithm, ring, steps=5, out=tmp_path / "b")
        assert [reference() for reference in held] == [None] * 3
    finally:
        gc.enable()
