"""Ending the job from a rank that has not started MPI.

It cannot simply exit. MPICH's launcher would let the others wait for it, and Open MPI's deadlocks
if one of them connects while it is ending the job. So a child starts MPI in the rank's place:
unlike the rank, it may block or crash in doing so, and the rank's error is still told.
"""

import select
import subprocess
import sys
from contextlib import suppress

from dolmpi.supervision.environment import LEAVER

_INIT_SECONDS, _ABORT_SECONDS = 5, 2
_CHILD = "from mpi4py import MPI; print(flush=True); MPI.COMM_WORLD.Abort(int(input()))"
_LEAVING = f"from mpi4py import MPI; MPI.Publish_name({LEAVER!r}, str(MPI.COMM_WORLD.rank))"


class AbortProxy:
    def __init__(self) -> None:
        """Returns once all ranks have started MPI, or have had some seconds to."""
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-c", _CHILD],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            close_fds=False,  # MPICH's launcher listens on one
        )
        assert self._child.stdout
        self._is_initialized = bool(select.select([self._child.stdout], [], [], _INIT_SECONDS)[0])

    def abort(self, code: int) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._child.communicate(b"%d\n" % code, _ABORT_SECONDS * self._is_initialized)
        self._child.kill()
        self._child.wait()  # MPICH misses a connection that closes after its rank has exited


def leave_word_by_proxy() -> None:
    """For a rank whose script has ended. Returns once all the others' have, or the job is ended."""
    nowhere = subprocess.DEVNULL
    with suppress(OSError):
        subprocess.run(
            [sys.executable, "-P", "-c", _LEAVING], stdout=nowhere, stderr=nowhere, close_fds=False
        )
