"""`-n`: starting the ranks with the launcher that belongs to the MPI library in use."""

import os
import shutil
import sys
import sysconfig
from typing import NoReturn

from dolmpi.comm.environment import TERMINAL_WIDTH, one_thread
from dolmpi.errors import InputError

# Open MPI 5 and 4 need telling; MPICH ignores these and allows it all.
_PERMISSIONS = {
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


def find_launcher() -> str:
    """A wheel's launcher lies beside Python. Another one would start the ranks as strangers."""
    beside_python = [] if os.environ.get("MPI4PY_LIBMPI") else [sysconfig.get_path("scripts")]
    for folder in (*beside_python, None):
        for name in ("mpiexec", "mpirun"):
            if found := shutil.which(name, path=folder):
                return found
    raise InputError(
        "-n needs MPI, and there is no mpiexec; install dolmpi's openmpi or mpich extra, "
        "load your site's MPI module, or leave -n out to run in one process"
    )


def launch_environment() -> dict[str, str]:
    environment = _PERMISSIONS | dict(os.environ) | one_thread()
    if sys.stderr.isatty():
        environment[TERMINAL_WIDTH] = str(os.get_terminal_size(sys.stderr.fileno()).columns or 80)
    return environment


def launch(ranks: int, words: list[str]) -> NoReturn:
    launcher = find_launcher()
    command = [launcher, "-n", str(ranks), sys.executable, "-P", "-m", "dolmpi", *words]
    os.execve(launcher, command, launch_environment())
