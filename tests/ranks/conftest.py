"""These tests run on real ranks, under pytest-mpi. tests/test_ranks.py launches them."""

import atexit
import sys

import pytest


def pytest_ignore_collect(config):
    return None if config.getoption("--with-mpi") else True


def pytest_sessionfinish(session, exitstatus):
    """A rank that has failed ends the job, before `dm.Optimizer` can wait for the others."""
    if exitstatus and session.config.getoption("--with-mpi"):
        atexit.register(sys.modules["mpi4py.MPI"].COMM_WORLD.Abort, 1)
        atexit.register(sys.stdout.flush)


@pytest.fixture
def world():
    from mpi4py import MPI

    return MPI.COMM_WORLD


@pytest.fixture
def alone():
    """A communicator on which this rank runs every agent by itself."""
    from mpi4py import MPI

    return MPI.COMM_SELF


@pytest.fixture(params=["window", "collective"])
def either_transport(request, monkeypatch):
    """Ranks of one node share memory, unless they are told to send messages as between nodes."""
    monkeypatch.setenv("DOLMPI_SHARED_MEMORY", str(int(request.param == "window")))


@pytest.fixture
def common_path(world, tmp_path):
    """Rank 0's temporary folder."""
    return world.bcast(tmp_path)


@pytest.fixture(params=["window", "collective", "numpy", "torch"])
def each_engine(request, monkeypatch, world):
    """The compiled executor on both transports, and the plain one on both kinds of array."""
    if request.param == "torch":
        _need_torch(world)
    monkeypatch.setenv("DOLMPI_SHARED_MEMORY", str(int(request.param == "window")))
    monkeypatch.setenv("DOLMPI_EXECUTOR", request.param * (request.param in ("numpy", "torch")))


@pytest.fixture(params=["compiled", "numpy", "torch"])
def each_executor(request, monkeypatch, world):
    if request.param == "torch":
        _need_torch(world)
    monkeypatch.setenv("DOLMPI_EXECUTOR", request.param)


def _need_torch(world):
    if world.size > 2:
        pytest.skip("torch is slow to load on many ranks, and two show as much")
    pytest.importorskip("torch")
