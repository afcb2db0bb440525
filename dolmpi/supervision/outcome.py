"""What one launch of the ranks comes to, from what they notify and how their launcher ends."""

import math
import re
import signal
import time
from typing import Any

from dolmpi.supervision.failure import BAD_INPUT, CRASHED, EXIT_CODES
from dolmpi.supervision.stalls import SLOW_FACTOR

_OWN_CODES = BAD_INPUT, *EXIT_CODES.values()
_KILLS = [128 + number for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)]
_KILLED = (9, 128 + 9, -9)  # as MPICH and Open MPI report a rank, and Python the launcher
_ABORT = re.compile(rb"MPI_ABORT|Abort\(\d+\)")
_LAST_WORDS_SECONDS = _AFTERMATH_SECONDS = 3


class Launch:
    def __init__(self, limit: float) -> None:
        """`limit` is the time for which a rank may be stuck."""
        self._limit = limit
        self.notified: dict[str, Any] = {}  # the first value of each subject
        self.code: int | None = None  # once it is settled
        self.trouble = ""  # why the ranks may be started again; or what else ended them
        self.may_restart = False
        # Ranks cannot watch each other as they start and as they end.
        self.deadline = time.monotonic() + SLOW_FACTOR * max(limit, 6)
        self.has_deaths = False
        self._killed_at = -math.inf
        self._first_exit: int | None = None

    @property
    def is_over(self) -> bool:
        """Whether the ranks are to be ended now."""
        return bool(self.trouble) or time.monotonic() > self.deadline

    @property
    def is_late(self) -> bool:
        """Whether they have missed a deadline for no known reason."""
        is_explained = self.trouble or self.has_deaths or self._first_exit is not None
        return not is_explained and time.monotonic() > self.deadline

    def hear(self, subject: str, value: Any) -> None:
        is_first = subject not in self.notified
        self.notified.setdefault(subject, value)
        if subject == "joined" and is_first and self._first_exit is None:
            self.deadline = math.inf
        elif self.code is not None:
            if subject == "ended" and value[1] in _KILLS:  # MPI may never finalize now
                self.has_deaths = True
                self._end_within(_LAST_WORDS_SECONDS)
        elif subject == "exit":
            self.code = value
            self._end_within(_LAST_WORDS_SECONDS if self.has_deaths else max(self._limit, 10))
        elif subject == "lost":
            self.lose("a rank was killed" if value == CRASHED else "a rank was frozen", value)
        elif subject == "fewer":
            self.lose("there are fewer agents now")
        elif subject == "short":
            self.lose("the survivors are slower")
        elif subject == "ended":
            self._on_end(*value)

    def lose(self, trouble: str, code: int = CRASHED) -> None:
        self.code, self.trouble, self.may_restart = code, trouble, True

    def conclude(self, returncode: int, withheld: bytes, is_reported: bool) -> None:
        """Once the launcher has ended. `is_reported` is whether ranks notify their ends."""
        if self.code is not None:
            return
        has_begun = is_reported and "joined" in self.notified and not _ABORT.search(withheld)
        if self._first_exit is not None:
            self.code = self._first_exit or CRASHED
        elif self.has_deaths or returncode in _KILLED:
            self.lose("a rank was killed")
        elif has_begun:
            self.lose("a host was lost")
        elif returncode in _OWN_CODES and (returncode or not is_reported):
            self.code = returncode

    def _on_end(self, rank: int, code: int) -> None:
        if code in _KILLS:
            self.has_deaths, self._killed_at = True, time.monotonic()
            if "surviving" not in self.notified and self._first_exit is None:
                self.lose(f"rank {rank} was killed")
        elif code > 128 and time.monotonic() < self._killed_at + _AFTERMATH_SECONDS:
            # Open MPI can crash if it hears of a death while it makes a communicator.
            self.lose("a rank was killed, and MPI failed on the others")
        elif code in _OWN_CODES:  # rank 0 may have yet to say why
            self._first_exit = self._first_exit or code
            self._end_within(_LAST_WORDS_SECONDS)
        else:
            is_signal = code - 128 in signal.valid_signals()
            how = signal.strsignal(code - 128) if is_signal else f"exit code {code}"
            self.code, self.trouble = CRASHED, f"rank {rank} crashed ({how})"

    def _end_within(self, seconds: float) -> None:
        self.deadline = min(self.deadline, time.monotonic() + seconds)
