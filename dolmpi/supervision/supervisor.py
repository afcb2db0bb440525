"""The parent of a job's ranks: it relays output, turns signals into clean stops, and starts the
ranks again when they cannot go on by themselves."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dolmpi.log import log
from dolmpi.store.manifest import status_of
from dolmpi.supervision.environment import Ranks
from dolmpi.supervision.failure import CRASHED, STUCK
from dolmpi.supervision.notifications import SUPERVISED, reporting
from dolmpi.supervision.outcome import Launch
from dolmpi.supervision.reaper import END_SIGNAL, GRACE_SECONDS, Reaper
from dolmpi.supervision.relay import Relay
from dolmpi.supervision.segments import Segments
from dolmpi.supervision.stalls import STUCK_SECONDS, frozen_seconds, stuck_seconds

if TYPE_CHECKING:
    from dolmpi.supervision.fork_server import ForkServer

_ABORTED = 128 + signal.SIGINT
_INSPECTION_SECONDS = 1.0


class Supervisor:
    """Inside its `with` block it notes stop signals, and passes them on to the ranks."""

    def __init__(
        self, ranks: Ranks, most_restarts: int | None, signals: list[int] | None = None
    ) -> None:
        """`most_restarts` counts those in a row that save no further step. It is None for a command
        that saves nothing, and whose ranks do not listen for signals from the time they join."""
        self._ranks, self._most_restarts = ranks, most_restarts or 0
        self._saves, self._limit = most_restarts is not None, stuck_seconds()
        self.signals = [] if signals is None else signals
        self._folder: str | None = None
        self._server: ForkServer | None = None
        self._saved_step = self._restarts = 0
        self.trouble = ""  # that ended the job, where another start might have gone on

    def __enter__(self) -> "Supervisor":
        self._cleanup = ExitStack()
        numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            numbers.append(signal.SIGHUP)
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            before = signal.signal(number, lambda number, _: self.signals.append(number))
            self._cleanup.callback(signal.signal, number, before or signal.SIG_DFL)
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def folder(self) -> str | None:
        """Of the run, once there is something in it to go on from."""
        has_begun = self._saves and self._folder and status_of(Path(self._folder)) != "starting"
        return self._folder if has_begun else None

    def run(self, words: list[str], as_json: bool = False, module: str = "dolmpi") -> int:
        """Run the module with those words on every rank, to the end. Gives the exit code."""
        while True:
            launch = self._launch(module, words)
            assert launch.code is not None
            if not launch.may_restart:
                return launch.code
            if "fewer" in launch.notified:
                self._ranks = self._ranks._replace(size=launch.notified["fewer"])
            if launch.notified.keys() & {"short", "fewer"}:
                log.warning("%s, so the ranks are started again", launch.trouble)
            elif self._restarts < self._most_restarts and not self.signals:
                self._restarts += 1
                count = self._restarts, self._most_restarts
                log.warning("%s; restart %d of %d", launch.trouble, *count)
            else:
                self.trouble = launch.trouble
                return launch.code
            if self.folder and module == "dolmpi":
                words = ["resume", *["--json"] * as_json, "--", self.folder]
            if not self._ranks.one_machine:
                from dolmpi.supervision.hosts import without_lost_hosts

                self._ranks = without_lost_hosts(self._ranks, self._cleanup)

    def _launch(self, module: str, words: list[str]) -> Launch:
        ranks, arguments, has_input = self._ranks, ["-P", "-m", module, *words], module == "dolmpi"
        server = self._server if self._server and self._server.process.poll() is None else None
        program = server.command(module, words) if server else [sys.executable, *arguments]
        self._current = launch = Launch(self._limit)
        is_reported = self._saves and ranks.size > 1
        with Reaper() as reaper:
            self._segments = Segments(reaper)
            folders = self._segments.make_folder() if ranks.one_machine else {}
            process = subprocess.Popen(
                ranks.command(ranks.size, reporting(program) if is_reported else program),
                env=folders | ranks.environment | {SUPERVISED: str(self._most_restarts)},
                stdin=None if has_input and not os.isatty(0) else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,  # on Ctrl-C a launcher kills its ranks before they save
                preexec_fn=lambda: signal.signal(END_SIGNAL, signal.SIG_DFL),  # nohup ignores it
            )
            reaper.will_end(process.pid)
            from dolmpi.supervision.process_tree import ProcessTree  # loads while the ranks start

            self._tree = ProcessTree(process.pid, arguments, server.process.pid if server else None)
            with process, Relay(process, self._on_notification) as self._relay:
                try:
                    self._monitor(process, launch)
                finally:
                    self._end(process)
                    reaper.will_end(None)
        if launch.trouble and not launch.may_restart:
            log.error("%s, so the job ends", launch.trouble)
        launch.conclude(process.returncode, self._relay.withheld, is_reported)
        if launch.code is None:
            launch.code = _ABORTED if self.signals else CRASHED
            if not self.signals:
                self._relay.show_withheld()
                self.trouble = "the ranks could not be started again" * bool(self._restarts)
        return launch

    def _monitor(self, process: subprocess.Popen[bytes], launch: Launch) -> None:
        """Until the launcher ends, or has to be ended."""
        is_announced = is_forwarded = False
        inspected, stopped_seconds = time.monotonic(), 0.0
        while process.poll() is None and not launch.is_over:
            self._relay.pump()
            is_listening = ("joined" if self._saves else "listening") in launch.notified
            has_nothing_to_save = self.signals and not is_listening and not self._saves
            if self.signals.count(signal.SIGINT) > 1 or has_nothing_to_save:
                launch.code = launch.notified.get("exit", _ABORTED)
                return
            if signal.SIGINT in self.signals and not is_announced:
                self._relay.show_bar("")
                log.warning("stopping; Ctrl-C again ends it at once")
                is_announced = True
            if self.signals and is_listening and not is_forwarded:
                process.send_signal(signal.SIGUSR1)
                is_forwarded = True
            if time.monotonic() > inspected + _INSPECTION_SECONDS:
                if not (has_joined := "joined" in launch.notified):
                    self._find_processes()
                self._tree.continue_stopped_daemons()
                is_frozen = self._ranks.one_machine and self._tree.is_frozen(has_joined)
                stopped_seconds = (stopped_seconds + _INSPECTION_SECONDS) * is_frozen
                if stopped_seconds > frozen_seconds(self._limit) and self._most_restarts:
                    launch.lose("a rank was frozen", STUCK)
                inspected = time.monotonic()
        if launch.is_late:
            stage = "end" if "exit" in launch.notified else "start"
            self._relay.show_bar("")
            log.error("the ranks did not all %s in time; see %s", stage, STUCK_SECONDS)
            launch.code = launch.notified.get("exit", STUCK)

    def _end(self, process: subprocess.Popen[bytes]) -> None:
        if process.poll() is None:
            self._find_processes()
            if self._ranks.one_machine:
                self._tree.kill_ranks()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.3)
        process.send_signal(END_SIGNAL)
        try:
            process.wait(GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        self._tree.kill()

    def _on_notification(self, subject: str, value: Any) -> None:
        is_first = subject not in self._current.notified
        self._current.hear(subject, value)
        if subject == "bar":
            self._relay.show_bar(value)
        elif subject == "folder":
            self._folder = value
        elif subject == "saved" and value > self._saved_step:
            self._saved_step, self._restarts = value, 0
        elif subject == "joined" and is_first:
            self._find_processes()
        if self._current.has_deaths and not self._server and not self.signals:
            self._prepare_restarts()

    def _prepare_restarts(self) -> None:
        ranks, notified = self._ranks, self._current.notified
        may_fork = ranks.one_machine and ranks.size > 1 and sys.platform == "linux"
        if may_fork and self._most_restarts and "libraries" in notified and "exit" not in notified:
            from dolmpi.supervision.fork_server import ForkServer

            self._server = ForkServer(notified["libraries"], ranks.environment)
            self._cleanup.callback(self._server.close)

    def _find_processes(self) -> None:
        self._tree.refresh()
        ranks = [rank.pid for rank in self._tree.ranks]
        self._segments.update(ranks, has_joined="joined" in self._current.notified)
