"""What a launcher starts in place of a rank that `fork_server` forks. It needs no site-packages.

Its arguments are the server's address, a module and its words. It passes signals on to the rank,
and each ends with the other.
"""

import json
import os
import signal
import socket
import sys
from contextlib import suppress

LAUNCHER_FILE = "PMI_FD"  # MPICH's
_PASSED_ON = signal.SIGINT, signal.SIGTERM, signal.SIGUSR1


def _stand_in(address: str, words: list[str]) -> int:
    """Gives the rank's exit code, or minus the signal that ended it."""
    files = [0, 1, 2, *map(int, os.environ.get(LAUNCHER_FILE, "").split())]
    request = {"environment": dict(os.environ), "cores": [*os.sched_getaffinity(0)], "words": words}
    signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)  # the rank may be ready for them first
    with suppress(OSError, ValueError), socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"."], files)
        server.sendall(json.dumps(request).encode() + b"\n")
        answers = server.makefile()
        rank = int(answers.readline())

        def pass_on(number: int, _: object) -> None:
            with suppress(ProcessLookupError):
                os.kill(rank, number)

        for number in _PASSED_ON:
            signal.signal(number, pass_on)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _PASSED_ON)
        return int(answers.readline())
    return -signal.SIGKILL  # the server has gone


if __name__ == "__main__":
    code = _stand_in(sys.argv[1], sys.argv[2:])
    os._exit(code if code >= 0 else 128 - code)  # a clean exit would first drop the handlers
