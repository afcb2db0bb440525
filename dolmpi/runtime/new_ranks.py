"""`ranks=4`: making a run on ranks that a notebook or a script starts, and waits for.

The call goes to them through a private folder, and the result or the error comes back there.
`new_ranks_main` is what they run.
"""

import dataclasses
import pickle
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from multiprocessing.connection import Client, Listener
from pathlib import Path
from typing import Any, NamedTuple

from dolmpi.errors import InputError
from dolmpi.log import log
from dolmpi.runtime import pickling
from dolmpi.runtime.loop import Callback, Outputs, is_stop
from dolmpi.runtime.performing import Work
from dolmpi.runtime.result import Progress, Result
from dolmpi.store.names import RUN_MANIFEST
from dolmpi.supervision.failure import RESTARTS
from dolmpi.supervision.launcher import is_one_machine, launch
from dolmpi.supervision.reaper import Reaper

CALL, RESULT, ERROR = "call", "result", "error"


class Call(NamedTuple):
    work: Work
    going_on: Work  # from the run's folder, if the job had to be started again
    outputs: Outputs
    written_before: int | None  # when an earlier run last wrote to that folder
    log_level: int


def last_written(folder: Path | None) -> int | None:
    with suppress(OSError):
        return (folder / RUN_MANIFEST).stat().st_mtime_ns if folder else None
    return None


def on_new_ranks(ranks: int, work: Work, going_on: Work, outputs: Outputs) -> Result:
    signals: list[int] = []
    with ExitStack() as cleanup:
        reaper = cleanup.enter_context(Reaper())
        shared = None if is_one_machine() else Path.cwd()  # other hosts have their own /tmp
        folder = Path(tempfile.mkdtemp(prefix="dolmpi-", dir=shared))
        reaper.will_remove(str(folder))
        if outputs.callback:
            callback = cleanup.enter_context(_called_here(outputs.callback, folder / "callback"))
            outputs = dataclasses.replace(outputs, callback=callback)
        call = Call(work, going_on, outputs, last_written(outputs.out), log.level)
        trainable = _send(call, folder / CALL)
        code = launch(ranks, [str(folder)], RESTARTS, module=f"{__name__}_main", signals=signals)
        if not (folder / RESULT).exists():
            for number in signals[:1]:
                signal.raise_signal(number)
            raise _failure(folder / ERROR, code)
        result, trained = pickle.loads((folder / RESULT).read_bytes())
    for own, new in zip(pickling.tensors_of(trainable), trained, strict=True):
        own.copy_(new)
    return dataclasses.replace(result, signal=signals[0] if signals else result.signal)


def _send(call: Call, path: Path) -> list[Any]:
    try:
        return pickling.save(call, path)
    except OSError as error:
        raise InputError(f"cannot write the ranks' input in {path.parent}: {error}") from None
    except (pickle.PicklingError, TypeError, RuntimeError) as error:
        raise InputError(
            f"cannot send the problem to the ranks: {error}. Open files, locks and connections "
            "inside the function that needs them, or start the script with mpirun"
        ) from error


def _failure(path: Path, code: int) -> BaseException:
    if not path.exists():
        return RuntimeError(f"the ranks ended with exit code {code}, and without a result")
    pickled, summary, notes = pickle.loads(path.read_bytes())
    try:
        error = pickle.loads(pickled)
    except Exception:  # many exceptions cannot be made again from their arguments
        error = RuntimeError(summary)
    for note in notes:
        error.add_note(note)
    return error


@contextmanager
def _called_here(callback: Callback, address: Path) -> Iterator[Callback]:
    """A stand-in for rank 0 to call, so that the callback can plot, or add to the caller's list."""
    failures: list[BaseException] = []

    def answer(progress: Progress) -> bool:
        try:
            return is_stop(callback(progress))
        except BaseException as error:
            failures.append(error)
            return True

    def serve() -> None:
        while True:
            with suppress(EOFError, OSError), listener.accept() as rank:  # which may be killed
                if (progress := rank.recv()) is None:
                    return
                rank.send(answer(progress))

    with Listener(str(address), "AF_UNIX") as listener:
        (thread := threading.Thread(target=serve, daemon=True)).start()
        try:
            yield partial(_ask, str(address))
        finally:
            with Client(str(address)) as own:
                own.send(None)
            thread.join()
    for error in failures[:1]:
        raise error


def _ask(address: str, progress: Progress) -> bool:
    try:
        with Client(address) as caller:
            caller.send(progress)
            return caller.recv()
    except (EOFError, OSError):
        raise InputError("with ranks and a callback, rank 0 must be on the caller's host") from None
