"""A running command whose processes a test can signal, and all of which it can account for."""

import json
import os
import signal
import subprocess
import tempfile
import time
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from launching import TIMEOUT

from dolmpi.cli.main import main
from dolmpi.supervision.launcher import find_launcher, launch_environment
from dolmpi.supervision.library import find_library


class Job:
    """Its processes are those that inherited its own token. Leaving the block ends them."""

    def __init__(self, *command, cwd, env=None):
        token = uuid.uuid4().hex
        self._mark = f"DOLMPI_TEST_JOB={token}".encode()
        self._logs = tempfile.TemporaryFile("a+"), tempfile.TemporaryFile("a+")  # noqa: SIM115
        self._litter = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        places = ["TMPDIR"]  # a killed Open MPI leaves files, which only -n removes
        places += ["OMPI_MCA_btl_sm_backing_directory"] * (str(command[0]) == find_launcher())
        litter = dict.fromkeys(places, self._litter.name)
        self.process = subprocess.Popen(
            [str(word) for word in command],
            cwd=cwd,
            env=launch_environment() | litter | (env or {}) | {"DOLMPI_TEST_JOB": token},
            stdin=subprocess.DEVNULL,
            stdout=self._logs[0],
            stderr=self._logs[1],
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill_all()
        self.process.wait()
        self._litter.cleanup()
        for log in self._logs:
            log.close()

    def processes(self):
        """Each live process's environment, by its id."""
        found = {}
        for path in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                if self._mark in (entries := path.read_bytes().split(b"\0")):
                    found[int(path.parent.name)] = entries
        return found

    def rank(self, number):
        """The process id of a rank, or None."""
        marks = {f"{name}={number}".encode() for name in ("OMPI_COMM_WORLD_RANK", "PMI_RANK")}
        found = None
        for pid, variables in self.processes().items():
            with suppress(OSError):
                if Path(f"/proc/{pid}/comm").read_text() == f"dolmpi-{number}\n":  # forked
                    return pid
                words = Path(f"/proc/{pid}/cmdline").read_bytes()
                is_wrapper = b"dolmpi-rank" in words or b"rank_proxy" in words
                if marks & set(variables) and not is_wrapper:
                    found = min(found or pid, pid)
        return found

    def send(self, pid, number):
        if pid:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def kill_all(self):
        while processes := self.processes():
            for pid in processes:
                self.send(pid, signal.SIGKILL)

    def until(self, condition, pause=0.01):
        """Wait for the condition, or for the job's end."""
        deadline = time.monotonic() + TIMEOUT
        while not condition() and self.process.poll() is None:
            assert time.monotonic() < deadline, self.output()
            time.sleep(pause)

    def output(self):
        return tuple(os.pread(log.fileno(), 1 << 20, 0).decode() for log in self._logs)

    def finish(self):
        """The exit code, standard output and standard error, once no process is left."""
        code = self.process.wait(TIMEOUT)
        deadline = time.monotonic() + 30
        while self.processes():
            assert time.monotonic() < deadline, f"left behind: {list(self.processes())}"
            time.sleep(0.05)
        return code, *self.output()


@cache
def has_ulfm():
    library = find_library()
    return library.vendor == "Open MPI" and int(library.version.split(".")[0]) >= 5


def command(*words):
    """The exit code of the command, run in this process."""
    with mock.patch("sys.argv", ["dolmpi", *map(str, words)]), pytest.raises(SystemExit) as end:
        main()
    return end.value.code


def checkpoints(folder):
    return sorted(folder.glob("checkpoint/*.npz"))


def saved_step(folder):
    return max((int(path.stem.removeprefix("step-")) for path in checkpoints(folder)), default=-1)


def manifest(folder):
    return json.loads((folder / "run.json").read_text())


def assert_same_run(folder, unbroken):
    """The same history, solution, and state of every agent, bit for bit."""
    assert (folder / "history.csv").read_bytes() == (unbroken / "history.csv").read_bytes()
    for key in ("status", "steps", "metrics"):
        assert manifest(folder)[key] == manifest(unbroken)[key]
    files = [(each / "solution.npz", checkpoints(each)[-1]) for each in (folder, unbroken)]
    for paths in zip(*files, strict=True):
        with np.load(paths[0]) as found, np.load(paths[1]) as wanted:
            assert set(found) == set(wanted)
            for name in set(wanted) - {"checkpoint.json"}:
                np.testing.assert_array_equal(found[name], wanted[name], name, strict=True)
