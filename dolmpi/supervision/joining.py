"""Finding the ranks that a run has. One process does without MPI."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dolmpi.comm.world import World
from dolmpi.supervision.environment import launched_size


@contextmanager
def join(comm: Any = None) -> Iterator[World]:
    """The ranks of `comm`, or of the launcher that started this process, `together`."""
    if isinstance(comm, World):
        with comm.together():
            yield comm
    elif comm is None and launched_size() in (None, 1) and "mpi4py.MPI" not in sys.modules:
        yield World()
    else:
        from dolmpi.supervision.singletons import refuse_singletons

        refuse_singletons(comm)
        from dolmpi.supervision.connecting import connect

        with connect(comm) as world, world.together():
            yield world
