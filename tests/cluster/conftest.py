import os
import shutil
import socket
import sysconfig
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from cluster import namespaces
from launching import launch

SLURM_LOCAL = Path(__file__).with_name("slurm-local")


def free_ports(count):
    """The first of several in a row, below those that the system hands out."""
    for first in range(20000 + os.getpid() % 1000 * 10, 32000, count):
        with suppress(OSError), ExitStack() as sockets:
            for port in range(first, first + count):
                sockets.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return first
    raise OSError("no ports are free")


@pytest.fixture(scope="module")
def slurm():
    """A private cluster of two nodes, to which SLURM's commands go while a module's tests run."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"], "/usr/sbin"])
    for program in ("munged", "slurmctld", "slurmd", "sbatch"):
        if not shutil.which(program, path=path):
            pytest.skip(f"needs {program}: install slurm-wlm, munge and libpmix-dev")
    if os.geteuid():
        pytest.skip("needs root, to start SLURM's daemons")
    if socket.gethostbyname(socket.gethostname()) != "127.0.0.1":
        pytest.skip("this host's name must resolve to 127.0.0.1, to keep SLURM on loopback")
    with tempfile.TemporaryDirectory(dir="/tmp") as parent, pytest.MonkeyPatch.context() as patch:
        Path(parent).chmod(0o755)  # munge insists
        for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_"))]:
            patch.delenv(name)
        settings = {"DIR": f"{parent}/slurm", "NODES": 2, "CPUS": 2, "PORT": free_ports(3)}
        for name, value in settings.items():
            patch.setenv(f"SLURM_LOCAL_{name}", str(value))
        patch.setenv("SLURM_CONF", f"{parent}/slurm/slurm.conf")
        patch.setenv("PATH", path)
        try:
            started = launch(SLURM_LOCAL, "up")
            assert started.returncode == 0, started.stderr
            yield
        finally:
            launch(SLURM_LOCAL, "down")


@pytest.fixture
def make_hosts():
    """Makes so many network namespaces for one test, or skips it."""
    with ExitStack() as cleanup:

        def make(count):
            try:
                return cleanup.enter_context(namespaces.hosts(count))
            except namespaces.Unavailable as reason:
                pytest.skip(str(reason))

        yield make
