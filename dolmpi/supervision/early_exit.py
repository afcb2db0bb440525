"""Noticing that one rank's script has ended while the others go on to a further run.

That rank would wait in MPI_Finalize, and they for it, for ever. So every rank enters one reduction
as it joins a run on the whole world, and once more as it ends.
"""

import sys
from functools import cache

import numpy as np
from mpi4py import MPI

from dolmpi.comm.mpi import before_finalize
from dolmpi.comm.waiting import wait_sleeping
from dolmpi.errors import InputError
from dolmpi.supervision.failure import end_job


def check_no_rank_has_exited() -> None:
    comm = _exit_comm()
    if comm and (leaver := _first_to_leave(comm, is_leaving=False)) < comm.size:
        end_job(InputError(f"rank {leaver}'s script has ended, but others start a run with it"))


@cache
def _exit_comm() -> MPI.Intracomm | None:
    comm = MPI.COMM_WORLD.Dup()
    # `python -m mpi4py` aborts the job at the very end of a failed script: nothing may wait before.
    if any(comm.allgather("mpi4py.run" in sys.modules)):
        return None
    before_finalize(lambda: _leave(comm))
    return comm


def _leave(comm: MPI.Intracomm) -> None:
    _first_to_leave(comm, is_leaving=True)
    comm.Free()


def _first_to_leave(comm: MPI.Intracomm, is_leaving: bool) -> int:
    first = np.array([comm.rank if is_leaving else comm.size])
    wait_sleeping(comm.Iallreduce(MPI.IN_PLACE, first, MPI.MIN))
    return int(first[0])
