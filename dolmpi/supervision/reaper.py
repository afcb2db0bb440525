"""A process that cleans up after a launcher, even if the supervisor is killed.

It waits for the end of a pipe that only the supervisor holds. It runs without site-packages.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

END_SIGNAL = signal.SIGHUP  # MPICH's launcher only passes TERM on, and a blocked rank would stay
GRACE_SECONDS = 2


class Reaper:
    """Acts when the `with` block, or this process, ends."""

    def __enter__(self) -> "Reaper":
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()

    def will_end(self, process: int | None) -> None:
        """None takes it back, as the id of a process that has ended may be used again."""
        self._send(process)

    def will_remove(self, path: str) -> None:
        self._send(path)

    def _send(self, order: int | str | None) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(f"{json.dumps(order)}\n".encode())


def _end(process: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(process, END_SIGNAL)
        os.kill(process, signal.SIGCONT)
        for _ in range(20 * GRACE_SECONDS):
            time.sleep(0.05)
            os.kill(process, 0)
        os.kill(process, signal.SIGKILL)


def _reap() -> None:
    process, paths = None, []
    for order in map(json.loads, sys.stdin):
        if isinstance(order, str):
            paths.append(Path(order))
        else:
            process = order
    if process:
        _end(process)
    for path in paths:
        with suppress(OSError):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


if __name__ == "__main__":
    _reap()
