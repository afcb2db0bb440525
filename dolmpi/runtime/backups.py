"""Between stretches: the copies and the checkpoints that bound what a death costs."""

import enum
import socket

from dolmpi.comm.communicator import COSTS
from dolmpi.log import log
from dolmpi.memory import TooLargeError, require_memory
from dolmpi.runtime.pacing import FIRST_PROBE_BYTES, Pace, seconds_to_send
from dolmpi.runtime.run import Run
from dolmpi.runtime.saver import Saver
from dolmpi.runtime.shortfall import Shortfall
from dolmpi.runtime.snapshots import HELD, Snapshots
from dolmpi.supervision.notifications import is_supervised, notify

# Of a run's time. The first goes to copies, or to checkpoints where there are no copies.
_MAIN_SHARE, _SECOND_SHARE = 0.02, 0.005
_BYTE_SHARE = 0.1  # of compressed messages between hosts, however quick the link
_COPY_SECONDS, _CHECKPOINT_SECONDS, _LONGEST_SECONDS = 0.3, 1.0, 60.0  # between two
# A second: between ranks of one host, to a disk, and what a disk is given on average.
_MEMORY_BYTES, _DISK_BYTES, _WEAR_BYTES = 1e9, 3e8, 5e6


class Task(enum.Flag):
    MEASURE = enum.auto()
    COPY = enum.auto()
    CHECKPOINT = enum.auto()
    RESTART = enum.auto()


class Backups:
    def __init__(
        self, run: Run, saver: Saver | None, held: Snapshots | None, shortfall: Shortfall
    ) -> None:
        self._shortfall = shortfall if held and saver and is_supervised() else None
        self._run, self._saver, self._held = run, saver, held if run.world.size > 1 else None
        self._copying = Pace(_MAIN_SHARE, _COPY_SECONDS)
        if held and held.is_thin:
            self._copying.hurry()
        self._writing = Pace(_SECOND_SHARE if self._held else _MAIN_SHARE, _CHECKPOINT_SECONDS)
        is_exposed = run.world.size > 1 or run.world.can_recover or is_supervised()
        is_open = run.spec.checkpoint.every_seconds is None
        self._writes_often = bool(saver) and is_exposed and is_open
        self._least_bytes = 0.0  # that rank 0's agents send between two moves of a kind
        self._sent_at = dict.fromkeys(Task, self._sent())

    def due(self) -> Task:
        """Rank 0's answer counts."""
        tasks = Task.CHECKPOINT if self._saver and self._saver.update() else Task(0)
        steps, settings = self._run.steps, self._run.spec.settings
        left = settings.most_steps - steps if settings.is_fixed else None
        if self._shortfall and self._shortfall.calls_for_restart(steps, left):
            return Task.CHECKPOINT | Task.RESTART
        if not (self._held or self._writes_often):
            return tasks
        if not self._copying.costs:
            return tasks | Task.MEASURE if self._copying.is_due() else tasks
        paces = {Task.COPY: self._copying} if self._held else {}
        paces |= {Task.CHECKPOINT: self._writing} if self._writes_often else {}
        for task, pace in paces.items():
            if pace.is_due() and self._sent() >= self._sent_at[task] + self._least_bytes:
                tasks, self._sent_at[task] = tasks | task, self._sent()
        return tasks

    def do(self, tasks: Task) -> None:
        """Collective."""
        if Task.MEASURE in tasks:
            self._measure()
        if self._held and Task.COPY in tasks:
            with self._copying.moving():
                self._held.take(self._run.live_state())
        if self._saver and Task.CHECKPOINT in tasks:
            with self._writing.moving():
                self._saver.checkpoint()
        if self._saver and Task.RESTART in tasks:
            self._shortfall = None
            if self._saver.is_saved:
                notify("short")

    def _sent(self) -> float:
        return self._run.communicator.costs[COSTS.index("bytes")]

    def _measure(self) -> None:
        """The first of either would take long on a slow link, so its cost is estimated."""
        world, rows = self._run.world, self._run.live_state().rows
        size = sum(own.nbytes for own in rows.values())
        sizes, hosts = zip(*world.allgather((size, socket.gethostname())), strict=True)
        seconds, has_links = max(sizes) / _MEMORY_BYTES, len(set(hosts)) > 1
        if has_links and max(sizes) > FIRST_PROBE_BYTES:
            with self._copying.moving():
                seconds = seconds_to_send(max(sizes), world)
        self._copying.costs = [seconds]
        if self._run.spec.network.options.compression and has_links:
            self._least_bytes = size / _BYTE_SHARE
        self._writing.costs = [seconds * (world.size - 1) + sum(sizes) / _DISK_BYTES]
        sparing = min(sum(sizes) / _WEAR_BYTES, _LONGEST_SECONDS)
        self._writing.least_seconds = max(_CHECKPOINT_SECONDS, sparing)
        if self._held and (lack := next(filter(None, world.allgather(_lack(max(sizes)))), None)):
            self._held, self._writing.share = None, _MAIN_SHARE
            if world.rank == 0:
                log.warning(f"{lack}; without them, a rank's death costs more")


def _lack(size: int) -> str | None:
    """With room as well for the agents that a survivor takes over."""
    try:
        require_memory(2 * HELD * size, "copies of the ranks' state", on_every_rank=True)
    except TooLargeError as error:
        return str(error)
    return None
