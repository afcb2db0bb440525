"""INT, TERM and USR1 ask a run to stop at the end of its stretch.

Where groups of ranks have a `comm` each, USR1 stops and saves every run. But it kills a rank that
is in the user's own code and has no handler, and the launcher then ends the others.
"""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol, TypeVar

from dolmpi.supervision.failure import INTERRUPTED, Stopped

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


class _Stoppable(Protocol):
    @property
    def signal(self) -> int:
        """The number of the signal that stopped the work, or 0."""


Outcome = TypeVar("Outcome", bound=_Stoppable)


class Interrupted(Stopped, KeyboardInterrupt):
    """Ctrl-C stopped the run, which is saved."""

    result: Any


class Terminated(Stopped, SystemExit):
    """TERM or USR1 stopped the run, which is saved."""

    result: Any


class Listener:
    """A signal handler. `heard` is the last signal's number, or 0."""

    heard = 0

    def __call__(self, number: int, _: Any) -> None:
        if number == self.heard == signal.SIGINT:
            raise KeyboardInterrupt
        self.heard = number
        if number == signal.SIGINT and os.isatty(2):
            with suppress(OSError):
                os.write(2, b"\ndolmpi: stopping; Ctrl-C again ends it at once\n")


@contextmanager
def listening() -> Iterator[Listener]:
    """Inside, stop signals are only noted. A nested use shares the outer one's listener."""
    outer = signal.getsignal(signal.SIGUSR1)
    if threading.current_thread() is not threading.main_thread():
        yield Listener()
    elif isinstance(outer, Listener):
        yield outer
    else:
        listener = Listener()
        before = {number: signal.signal(number, listener) for number in STOP_SIGNALS}
        try:
            yield listener
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)


def pass_on(result: Outcome) -> Outcome:
    """Let the signal that stopped a run reach the script: its own handler, or else its end."""
    if not result.signal:
        return result
    handler = signal.getsignal(result.signal)
    is_own = handler is not signal.default_int_handler and not isinstance(handler, Listener)
    if callable(handler) and is_own:
        handler(result.signal, None)
        return result
    stop = Interrupted() if result.signal == signal.SIGINT else Terminated(INTERRUPTED)
    stop.result = result
    raise stop


def _let_workers_end() -> None:
    """A forked worker inherits the listener, and its pool would wait for ever after a TERM."""
    if isinstance(signal.getsignal(signal.SIGTERM), Listener):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


os.register_at_fork(after_in_child=_let_workers_end)
