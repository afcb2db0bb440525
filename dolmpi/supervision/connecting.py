"""Taking up an MPI communicator for a run."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from mpi4py import MPI

from dolmpi.comm import ulfm
from dolmpi.comm.mpi import MpiWorld
from dolmpi.comm.world import RanksLost, World
from dolmpi.errors import InputError
from dolmpi.supervision import segments
from dolmpi.supervision.early_exit import check_no_rank_has_exited
from dolmpi.supervision.environment import claim_rank, one_thread
from dolmpi.supervision.failure import end_job
from dolmpi.supervision.notifications import is_supervised, notify
from dolmpi.supervision.stalls import stuck_seconds


@contextmanager
def connect(comm: Any = None) -> Iterator[World]:
    """A private copy of the communicator, with a watchdog and one BLAS thread a rank."""
    comm = MPI.COMM_WORLD if comm is None else comm
    if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
        raise InputError(f"comm must be an mpi4py communicator that has this rank, not {comm!r}")
    claim_rank()
    if comm.size == 1:
        yield World()
        return
    if comm == MPI.COMM_WORLD:
        check_no_rank_has_exited()
    with ExitStack() as stack:
        world = MpiWorld(ulfm.duplicate(comm), end_job)
        stack.callback(world.close)
        if one_thread():
            from threadpoolctl import threadpool_limits

            stack.enter_context(threadpool_limits(1))
        with world.together():
            if world.size < comm.size:
                _refuse_fewer()
            # Open MPI 4 complains of files that are gone, and only the supervisor hides that.
            vendor, version = MPI.get_vendor()
            is_quiet = is_supervised() or vendor != "Open MPI" or version[0] >= 5
            if is_quiet and comm == MPI.COMM_WORLD:
                with world.adopt(world.comm.Split_type(MPI.COMM_TYPE_SHARED)) as node:
                    segments.unlink(node)
            limit = world.broadcast(stuck_seconds())
            if world.rank == 0:
                notify("joined")
            from dolmpi.supervision.watchdog import watching

            stack.enter_context(watching(world, limit))
        yield world


def _refuse_fewer() -> None:
    """The script may count on a rank for each site's data, and nothing would show one missing."""
    if is_supervised():
        end_job(RanksLost())
    raise InputError(
        "a rank has died before this run began; to make it on the others, "
        "pass comm=MPI.COMM_WORLD.Shrink()"
    )
