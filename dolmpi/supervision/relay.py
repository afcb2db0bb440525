"""Passing on what ranks print, less their notifications and the launcher's banners."""

import json
import os
import re
import selectors
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TextIO

from dolmpi.supervision.notifications import MARK

_POLL_SECONDS = 0.1
_RULE = re.compile(rb"(-{74}|={83})\r?\n")  # Open MPI and MPICH put banners between these
_LAUNCHER = re.compile(
    rb"prterun|mpirun|mpiexec|MPI_ABORT|Primary job|BAD TERMINATION|PRTE has lost"
    rb"|not tested for post-failure"
    rb"|unlink\(2\) /dev/shm/"  # Open MPI 4 misses the files that have been unlinked
)
_NOISE = re.compile(
    rb"Abort\(\d+\) on node|YOUR APPLICATION TERMINATED|This typically refers to a problem"
    rb"|Please see the FAQ page|\S+: Forwarding signal \d+ to job"
    rb"|\[warn\] Epoll \w+\(\d+\) on fd"
    rb"|Killed\n|Terminated\n|NBC_Progress: |Error in NBC_|\d+ more process(es)? ha\w+ sent help"
    rb"|\[\S+\] (\d+ more process(es)? ha\w+ sent help|Set MCA parameter|PMIX ERROR|PRTE ERROR)"
)


class Relay:
    """Passes on the launcher's two streams, and keeps the progress bar on the last line."""

    def __init__(
        self, launcher: subprocess.Popen[bytes], on_notification: Callable[[str, Any], None]
    ) -> None:
        self._pipes, self._bar = selectors.DefaultSelector(), ""
        self._filters = [
            _Filter(partial(self._write, stream), on_notification)
            for stream in (sys.stdout, sys.stderr)
        ]
        for pipe, each in zip((launcher.stdout, launcher.stderr), self._filters, strict=True):
            assert pipe
            self._pipes.register(pipe, selectors.EVENT_READ, each)

    def __enter__(self) -> "Relay":
        return self

    def __exit__(self, *_: object) -> None:
        while self.pump():
            pass
        self.show_bar("")
        self._pipes.close()

    def pump(self) -> bool:
        """Pass on what comes within a moment, and say whether anything did."""
        ready = self._pipes.select(_POLL_SECONDS if self._pipes.get_map() else 0.002)
        for key, _ in ready:
            if data := os.read(key.fd, 1 << 16):
                key.data.feed(data)
            else:
                self._pipes.unregister(key.fileobj)
        if not ready:
            for each in self._filters:
                each.flush()
        return bool(ready)

    def show_bar(self, text: str) -> None:
        if text or self._bar:
            self._bar = text
            print(f"\r{text}\x1b[K", end="", file=sys.stderr, flush=True)

    @property
    def withheld(self) -> bytes:
        """The launcher's own messages."""
        return b"".join(each.withheld for each in self._filters)

    def show_withheld(self) -> None:
        """For a failure that nothing else explains."""
        self._write(sys.stderr, self.withheld)

    def _write(self, stream: TextIO, data: bytes) -> None:
        self.show_bar("")
        if hasattr(stream, "buffer"):
            stream.buffer.write(data)
        else:  # as in a notebook
            stream.write(data.decode(errors="replace"))
        stream.flush()


class _Filter:
    """Sorts one stream into output, notifications and the launcher's own messages."""

    def __init__(
        self, write: Callable[[bytes], None], on_notification: Callable[[str, Any], None]
    ) -> None:
        self._write, self._on_notification = write, on_notification
        self._partial = self._banner = self.withheld = b""
        self._is_after_noise = False  # which blank lines may follow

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
        elif _NOISE.match(line) or (self._is_after_noise and not line.strip()):
            self.withheld += line
            self._is_after_noise = True
        elif line:
            self._is_after_noise = False
            self._write(line)

    def _release(self) -> None:
        banner, self._banner = self._banner, b""
        if _LAUNCHER.search(banner):
            self.withheld += banner
        elif banner:
            self._write(banner)
