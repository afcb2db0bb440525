"""Noticing that one rank's script has ended while the others go on to a run.

That rank would wait in MPI_Finalize, and they for it, for ever. So every rank enters one reduction
as it joins a run on the whole world, and once more as it ends. A rank that ends before its first
run cannot count on the others to call dolmpi at all, so it only leaves word with the launcher.
"""

import sys
from contextlib import suppress
from functools import cache

from mpi4py import MPI

from dolmpi.comm import ulfm
from dolmpi.comm.mpi import before_finalize
from dolmpi.comm.waiting import wait_sleeping
from dolmpi.errors import InputError
from dolmpi.supervision.environment import LEAVER
from dolmpi.supervision.failure import end_job

_LOOK_SECONDS = 1.0


def check_no_rank_has_exited() -> None:
    comm, size = _exit_comm(), MPI.COMM_WORLD.size
    if comm and (leaver := ulfm.least(comm, size)) < size:
        _refuse(leaver)


def leave_word() -> None:
    """As the script ends, on a rank that has joined no run on the whole world."""
    if not MPI.Is_finalized() and not _exit_comm.cache_info().currsize:
        with suppress(MPI.Exception):  # another has done so, or the launcher keeps no names
            MPI.Publish_name(LEAVER, str(MPI.COMM_WORLD.rank))


@cache
def _exit_comm() -> MPI.Comm | None:
    with suppress(MPI.Exception):  # a rank has died, and the others can do without it
        request = MPI.COMM_WORLD.Ibarrier()
        while not wait_sleeping(request, seconds=_LOOK_SECONDS):
            with suppress(MPI.Exception):  # none has left word
                _refuse(MPI.Lookup_name(LEAVER))
    comm = ulfm.duplicate(MPI.COMM_WORLD)
    # `python -m mpi4py` aborts the job at the very end of a failed script: nothing may wait before.
    if ulfm.least(comm, int("mpi4py.run" not in sys.modules)) == 0:
        return None
    before_finalize(lambda: _leave(comm))
    return comm


def _refuse(leaver: object) -> None:
    end_job(InputError(f"rank {leaver}'s script has ended, but others start a run with it"))


def _leave(comm: MPI.Comm) -> None:
    ulfm.least(comm, MPI.COMM_WORLD.rank)
    if ulfm.is_enabled():
        ulfm.finalize_without_waiting()
    comm.Free()
