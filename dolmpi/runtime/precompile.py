"""Compiling the kernels that every run needs in a second process, while the first loads its data.

That process takes a few steps of a tiny problem, which leaves the kernels in the cache.
"""

import os
import subprocess
import sys
from contextlib import ExitStack, suppress

from dolmpi.comm.mixing import mix_in_place
from dolmpi.comm.world import World
from dolmpi.engine.jit import awaits_compiling

_IS_PRECOMPILING = "DOLMPI_PRECOMPILING"


def precompile(cleanup: ExitStack) -> None:
    """If the cache is cold. The run never waits for that process, and `cleanup` ends it."""
    if _IS_PRECOMPILING in os.environ or not awaits_compiling(mix_in_place):
        return
    command, nowhere = [sys.executable, "-P", "-m", __name__], subprocess.DEVNULL
    environment = os.environ | {_IS_PRECOMPILING: "1"}
    with suppress(OSError):
        child = subprocess.Popen(
            command, env=environment, stdin=nowhere, stdout=nowhere, stderr=nowhere
        )
        cleanup.callback(child.wait)
        cleanup.callback(child.kill)


def _take_a_few_steps() -> None:
    import gc

    import dolmpi as dm

    gc.disable()
    local = dm.Local(lambda x, y, _: x + y, lambda x, y, _: x - y)
    problem, ring = dm.Custom(lambda k: local, [1.0, 2.0], [3.0, 4.0]), dm.Network("ring", agents=3)
    for algorithm in (dm.DOL(0.1), dm.DOL()):
        dm.solve(problem, algorithm, ring, steps=20, verbose=False, comm=World())


if __name__ == "__main__":
    _take_a_few_steps()
