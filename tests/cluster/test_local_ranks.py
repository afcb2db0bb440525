"""What `-n` does on one machine: its ports, its cores, and a launcher that is stopped or killed."""

import os
import re
import signal
import sys
from pathlib import Path

import psutil
import pytest
from jobs import Job, manifest
from launching import DOLMPI

from dolmpi.supervision.reaper import Reaper
from dolmpi.supervision.segments import Segments

pytestmark = [
    pytest.mark.launches,
    pytest.mark.skipif(sys.platform != "linux", reason="finds a job's processes in /proc"),
]
system = pytest.mark.system

SPEC = """
steps = 1000000000
problem.kind = "own.py:problem"
network.agents = 2
algorithm.mu_x = 0.01
"""
OWN = """
import pathlib, time
import dolmpi as dm

def grad_x(x, y, noise):
    pathlib.Path("stepping").touch()
    time.sleep(0.01)
    return x + y

local = dm.Local(grad_x, lambda x, y, _: x, lambda rng: rng.random())
problem = dm.Custom(lambda k: local, 1.0, 1.0)
"""


@pytest.fixture
def job(tmp_path):
    """Two ranks that are taking steps."""
    (tmp_path / "spec.toml").write_text(SPEC)
    (tmp_path / "own.py").write_text(OWN)
    words = "run", "spec.toml", "--out", "run", "-n", 2, "--restarts", 0
    with Job(*DOLMPI, *words, cwd=tmp_path) as job:
        job.until((tmp_path / "stepping").exists)
        assert job.process.poll() is None, job.output()
        yield job


def ranks(job):
    return [psutil.Process(job.rank(number)) for number in range(2)]


def launchers(job):
    """The launcher and, with MPICH, the proxy between it and the ranks."""
    parents = ranks(job)[0].parents()
    return parents[: [parent.pid for parent in parents].index(job.process.pid)][::-1]


def segment_folder(job):
    return Path(ranks(job)[0].environ()["OMPI_MCA_btl_sm_backing_directory"])


def open_ports(processes):
    sockets = [each for process in processes for each in process.net_connections()]
    addresses = {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}
    return {address for address in addresses if address.ip not in ("127.0.0.1", "::1")}


def test_ranks_open_no_port_keep_their_cores_and_stop_with_a_stopped_launcher(job, tmp_path):
    assert open_ports(ranks(job)) <= open_ports(launchers(job))  # MPICH's ranks inherit one
    assert [set(rank.cpu_affinity()) for rank in ranks(job)] == [os.sched_getaffinity(0)] * 2
    for launcher in launchers(job):
        launcher.suspend()
    job.process.terminate()
    code, _, errors = job.finish()
    assert code == 4 and "has been continued" in errors and "-----" not in errors, errors
    assert manifest(tmp_path / "run")["status"] == "interrupted"


@system
@pytest.mark.parametrize("victims", ["launcher", "command", "launcher and command", "rank", "all"])
def test_a_kill_leaves_no_process_and_no_shared_memory(victims, job):
    maps = "".join(Path(f"/proc/{rank.pid}/maps").read_text() for rank in ranks(job))
    segments = set(map(Path, re.findall(r"/dev/shm/\S+", maps)))
    paths = [*segments, segment_folder(job)]
    assert segments
    if victims == "all":
        job.kill_all()
    else:
        pids = {"launcher": launchers(job)[0].pid, "command": job.process.pid, "rank": job.rank(1)}
        for victim in victims.split(" and "):
            job.send(pids[victim], signal.SIGKILL)
    code, _, errors = job.finish()
    assert code == (1 if victims in ("launcher", "rank") else -9), errors
    assert [path for path in paths if path.exists()] == []


@system
def test_a_launcher_that_is_killed_as_it_starts_leaves_no_folder(tmp_path):
    (tmp_path / "spec.toml").write_text(SPEC)
    with Job(*DOLMPI, "run", "spec.toml", "-n", 2, "--restarts", 0, cwd=tmp_path) as job:
        job.until(lambda: job.rank(0) and job.rank(1))
        folder = segment_folder(job)
        job.send(launchers(job)[0].pid, signal.SIGKILL)
        assert job.finish()[0] == 1 and not folder.exists()


def test_a_new_job_removes_the_shared_memory_of_dead_jobs_only():
    with Reaper() as reaper:
        jobs = [Segments(reaper), Segments(reaper)]
        living, dead = (Path(*set(job.make_folder().values())) for job in jobs)
        (dead / "sm_segment").touch()
        del jobs[1]
        Segments(reaper).make_folder()
        assert living.exists() and not dead.exists()
