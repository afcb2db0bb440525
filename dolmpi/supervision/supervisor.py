"""The parent of a job started with `-n`: it relays output, and turns signals into clean stops."""

import math
import os
import signal
import subprocess
import sys
import time
from typing import Any

from dolmpi.log import log
from dolmpi.supervision.failure import BAD_INPUT, CRASHED, EXIT_CODES, STUCK
from dolmpi.supervision.notifications import SUPERVISED
from dolmpi.supervision.reaper import END_SIGNAL, GRACE_SECONDS, Reaper
from dolmpi.supervision.relay import Relay
from dolmpi.supervision.segments import Segments
from dolmpi.supervision.stalls import SLOW_FACTOR, STUCK_SECONDS, stuck_seconds

_KILLED = (9, 128 + 9, -9)  # as MPICH and Open MPI report a rank, and Python the launcher
_ABORTED = 128 + signal.SIGINT
_INSPECTION_SECONDS = 1.0


class Supervisor:
    def __init__(self, launcher: str, ranks: int, saves: bool) -> None:
        """`saves` is whether the ranks listen for stop signals from the time that they join."""
        self._launcher, self._ranks, self._saves = launcher, ranks, saves
        self._limit = stuck_seconds()
        self._signals: list[int] = []
        self.folder: str | None = None
        self.was_killed = False
        numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            numbers.append(signal.SIGHUP)
        for number in numbers:
            signal.signal(number, lambda number, _: self._signals.append(number))

    @property
    def is_stopping(self) -> bool:
        return bool(self._signals)

    def run(self, arguments: list[str], environment: dict[str, str], one_machine: bool) -> int:
        """Run Python with the arguments on every rank, to the end. Gives the exit code."""
        with Reaper() as reaper:
            self._segments = Segments(reaper, self._ranks)
            folders = self._segments.make_folder() if one_machine else {}
            return self._run(arguments, folders | environment, reaper)

    def _run(self, arguments: list[str], environment: dict[str, str], reaper: Reaper) -> int:
        self._notified: dict[str, Any] = {}
        # Ranks cannot watch each other as they start and as they end.
        self._deadline = time.monotonic() + SLOW_FACTOR * max(self._limit, 6)
        process = subprocess.Popen(
            [self._launcher, "-n", str(self._ranks), sys.executable, *arguments],
            env=environment | {SUPERVISED: "1"},
            stdin=subprocess.DEVNULL if os.isatty(0) else None,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,  # on Ctrl-C a launcher would kill its ranks before they save
            preexec_fn=lambda: signal.signal(END_SIGNAL, signal.SIG_DFL),  # nohup has it ignored
        )
        reaper.will_end(process.pid)
        from dolmpi.supervision.process_tree import ProcessTree  # loads while the ranks start

        self._tree = ProcessTree(process.pid, arguments)
        with process, Relay(process, self._on_notification) as self._relay:
            try:
                forced = self._monitor(process)
            finally:
                _end(process)
                reaper.will_end(None)
                self._tree.kill()
        code = self._notified.get("exit", forced)
        self.was_killed = code is None and process.returncode in _KILLED
        if code is not None:
            return code
        if process.returncode in (BAD_INPUT, *EXIT_CODES.values()):
            return process.returncode
        if self.is_stopping:
            return _ABORTED
        if not self.was_killed:
            self._relay.show_withheld()
        return CRASHED

    def _monitor(self, process: subprocess.Popen[bytes]) -> int | None:
        """Until the launcher ends, or has to be ended with the exit code that this gives."""
        is_announced = is_forwarded = False
        inspected = time.monotonic()
        while process.poll() is None:
            self._relay.pump()
            is_listening = ("joined" if self._saves else "listening") in self._notified
            if self._signals.count(signal.SIGINT) > 1:
                return _ABORTED
            if self.is_stopping and not is_listening and not self._saves:
                return _ABORTED
            if signal.SIGINT in self._signals and not is_announced:
                self._relay.show_bar("")
                log.warning("stopping; Ctrl-C again ends it at once")
                is_announced = True
            if self.is_stopping and is_listening and not is_forwarded:
                process.send_signal(signal.SIGUSR1)
                is_forwarded = True
            if time.monotonic() > inspected + _INSPECTION_SECONDS:
                if "joined" not in self._notified:
                    self._find_processes()
                self._tree.continue_stopped_daemons()
                inspected = time.monotonic()
            if time.monotonic() > self._deadline:
                stage = "end" if "exit" in self._notified else "start"
                self._relay.show_bar("")
                log.error("the ranks did not all %s in time; see %s", stage, STUCK_SECONDS)
                return STUCK
        return None

    def _on_notification(self, subject: str, value: Any) -> None:
        is_first = subject not in self._notified
        self._notified.setdefault(subject, value)
        if subject == "bar":
            self._relay.show_bar(value)
        elif subject == "folder":
            self.folder = value
        elif subject == "joined" and is_first:
            self._deadline = math.inf
            self._find_processes()
        elif subject == "exit":
            self._deadline = time.monotonic() + max(self._limit, 10)

    def _find_processes(self) -> None:
        self._tree.refresh()
        ranks = [rank.pid for rank in self._tree.ranks]
        self._segments.update(ranks, has_joined="joined" in self._notified)


def _end(process: subprocess.Popen[bytes]) -> None:
    process.send_signal(END_SIGNAL)
    try:
        process.wait(GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
