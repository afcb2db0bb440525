"""What the ranks of `new_ranks` run. Its one argument is the folder of the call."""

import dataclasses
import os
import sys
import traceback
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle

from dolmpi.errors import InputError
from dolmpi.log import log
from dolmpi.supervision import failure
from dolmpi.supervision.joining import join
from dolmpi.supervision.notifications import notify
from dolmpi.supervision.signals import listening


def main(folder: Path) -> None:
    failure.recipients.append(partial(_hand_back_error, folder))
    with listening(), join() as world:
        import numpy as np

        from dolmpi.runtime import new_ranks, pickling
        from dolmpi.store.manifest import status_of

        call, trainable = pickling.load(folder / new_ranks.CALL)
        log.setLevel(call.log_level)
        out = call.outputs.out
        has_begun = new_ranks.last_written(out) != call.written_before
        has_begun = world.broadcast(has_begun and status_of(out) not in (None, "starting"))
        imported = set(sys.modules)
        result = (call.going_on if has_begun else call.work)(world, call.outputs)
        home = type(result.algorithm).__module__
        if home not in imported and not home.startswith("dolmpi."):
            cloudpickle.register_pickle_by_value(sys.modules[home])  # a file that the spec names
        if parts := world.gather(result.iterates):
            iterates = np.concatenate(parts)
            result = dataclasses.replace(result, iterates=iterates, hosted=range(len(iterates)))
            _write(folder / new_ranks.RESULT, (result, pickling.tensors_of(trainable)))
            notify("exit", 0)


def _hand_back_error(folder: Path, error: BaseException) -> None:
    """Only the first rank's counts. No class of mpi4py's may go, as its import would start MPI."""
    from dolmpi.runtime.new_ranks import ERROR

    trace, pickled = "".join(traceback.format_exception(error)), b""
    notes = [f"\nOn rank {failure.launched_rank()}:\n{trace}"]
    if isinstance(error, InputError):
        error, notes = InputError(str(error)), []
    if not type(error).__module__.startswith("mpi4py"):
        with suppress(Exception):
            pickled = cloudpickle.dumps(error)
    if not (folder / ERROR).exists():
        _write(folder / ERROR, (pickled, f"{type(error).__name__}: {error}", notes))


def _write(path: Path, value: Any) -> None:
    own = path.with_suffix(f".{os.getpid()}")
    own.write_bytes(cloudpickle.dumps(value))
    own.replace(path)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
