"""The MPI library that mpi4py finds, and the launchers that suit it."""

import json
import subprocess
import sys
from typing import NamedTuple

from dolmpi.errors import InputError

NO_LIBRARY = (
    "mpi4py finds no MPI library; install dolmpi's openmpi or mpich extra, "
    "or load your site's MPI module"
)
# Intel MPI needs a setting of the site's to start under srun, so it is left to its own launcher.
SRUN_PLUGINS = {"Open MPI": "pmix", "MPICH": "pmi2", "MVAPICH": "pmi2", "MVAPICH2": "pmi2"}

_SECONDS = 60
_MISSING = 3  # an exit code


class Library(NamedTuple):
    vendor: str
    version: str
    srun_plugin: str | None


def loaded_library() -> Library:
    """Imports MPI into this process."""
    from mpi4py import MPI

    vendor, version = MPI.get_vendor()
    is_cray = "CRAY MPICH" in MPI.Get_library_version()
    plugin = "cray_shasta" if is_cray else SRUN_PLUGINS.get(vendor)
    return Library(vendor, ".".join(map(str, version)), plugin)


def find_library() -> Library:
    """Asks another process, so that this one stays free of MPI and can start a launcher."""
    command = [sys.executable, "-P", "-m", __name__]
    done = subprocess.run(command, capture_output=True, text=True, timeout=_SECONDS)
    if done.returncode:
        is_missing = done.returncode == _MISSING
        raise InputError(NO_LIBRARY if is_missing else f"MPI does not load:\n{done.stderr}")
    return Library(*json.loads(done.stdout.splitlines()[-1]))


if __name__ == "__main__":
    import mpi4py

    mpi4py.rc.initialize = False
    try:
        print(json.dumps(loaded_library()))
    except RuntimeError:  # what mpi4py raises where it finds no library
        sys.exit(_MISSING)
