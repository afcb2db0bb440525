"""Files that survive a crash: whole-or-nothing writes, and a lock that dies with its holder."""

import fcntl
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dolmpi.errors import InputError
from dolmpi.log import log
from dolmpi.store.names import LOCK, PARTIAL

_LOCK_SECONDS = 2.0  # a job that was just killed may take a moment to go

_locks: set[BinaryIO] = set()


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and, if `durable`, on the disk."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if durable:
        folder = os.open(path.parent, os.O_RDONLY)
        with suppress(OSError):  # some file systems cannot sync a folder
            os.fsync(folder)
        os.close(folder)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other jobs out of an existing folder. The kernel lets go when this process ends."""
    with (folder / LOCK).open("a+b", buffering=0) as file:
        _acquire(file, folder)
        _locks.add(file)
        try:
            with suppress(OSError):
                file.truncate(0)
                file.write(f"process {os.getpid()} on {socket.gethostname()}".encode())
            yield
        finally:
            _locks.discard(file)
            with suppress(OSError):
                file.truncate(0)


def _acquire(file: BinaryIO, folder: Path) -> None:
    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                file.seek(0)
                holder = file.read(200).decode(errors="replace") or "unknown"
                raise InputError(f"another job ({holder}) is writing {folder}") from None
            time.sleep(0.05)
        except OSError as error:
            return log.warning(
                f"cannot lock {folder} ({error.strerror}); start no second job on it"
            )


def _drop_inherited_locks() -> None:
    """A forked worker would hold the lock after its parent was killed."""
    while _locks:
        _locks.pop().close()


os.register_at_fork(after_in_child=_drop_inherited_locks)
