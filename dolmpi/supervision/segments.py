"""The files of shared memory that MPI removes only on a clean end. Only Linux has them."""

import re
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

from dolmpi.supervision.reaper import Reaper

_FOLDER_VARIABLES = "OMPI_MCA_btl_sm_backing_directory", "OMPI_MCA_btl_vader_backing_directory"
# Open MPI's, in the folder that it is given, and those of MPICH and its kin.
_SEGMENT = re.compile(r" (/dev/shm/(dolmpi-\w+/|mpich_sh|ucx_shm_|Intel_MPI_)\S+)$", re.MULTILINE)


class Segments:
    def __init__(self, reaper: Reaper, ranks: int) -> None:
        self._reaper, self._ranks = reaper, ranks
        self._folder: str | None = None

    def make_folder(self) -> dict[str, str]:
        """For a job on this machine alone. Gives the variables that lead Open MPI to it."""
        with suppress(OSError):
            self._folder = tempfile.mkdtemp(prefix="dolmpi-", dir="/dev/shm")
            self._reaper.will_remove(self._folder)
            return dict.fromkeys(_FOLDER_VARIABLES, self._folder)
        return {}

    def update(self, processes: list[int], has_joined: bool) -> None:
        """Have the ranks' files removed at the end, or now if every rank has mapped them."""
        users: Counter[str] = Counter()
        for process in processes:
            with suppress(OSError):
                maps = Path(f"/proc/{process}/maps").read_text(errors="replace")
                users.update({found[1] for found in _SEGMENT.finditer(maps)})
        for segment, count in users.items():
            if has_joined and count == self._ranks:
                with suppress(OSError):
                    Path(segment).unlink()
            else:
                self._reaper.will_remove(segment)
        if has_joined and self._folder:
            with suppress(OSError):
                Path(self._folder).rmdir()
