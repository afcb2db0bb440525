"""A seeded fault campaign: python tests/resume/campaign.py --rounds 200 --seed 0

Each round harms a run at a random moment, and requires it to step on: by itself, or when resumed if
the command was among the victims. A run takes several rounds. It must then have the unbroken run's
history and state to the bit or, if it is asynchronous, reach the pooled problem's solution; and it
must leave no process and no file of shared memory.
"""

import argparse
import random
import re
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, chdir, suppress
from itertools import cycle
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import psutil
from cluster import namespaces
from jobs import Job, assert_same_run, checkpoints, manifest, saved_step
from launching import DOLMPI

import dolmpi as dm

ROUNDS_A_RUN = 5
OWN = """
import os, time
import numpy as np
import dolmpi as dm

is_watched, is_noisy = "DOLMPI_TEST_JOB" in os.environ, {is_noisy}

def local(k):
    def gradients(x, y, noise):
        is_watched and time.sleep(0.0005)
        return x + y - k - (noise or 0), x - y
    return dm.Local(gradients=gradients, sample=np.random.Generator.random if is_noisy else None)

def metrics(x, y):
    with open("records", "a") as file:
        file.write(".")
    return {{}}

solution = [[1.25] * 100] * 2
problem = dm.Custom(local, np.arange(100.0), np.ones(100), metrics=metrics, solution=solution)
"""
SPEC = """
steps = 100_000_000
monitor.every = 20
problem.kind = "own.py:problem"
algorithm = {mu_x = 0.02, tracking = true}
[network]
agents = 6
"""
KINDS = {
    "plain": "link_failure = 0.1\nsleep = 0.1\n",
    "compressed": 'compression = "4bit"\nlocal_steps = 2\ndelay = 1\n',
    "asynchronous": "asynchronous = true\n",
}
FAULTS = (
    *("kill a rank", "kill two ranks", "kill in recovery") * 2,
    *("kill a rank", "kill a rank", "freeze a rank", "lose a host"),
    *("kill the launcher", "kill the command", "kill the job", "truncate", "terminate"),
)
ENVIRONMENT = {"DOLMPI_STUCK_SECONDS": "8"}


class Run:
    """One run in the working folder, through all its jobs."""

    def __init__(self, kind, rng, hosts, cleanup):
        self._kind, self._rng, self._hosts, self._cleanup = kind, rng, hosts, cleanup
        self._folder, self._segments = Path("run"), set()
        saves_always = rng.random() < 0.3  # so that faults strike in the middle of checkpoints
        extra = "[checkpoint]\nevery_seconds = 0\n" * saves_always
        Path("spec.toml").write_text(SPEC + KINDS[kind] + extra)
        Path("own.py").write_text(OWN.format(is_noisy=kind != "asynchronous"))
        Path("records").touch()
        self._start("run", "spec.toml", "--out", "run")

    def suffer(self, fault):
        job, rng = self._job, self._rng
        time.sleep(rng.random() / 2)
        ranks = []  # slow survivors may be making way for new ranks
        job.until(lambda: ranks.extend(self._ranks()) or ranks)
        starts = self._starts()
        victims = rng.sample(ranks, min(len(ranks), 2))
        for rank in ranks:
            with suppress(OSError):
                self._segments |= {
                    *re.findall(r"/dev/shm/\S+", Path(f"/proc/{rank}/maps").read_text())
                }
        if fault in ("kill a rank", "kill two ranks", "kill in recovery"):
            job.send(victims[0], signal.SIGKILL)
            if fault == "kill in recovery":
                job.until(lambda: set(self._ranks()) - {victims[0]}, pause=0.001)
                time.sleep(rng.random() ** 2 / 5)
                victims[1:] = [rank for rank in self._ranks() if rank != victims[0]][-1:]
            for victim in victims[1:] * (fault != "kill a rank"):
                job.send(victim, signal.SIGKILL)
        elif fault == "freeze a rank":
            job.send(victims[0], signal.SIGSTOP)
        elif fault == "lose a host":
            self._hosts.lose(2)
            self._hosts.numbers = self._hosts.numbers[:1]
        elif fault == "kill the launcher":
            for child in psutil.Process(job.process.pid).children():
                if "mpiexec" in str(child.cmdline()) or "prterun" in child.name():
                    job.send(child.pid, signal.SIGKILL)
        else:
            return self._end_and_resume(fault)
        self._until_it_steps(starts)

    def check(self):
        self._stop()
        steps = saved_step(self._folder) + (2000 if self._kind == "asynchronous" else 25)
        result = dm.resume("run", steps=steps, verbose=False)
        if self._kind == "asynchronous":
            assert result.metrics["mse"] < 1e-12, result.metrics
        else:
            dm.run("run/spec.toml", out="unbroken", verbose=False)
            assert_same_run(self._folder, Path("unbroken"))
        left = [path for path in self._segments if Path(path).exists()]
        assert not left, left

    def _start(self, *words):
        ranks = self._rng.choice([3, 3, 4])
        enter, variables = self._hosts.supervised(Path.cwd(), 2) if self._hosts else ([], {})
        command = *enter, *DOLMPI, *words, "-n", ranks, "--restarts", 20
        self._job = self._cleanup.enter_context(Job(*command, cwd=".", env=ENVIRONMENT | variables))
        self._until_it_steps(0)

    def _end_and_resume(self, fault):
        job = self._job
        if fault == "terminate" or (fault == "truncate" and not checkpoints(self._folder)):
            self._stop()
        else:
            job.process.kill()
            if fault != "kill the command":
                job.kill_all()
            job.finish()
        if fault == "truncate":
            newest = checkpoints(self._folder)[-1]
            newest.write_bytes(
                newest.read_bytes()[: int(self._rng.random() * newest.stat().st_size)]
            )
        self._start("resume", "run")
        assert ("is damaged" in self._job.output()[1]) == (fault == "truncate"), self._job.output()

    def _stop(self):
        self._job.process.terminate()
        code, _, errors = self._job.finish()
        assert (code, manifest(self._folder)["status"]) == (4, "interrupted"), errors
        assert "Traceback" not in errors, errors

    def _ranks(self):
        return list(filter(None, map(self._job.rank, range(4))))

    def _starts(self):
        """How often the run has been set up."""
        return len(re.findall(r"on \d ranks?\n", self._job.output()[1]))

    def _until_it_steps(self, starts):
        job, records = self._job, Path("records")
        job.until(lambda: self._starts() > starts, pause=0.05)
        before = records.stat().st_size
        job.until(lambda: records.stat().st_size > before + 3, pause=0.05)
        assert job.process.poll() is None, job.output()


def campaign(rounds, seed):
    """Yields the kind of each run that has passed, and its faults."""
    rng, deck, kinds = random.Random(seed), [], cycle(KINDS)
    for first in range(0, rounds, ROUNDS_A_RUN):
        deck = deck or rng.sample(FAULTS, len(FAULTS))
        faults, kind = [deck.pop() for _ in range(min(ROUNDS_A_RUN, rounds - first))], next(kinds)
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch), ExitStack() as cleanup:
            hosts = None
            try:
                hosts = (
                    cleanup.enter_context(namespaces.hosts(2)) if "lose a host" in faults else None
                )
            except namespaces.Unavailable as reason:
                print(f"a rank is killed in place of a host: {reason}")
                faults[faults.index("lose a host")] = "kill a rank"
            print(f"{kind}, on {'two hosts' if hosts else 'one host'}:", end="", flush=True)
            run = Run(kind, random.Random(rng.random()), hosts, cleanup)
            for fault in faults:
                began = time.monotonic()
                print(f" {fault}", end="", flush=True)
                run.suffer(fault)
                print(f" ({time.monotonic() - began:.1f} s),", end="")
            run.check()
            print(" passed", flush=True)
        yield kind, faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3 * ROUNDS_A_RUN)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    by_kind, by_fault = Counter(), Counter()
    for kind, faults in campaign(args.rounds, args.seed):
        by_kind[kind] += len(faults)
        by_fault.update(faults)
    print(f"all {args.rounds} rounds passed: {dict(by_kind)}, {dict(by_fault)}")


if __name__ == "__main__":
    main()
