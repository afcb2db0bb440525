"""Refusing ranks that cannot find each other. Each would run the whole job alone, and exit 0."""

import sys
import time
from typing import Any, NoReturn

from dolmpi.errors import InputError
from dolmpi.supervision.environment import launched_by_srun, launched_rank, launched_size
from dolmpi.supervision.failure import BAD_INPUT
from dolmpi.supervision.library import NO_LIBRARY, Library, loaded_library

_SECONDS_FOR_RANK_0 = 3


def refuse_singletons(comm: Any) -> None:
    """Starts MPI. A communicator that the user chose to be small is no singleton."""
    try:
        from mpi4py import MPI
    except RuntimeError:  # what mpi4py raises where it finds no library
        _refuse(f"this process was started by an MPI launcher, but {NO_LIBRARY}")
    started = launched_size() or 1
    if (comm is None or comm == MPI.COMM_WORLD) and MPI.COMM_WORLD.size == 1 < started:
        library = loaded_library()
        _refuse(
            f"the launcher started {started} processes, but it does not suit {library.vendor} "
            f"{library.version}, so each would run the whole job alone; {_fix(library, started)}"
        )


def _fix(library: Library, ranks: int) -> str:
    if launched_by_srun() and library.srun_plugin:
        return f"start them with 'srun --mpi={library.srun_plugin}', or use 'dolmpi submit'"
    return (
        f"start them with that library's own mpiexec, which 'dolmpi doctor' names "
        f"and 'dolmpi run -n {ranks}' uses"
    )


def _refuse(message: str) -> NoReturn:
    """Rank 0 speaks for all. The others wait, as their exit may make the launcher kill it."""
    if launched_rank() == 0:
        raise InputError(message) from None
    time.sleep(_SECONDS_FOR_RANK_0)
    sys.exit(BAD_INPUT)
