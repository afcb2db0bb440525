"""A launcher's processes on this machine: itself, its daemons and their ranks."""

from contextlib import suppress

import psutil

from dolmpi.log import log


class ProcessTree:
    def __init__(self, launcher: int, rank_arguments: list[str], server: int | None) -> None:
        """A rank is a Python process with those arguments, or a child of the fork server."""
        self._server = server
        self._arguments = rank_arguments
        self._daemons: set[psutil.Process] = set()
        self.ranks: set[psutil.Process] = set()
        self._stopped: set[psutil.Process] = set()
        with suppress(psutil.Error):
            self._daemons.add(psutil.Process(launcher))

    def refresh(self) -> None:
        with suppress(psutil.Error):
            self.ranks.update(psutil.Process(self._server).children() if self._server else ())
        parents = list(self._daemons)
        for parent in parents:
            with suppress(psutil.Error):
                for child in parent.children():
                    if child.cmdline()[1:] == self._arguments:
                        self._daemons.discard(child)  # as it was between fork and exec
                        self.ranks.add(child)
                    elif child not in self._daemons:
                        self._daemons.add(child)
                        parents.append(child)

    def continue_stopped_daemons(self) -> None:
        """Those that the last call found stopped too, so a job can be suspended as a whole.

        A stopped launcher passes on no output and no signal, and its ranks cannot end.
        """
        before, self._stopped = self._stopped, set()
        for daemon in self._daemons:
            with suppress(psutil.Error):
                if daemon.status() != psutil.STATUS_STOPPED:
                    continue
                if daemon in before:
                    log.warning("%s was stopped, and has been continued", daemon.name())
                    daemon.resume()
                else:
                    self._stopped.add(daemon)

    def is_frozen(self, has_joined: bool) -> bool:
        """Whether a rank is stopped and none can notice it, as all are, or as they still start."""
        statuses = set()
        for rank in self.ranks:
            with suppress(psutil.Error):
                statuses.add(rank.status())
        running = statuses - {psutil.STATUS_ZOMBIE, psutil.STATUS_STOPPED}
        return psutil.STATUS_STOPPED in statuses and not (has_joined and running)

    def kill_ranks(self) -> None:
        """The launcher then ends at once, and clears up after itself."""
        _kill(self.ranks)

    def kill(self) -> None:
        """What a killed launcher has left."""
        _kill(self._daemons | self.ranks)


def _kill(processes: set[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
