"""What a killed rank costs, what the copies cost, and PyTorch's throughput under kills.

Parts that need network namespaces need root. torchft runs in one, as its managers listen on every
interface.
"""

import json
import re
import signal
import sys
import tempfile
import time
from contextlib import ExitStack, chdir, suppress
from pathlib import Path

from harness import DOLMPI, HERE, installed, is_quick, measure, print_table, python

sys.path.insert(0, str(HERE.parent / "tests"))
from cluster import namespaces
from jobs import Job

WORKER = HERE / "workers" / "dying.py"
RANKS, MEGABITS = 4, 20
SPECS = {
    "game": 'problem = {kind = "bilinear", size = 3000}\nalgorithm.mu_x = 0.01\nnetwork.agents = 8',
    "torch": f'problem.kind = "{WORKER}:classifier"\nnetwork.agents = {RANKS}\nsteps = 10_000_000\n'
    'algorithm.kind = "optimizer"',
}


def start(spec, ranks, hosts, *changes):
    """A job at its default settings, and the time of its first step."""
    Path("spec.toml").write_text(SPECS[spec])
    enter, variables = hosts.supervised(Path.cwd(), ranks // 2) if hosts else ([], {})
    words = "run", "spec.toml", "--out=run", "--overwrite", "--json", "-n", ranks, *changes
    job = Job(*enter, *DOLMPI, *words, cwd=".", env=variables)
    job.until(lambda: f"on {ranks} ranks" in job.output()[1])
    return job, time.monotonic()


def kill_costs(seconds, hosts):
    """The time from a run's first step to its end, less that of the unbroken run."""
    rows = []
    for ranks, where in [(RANKS, None), (2, None), *[(RANKS, hosts)] * bool(hosts)]:
        job, _ = start("game", ranks, where, "--set=steps=4000")
        with job:
            steps = round(seconds / json.loads(job.finish()[1])["seconds_per_step"])
        for victim in (None, 0, ranks - 1):
            job, began = start("game", ranks, where, f"--set=steps={steps}")
            with job:
                if victim is not None:
                    time.sleep(seconds / 2)
                    job.send(job.rank(victim), signal.SIGKILL)
                job.until(lambda job=job: job.output()[0])
                taken, (code, out, errors) = time.monotonic() - began, job.finish()
            if victim is None:
                unbroken, metrics = taken, json.loads(out)["metrics"]
                continue
            assert code == 0 and json.loads(out)["metrics"] == metrics, errors
            assert re.search("died|restart", errors), "the run had ended before the kill"
            row = {"ranks": ranks, "hosts": 1 + bool(where), "rank killed": victim}
            rows.append(row | {"unbroken, s": unbroken, "cost, s": taken - unbroken})
    print_table(rows)


def copy_costs(seconds, hosts):
    """By a stopwatch on rank 0, as the difference of two runs would be lost in their noise."""
    ulfm = ["--with-ft", "ulfm"]
    launcher, script = python(RANKS, WORKER)[:3], [sys.executable, WORKER, "copies", seconds]
    commands = {"small game": [*launcher, *ulfm, *script, "game"]}
    if installed("torch"):
        commands["PyTorch"] = [*launcher, *ulfm, *script, "torch"]
    if hosts:
        hosts.limit(MEGABITS)
        commands[f"4-bit messages at {MEGABITS} Mbit/s"] = [
            *hosts.mpirun(2),
            *ulfm,
            *script,
            "slow",
        ]
    found = {name: measure(command) for name, command in commands.items()}
    keys = "copies", "checkpoints", "share of the time, %"
    print_table([{"run": name} | {key: own[key] for key in keys} for name, own in found.items()])


def kill_times(seconds, period):
    return [period * (at + 0.5) for at in range(round(seconds / period))] if period else []


def dolmpi_batches(seconds, period):
    """A second, of those that count: steps that are taken again do not."""
    job, began = start("torch", RANKS, None)
    with job:
        for at in kill_times(seconds, period):
            time.sleep(max(began + at - time.monotonic(), 0))
            job.send(next(filter(None, map(job.rank, range(RANKS))), None), signal.SIGKILL)
        time.sleep(max(began + seconds - time.monotonic(), 0))
        job.process.terminate()
        return RANKS * json.loads(job.finish()[1])["steps"] / seconds


def torchft_batches(seconds, period, hosts):
    """A killed replica is started again at once."""
    command = "ip", "netns", "exec", f"{hosts.prefix}1", sys.executable, WORKER

    def committed():
        texts = (path.read_text().split() for path in Path().glob("batches-*"))
        return [int(own[-1]) for own in texts if own]

    for path in Path().glob("batches-*"):
        path.unlink()
    with ExitStack() as jobs:

        def job(*words):
            return jobs.enter_context(Job(*command, *words, cwd="."))

        job("lighthouse")
        replicas = [job("replica", number) for number in range(RANKS)]
        replicas[0].until(lambda: len(committed()) == RANKS)
        assert len(committed()) == RANKS, replicas[0].output()
        began, before = time.monotonic(), max(committed())
        for number, at in enumerate(kill_times(seconds, period)):
            time.sleep(max(began + at - time.monotonic(), 0))
            replicas[number % RANKS].process.kill()
            replicas[number % RANKS] = job("replica", number % RANKS)
        time.sleep(max(began + seconds - time.monotonic(), 0))
        return (max(committed()) - before) / seconds


def throughputs(period, hosts):
    """Over three kills, which leave dolmpi one rank, so that a new start of all is included."""
    systems = {"dolmpi": dolmpi_batches}
    if hosts and installed("torchft"):
        systems["torchft"] = lambda *times: torchft_batches(*times, hosts)
    rows = []
    for name, batches in systems.items():
        unbroken, killed = batches(0.75 * period, 0), batches(3 * period, period)
        row = {"batches a second": unbroken, f"with a kill every {period} s": killed}
        rows.append({"system": name} | row | {"kept, %": 100 * killed / unbroken})
    print_table(rows)


def main():
    seconds, period = (2, 2) if is_quick(__doc__) else (5, 20)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch), ExitStack() as cleanup:
        hosts = None
        with suppress(namespaces.Unavailable):
            hosts = cleanup.enter_context(namespaces.hosts(2))
        kill_costs(seconds, hosts)
        if installed("torch"):
            throughputs(period, hosts)
        copy_costs(2 * seconds, hosts)


if __name__ == "__main__":
    main()
