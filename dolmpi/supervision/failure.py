"""Ending the whole job when one rank fails. Left alone, the others would wait for it for ever."""

import atexit
import io
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import TracebackType
from typing import NoReturn

from dolmpi.comm.world import RanksLost
from dolmpi.errors import InputError
from dolmpi.memory import out_of_memory
from dolmpi.supervision.environment import is_launchers_child, launched_rank, launched_size
from dolmpi.supervision.notifications import is_supervised, notify

CRASHED, BAD_INPUT, DIVERGED, INTERRUPTED, STUCK, UNCONVERGED = range(1, 7)  # exit codes
RESTARTS = 3  # of a job whose ranks were killed, by default
EXIT_CODES = {
    "converged": 0,
    "finished": 0,
    "unconverged": UNCONVERGED,
    "diverged": DIVERGED,
    "interrupted": INTERRUPTED,
}

# Takes the error in place of standard error, as for the Python caller that started the ranks.
recipients: list[Callable[[BaseException], None]] = []


class Stopped(BaseException):
    """A signal stopped a run, which is saved and has said so."""


def end_job(error: BaseException) -> NoReturn:
    """Print the error and abort. Higher ranks wait first, so a common error is printed once."""
    rank = launched_rank()
    if isinstance(error, RanksLost):
        time.sleep(0.2 * min(rank, 10))
        whose = " and ".join(f"rank {each}" for each in error.args) or "a rank"
        report = f"dolmpi: {whose} died, and the others cannot go on here, so the job ends\n"
        abort("" if is_supervised() else report, CRASHED, may_restart=True)
    if type(error).__module__ == "mpi4py.MPI":  # let word of a death that caused it come first
        time.sleep(1)
    if rank:
        _aborter()  # rank 0 cannot abort until all have started MPI
        # Rank 0 may be slower to meet bad input that all ranks share.
        time.sleep((4 if isinstance(error, InputError) else 1) + 0.2 * min(rank, 10))
    if recipients and not isinstance(error, Stopped | KeyboardInterrupt):
        with suppress(OSError):
            recipients[0](error)
            abort("", CRASHED)
    if isinstance(error, InputError):
        abort(f"dolmpi: {error}\n", BAD_INPUT)
    if isinstance(error, MemoryError):
        abort(f"dolmpi: rank {rank} {out_of_memory(error)}\n", CRASHED)
    if isinstance(error, Stopped | KeyboardInterrupt):
        abort("", INTERRUPTED if isinstance(error, Stopped) else 130)
    trace = "".join(traceback.format_exception(error))
    abort(f"{trace}dolmpi: rank {rank} failed, so the job ends\n", CRASHED)


def abort(report: str, code: int, may_restart: bool = False) -> NoReturn:
    """`may_restart` is for what is no fault of the user's code."""
    # torch.distributed's exception hook holds back what it is given until it returns.
    stream = sys.__stderr__ if isinstance(sys.stderr, io.StringIO) else sys.stderr
    with suppress(OSError):
        print(report, end="", file=stream, flush=True)
        notify("lost" if may_restart else "exit", code)
        sys.stdout.flush()
    if abort_all := _aborter():
        time.sleep(0.05)  # MPICH's launcher drops output that it has not yet passed on
        abort_all(code)
    os._exit(code)


@cache
def _aborter() -> Callable[[int], None] | None:
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_initialized():
        from dolmpi.comm.ulfm import abort_all

        return None if mpi.Is_finalized() else abort_all
    from dolmpi.supervision.abort_proxy import AbortProxy

    with suppress(OSError):  # the error may be that no process can be started
        return AbortProxy().abort
    return None


def guard_script() -> None:
    """Under a launcher, make an uncaught exception in the user's script end every rank.

    And a rank that has finished outlives USR1, or its death would end others that are saving.
    """

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        end_job(error)

    if launched_size() not in (None, 1):
        sys.excepthook = hook
        # Else numba has colorama, if it is installed, end each rank's output with an escape code.
        os.environ.setdefault("NUMBA_DISABLE_ERROR_MESSAGE_HIGHLIGHTING", "1")
        atexit.register(_leave_word, os.getpid())
        atexit.register(signal.signal, signal.SIGUSR1, signal.SIG_IGN)


def _leave_word(process: int) -> None:
    """That this rank's script has ended, for ranks that would wait for it in their first run."""
    if os.getpid() != process or is_supervised():
        return
    if mpi := sys.modules.get("mpi4py.MPI"):
        if mpi.Is_initialized():
            from dolmpi.supervision.early_exit import leave_word

            leave_word()
    elif launched_size() and is_launchers_child():
        from dolmpi.supervision.abort_proxy import leave_word_by_proxy

        leave_word_by_proxy()
