"""Passing on what ranks print, less their notifications and the launcher's banners."""

import json
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TextIO

from dolmpi.supervision.notifications import MARK

_RULE = re.compile(rb"(-{74}|={83})\r?\n")  # Open MPI and MPICH put banners between these
_LAUNCHER = re.compile(rb"prterun|mpirun|mpiexec|MPI_ABORT|Primary job|BAD TERMINATION")
_NOISE = re.compile(
    rb"Abort\(\d+\) on node|YOUR APPLICATION TERMINATED|This typically refers to a problem"
    rb"|Please see the FAQ page|\S+: Forwarding signal \d+ to job"
    rb"|\[\S+\] (\d+ more process(es)? ha\w+ sent help|Set MCA parameter|PMIX ERROR|PRTE ERROR)"
)


class Screen:
    """Keeps the progress bar on the terminal's last line."""

    def __init__(self) -> None:
        self._bar = ""

    def show_bar(self, text: str) -> None:
        if text or self._bar:
            self._bar = text
            _write(sys.stderr, f"\r{text}\x1b[K".encode())

    def write(self, stream: TextIO, data: bytes) -> None:
        self.show_bar("")
        _write(stream, data)

    def say(self, message: str) -> None:
        self.write(sys.stderr, f"dolmpi: {message}\n".encode(errors="replace"))


class Relay:
    """For one of the launcher's two output streams."""

    def __init__(
        self, screen: Screen, stream: TextIO, on_notification: Callable[[str, Any], None]
    ) -> None:
        self._screen, self._stream, self._on_notification = screen, stream, on_notification
        self._partial = self._banner = b""
        self.withheld = b""  # shown only if nothing else explains a failure

    def feed(self, data: bytes) -> None:
        *lines, self._partial = (self._partial + data).split(b"\n")
        for line in lines:
            text, mark, note = line.partition(MARK.encode())
            self._line(text if mark else line + b"\n")
            if mark:
                with suppress(ValueError):  # another rank's output cut into it
                    self._on_notification(*json.loads(note))

    def flush(self) -> None:
        """After a silence: what looked like the start of a banner or a line is not one."""
        self._release()
        if MARK.encode()[:1] not in self._partial:
            self._line(self._partial)
            self._partial = b""

    def _line(self, line: bytes) -> None:
        line = line.lstrip(b"\0")  # Open MPI ends a banner with one
        is_rule = _RULE.fullmatch(line)
        if self._banner or is_rule:
            closes = is_rule and self._banner
            self._banner += line
            if closes or len(self._banner) > 4000:
                self._release()
        elif _NOISE.match(line):
            self.withheld += line
        elif line:
            self._screen.write(self._stream, line)

    def _release(self) -> None:
        banner, self._banner = self._banner, b""
        if _LAUNCHER.search(banner):
            self.withheld += banner
        elif banner:
            self._screen.write(self._stream, banner)


def _write(stream: TextIO, data: bytes) -> None:
    with suppress(OSError):  # the ranks must still be seen to their end if nobody is reading
        stream.buffer.write(data)
        stream.flush()
