"""The parent of a job started with `-n`: it turns signals into clean stops, and restarts."""

import ctypes
import math
import os
import selectors
import signal
import subprocess
import sys
import time
from typing import Any

from dolmpi.supervision.failure import BAD_INPUT, CRASHED, EXIT_CODES, STUCK
from dolmpi.supervision.notifications import SUPERVISED
from dolmpi.supervision.relay import Relay, Screen
from dolmpi.supervision.stalls import SLOW_FACTOR, STUCK_SECONDS, stuck_seconds

_KILLED = (9, 128 + 9, -9)  # as MPICH and Open MPI report a rank, and Python the launcher
_ABORTED = 128 + signal.SIGINT
_POLL_SECONDS, _GRACE_SECONDS = 0.1, 2.0
_END = signal.SIGHUP  # MPICH's launcher only passes TERM on, and a blocked rank would stay
_PR_SET_PDEATHSIG = 1


class Supervisor:
    def __init__(self, environment: dict[str, str], saves: bool) -> None:
        """`saves` is whether the ranks listen for stop signals from the time that they join."""
        self._environment, self._saves = environment | {SUPERVISED: "1"}, saves
        self._limit = stuck_seconds()
        self._signals: list[int] = []
        self._notes: dict[str, Any] = {}
        self._deadline = math.inf  # for the start and the end, when ranks cannot watch each other
        self.screen = Screen()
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

    def run(self, command: list[str]) -> int:
        """Start the launcher and see it to its end. Gives the command's exit code."""
        self._notes = {}
        self._deadline = time.monotonic() + SLOW_FACTOR * max(self._limit, 6)
        process = subprocess.Popen(
            command,
            env=self._environment,
            stdin=subprocess.DEVNULL if os.isatty(0) else None,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,  # on Ctrl-C a launcher would kill its ranks before they save
            preexec_fn=_end_with_parent,
        )
        relays = [Relay(self.screen, stream, self._heed) for stream in (sys.stdout, sys.stderr)]
        with process, selectors.DefaultSelector() as pipes:
            for pipe, relay in zip((process.stdout, process.stderr), relays, strict=True):
                pipes.register(pipe, selectors.EVENT_READ, relay)  # type: ignore[arg-type]
            try:
                verdict = self._attend(process, pipes, relays)
            finally:
                _end(process)
                while _pump(pipes, relays):
                    pass
                self.screen.show_bar("")
        code = self._notes.get("exit", verdict)
        self.was_killed = code is None and process.returncode in _KILLED
        if code is not None:
            return code
        if process.returncode in (BAD_INPUT, *EXIT_CODES.values()):
            return process.returncode
        if self.is_stopping:
            return _ABORTED
        if not self.was_killed:
            self.screen.write(sys.stderr, b"".join(relay.withheld for relay in relays))
        return CRASHED

    def _attend(self, process: Any, pipes: Any, relays: list[Relay]) -> int | None:
        """Until the launcher ends, or has to be ended with the exit code that this gives."""
        is_announced = is_forwarded = False
        while process.poll() is None:
            _pump(pipes, relays)
            is_listening = ("joined" if self._saves else "listening") in self._notes
            if self._signals.count(signal.SIGINT) > 1:
                return _ABORTED
            if self.is_stopping and not is_listening and not self._saves:
                return _ABORTED
            if signal.SIGINT in self._signals and not is_announced:
                self.screen.say("stopping; Ctrl-C again ends it at once")
                is_announced = True
            if self.is_stopping and is_listening and not is_forwarded:
                process.send_signal(signal.SIGUSR1)
                is_forwarded = True
            if time.monotonic() > self._deadline:
                stage = "end" if "exit" in self._notes else "start"
                self.screen.say(f"the ranks did not all {stage} in time; see {STUCK_SECONDS}")
                return STUCK
        return None

    def _heed(self, subject: str, value: Any) -> None:
        self._notes.setdefault(subject, value)
        if subject == "bar":
            self.screen.show_bar(value)
        elif subject == "folder":
            self.folder = value
        elif subject == "joined":
            self._deadline = math.inf
        elif subject == "exit":
            self._deadline = time.monotonic() + max(self._limit, 10)


def _pump(pipes: Any, relays: list[Relay]) -> bool:
    """Pass on what is there to read, and say whether there was any."""
    ready = pipes.select(_POLL_SECONDS if pipes.get_map() else 0.002)
    for key, _ in ready:
        if data := os.read(key.fd, 1 << 16):
            key.data.feed(data)
        else:
            pipes.unregister(key.fileobj)
    if not ready:
        for relay in relays:
            relay.flush()
    return bool(ready)


def _end(process: Any) -> None:
    """Ranks end with their launcher: by its hand, or by their watchdog if it has to be killed."""
    process.send_signal(_END)
    try:
        process.wait(_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def _end_with_parent() -> None:
    signal.signal(_END, signal.SIG_DFL)  # nohup has it ignored
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, _END)
