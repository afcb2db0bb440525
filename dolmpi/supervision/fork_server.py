"""Restarting the ranks of one machine without importing their libraries again, which takes seconds.

A server imports them once, after the first death. The launcher then starts a `rank_proxy` for each
rank, and the server forks the rank itself, with that proxy's streams and variables.
"""

import gc
import importlib
import json
import os
import runpy
import selectors
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from dolmpi.supervision import notifications, rank_proxy
from dolmpi.supervision.environment import FORKED, launched_rank
from dolmpi.supervision.failure import guard_script

_ALWAYS = "dolmpi.runtime.loop", "dolmpi.runtime.resume"
_POLL_SECONDS = 0.05


class ForkServer:
    """It ends, with its ranks, when it is closed or when this process ends."""

    def __init__(self, libraries: list[str], environment: dict[str, str]) -> None:
        self._address = str(Path(tempfile.mkdtemp(prefix="dolmpi-", dir="/tmp"), "ranks"))  # short
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self._address)
            listener.listen(socket.SOMAXCONN)
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(listener.fileno()), *libraries],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )

    def command(self, module: str, words: list[str]) -> list[str]:
        """In place of `python -m module words`."""
        return [sys.executable, "-I", "-S", rank_proxy.__file__, self._address, module, *words]

    def close(self) -> None:
        with self.process:
            self.process.kill()
        shutil.rmtree(Path(self._address).parent, ignore_errors=True)


def _serve(listener: socket.socket) -> tuple[dict[str, Any], list[int]]:
    """Returns only in a new rank: its proxy's request and files."""
    proxies: dict[int, socket.socket] = {}  # by the rank's process
    with selectors.PollSelector() as events:
        events.register(listener, selectors.EVENT_READ)
        events.register(sys.stdin, selectors.EVENT_READ)
        while True:
            for key, _ in events.select(_POLL_SECONDS if proxies else None):
                if key.fileobj is sys.stdin:
                    shutil.rmtree(Path(listener.getsockname()).parent, ignore_errors=True)
                    os.killpg(0, signal.SIGKILL)
                elif key.data:  # the proxy has been killed
                    events.unregister(key.fileobj)
                    os.kill(key.data, signal.SIGKILL)
                elif request := _request(proxy := listener.accept()[0]):
                    if not (rank := os.fork()):
                        for each in (listener, proxy, *proxies.values()):
                            each.close()
                        return request
                    for file in request[1]:
                        os.close(file)
                    proxies[rank] = proxy
                    events.register(proxy, selectors.EVENT_READ, rank)
                    _tell(proxy, rank)
            while proxies and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                with proxies.pop(ended[0]) as proxy, suppress(KeyError):
                    _tell(proxy, os.waitstatus_to_exitcode(ended[1]))
                    events.unregister(proxy)


def _request(proxy: socket.socket) -> tuple[dict[str, Any], list[int]] | None:
    with suppress(OSError, ValueError), proxy.makefile("rb") as lines:
        files = socket.recv_fds(proxy, 1, 4)[1]
        return json.loads(lines.readline()), files
    proxy.close()  # it has been killed
    return None


def _tell(proxy: socket.socket, number: int) -> None:
    with suppress(OSError):
        proxy.sendall(b"%d\n" % number)


def _become(request: dict[str, Any], files: list[int]) -> None:
    os.environ.clear()
    os.environ.update(request["environment"] | {FORKED: "1"})
    os.sched_setaffinity(0, request["cores"])
    for stream, file in enumerate(files[:3]):
        os.dup2(file, stream)
        os.close(file)
    for file in files[3:]:
        os.environ[rank_proxy.LAUNCHER_FILE] = str(file)
    sys.modules["numpy"].random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    Path("/proc/self/comm").write_text(f"dolmpi-{launched_rank()}")  # its name in `top`
    notifications.started = time.monotonic()
    guard_script()
    sys.argv = request["words"]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    gc.disable()  # and frozen, so that the ranks share these pages
    for library in (*_ALWAYS, *sys.argv[2:]):
        importlib.import_module(library)
    gc.freeze()
    gc.enable()
    _become(*_serve(socket.socket(fileno=int(sys.argv[1]))))
