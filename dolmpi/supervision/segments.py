"""The files of shared memory that MPI removes only on a clean end. Only Linux has them."""

import fcntl
import os
import re
import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from dolmpi.supervision.reaper import Reaper

_FOLDER_VARIABLES = "OMPI_MCA_btl_sm_backing_directory", "OMPI_MCA_btl_vader_backing_directory"
# Open MPI's, in the folder that it is given or in none, and those of MPICH and its kin.
_NAMES = r"dolmpi-\w+/|(?:sm|vader)_segment|mpich_sh|ucx_shm_|Intel_MPI_"
_SEGMENT = re.compile(rf" (/dev/shm/(?:{_NAMES})\S+)$", re.MULTILINE)
_LOCKED = "_segments"  # ends the name of a folder that is locked while its job lives


class Segments:
    """The supervisor's part, for ranks on its machine that are killed before they `unlink`."""

    def __init__(self, reaper: Reaper) -> None:
        self._reaper = reaper
        self._folder: str | None = None

    def make_folder(self) -> dict[str, str]:
        """For a job on this machine alone. Gives the variables that lead Open MPI to it."""
        with suppress(OSError):
            _remove_abandoned()
            made = tempfile.mkdtemp(prefix="dolmpi-", dir="/dev/shm")
            weakref.finalize(self, os.close, lock := os.open(made, os.O_RDONLY))
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._folder = str(Path(made).rename(made + _LOCKED))
            self._reaper.will_remove(self._folder)
            return dict.fromkeys(_FOLDER_VARIABLES, self._folder)
        return {}

    def update(self, processes: list[int], has_joined: bool) -> None:
        """Have the ranks' files removed at the end."""
        for segment in set().union(*map(_mapped, processes)):
            self._reaper.will_remove(segment)
        if has_joined and self._folder:
            with suppress(OSError):
                Path(self._folder).rmdir()


def unlink(node: Any) -> None:
    """Collective, on the communicator of all of a node's ranks: the files that all have mapped."""
    everyones = set.intersection(*node.allgather(_mapped("self")))
    for segment in everyones if node.rank == 0 else ():
        with suppress(OSError):
            Path(segment).unlink()


def _remove_abandoned() -> None:
    """The folders of jobs that were killed whole as they started, with nobody left to clear up."""
    for folder in Path("/dev/shm").glob(f"dolmpi-*{_LOCKED}"):
        with suppress(OSError):
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
            finally:
                os.close(lock)


def _mapped(process: int | str) -> set[str]:
    with suppress(OSError):
        return set(_SEGMENT.findall(Path(f"/proc/{process}/maps").read_text(errors="replace")))
    return set()
