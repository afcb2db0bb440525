"""A seeded fault campaign: python tests/resume/campaign.py --rounds 100 --seed 0

Each round harms a job at a random moment, resumes it on a random number of ranks, and requires the
unbroken run's history and iterates, with no process left behind.
"""

import argparse
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from jobs import Job, assert_same_run, checkpoints, manifest, saved_step
from launching import DOLMPI

STEPS = 1503
SPEC = f"""
steps = {STEPS}
[problem]
kind = "bilinear"
size = 3000
[network]
agents = 6
link_failure = 0.1
sleep = 0.1
[algorithm]
tracking = true
[checkpoint]
every_seconds = 0
"""
FAULTS = ("kill a rank", "kill the job", "stop a rank", "truncate", "kill the parent", "terminate")
MOMENTS = ("stepping", "stepping", "mid-checkpoint", "mid-checkpoint", "starting")
STUCK_SECONDS = "3"


def campaign(rounds, seed, scratch):
    """Yields each round's fault, its moment, and whether it struck before the run's end."""
    rng = random.Random(seed)
    (scratch / "spec.toml").write_text(SPEC)
    _complete(scratch, "run", "spec.toml", "--out", "unbroken")
    faults = []
    for _ in range(rounds):
        faults = faults or rng.sample(FAULTS, len(FAULTS))
        yield _round(faults.pop(), random.Random(rng.random()), scratch)


def _round(fault, rng, scratch):
    folder, ranks = scratch / "run", rng.choice([2, 3])
    moment = rng.choice(MOMENTS[:-1] if fault in ("stop a rank", "truncate") else MOMENTS)
    victim, step, delay = rng.randrange(ranks), rng.randrange(STEPS * 3 // 4), rng.random()
    shutil.rmtree(folder, ignore_errors=True)
    words = "run", "spec.toml", "--out", "run"
    env = {"DOLMPI_STUCK_SECONDS": STUCK_SECONDS} if fault == "stop a rank" else {}
    with Job(*DOLMPI, *words, "-n", ranks, cwd=scratch, env=env) as job:
        job.until(lambda: job.rank(victim))
        pid = job.rank(victim)
        if moment != "starting":
            job.until(lambda: saved_step(folder) >= step)
        if moment == "mid-checkpoint":
            job.until(lambda: any(folder.glob("checkpoint/*.partial")), pause=0.0002)
        else:
            time.sleep(delay if moment == "starting" else delay / 10)
        if fault in ("kill a rank", "stop a rank"):
            job.send(pid, signal.SIGKILL if fault == "kill a rank" else signal.SIGSTOP)
        elif fault in ("kill the job", "truncate"):
            job.send(job.process.pid, signal.SIGKILL)
            job.send(job.rank(0) if moment == "starting" else pid, signal.SIGKILL)
            job.kill_all()
        else:
            job.process.send_signal(signal.SIGTERM if fault == "terminate" else signal.SIGKILL)
        has_struck = saved_step(folder) < STEPS
        code, _, errors = job.finish()
    if fault == "kill a rank":
        assert code == 0, errors  # it restarts by itself
    elif fault == "stop a rank" and has_struck:
        assert code == 5 and f"rank {victim} is stuck" in errors, errors
    elif fault == "terminate":
        assert code in (0, 4), errors
    elif fault == "truncate":
        newest = checkpoints(folder)[-1]
        newest.write_bytes(newest.read_bytes()[: int(delay * newest.stat().st_size)])
    has_begun = (folder / "run.json").exists() and manifest(folder)["status"] != "starting"
    if code or fault == "truncate":
        again = ("resume", "run") if has_begun else words
        errors = _complete(scratch, *again, "-n", rng.choice([1, 2, 3]))
        assert ("is damaged" in errors) == (fault == "truncate"), errors
    assert_same_run(folder, scratch / "unbroken")
    return fault, moment, has_struck


def _complete(scratch, *words):
    with Job(*DOLMPI, *words, cwd=scratch) as job:
        code, _, errors = job.finish()
    assert code == 0, errors
    return errors


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=len(FAULTS))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    struck = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        rounds = campaign(args.rounds, args.seed, Path(scratch))
        for number, (fault, moment, has_struck) in enumerate(rounds, 1):
            struck[fault] += has_struck
            late = "" if has_struck else " (after the last step)"
            print(f"round {number}: {fault}, {moment}{late}: same iterates", flush=True)
    print(f"all {args.rounds} rounds passed; faults before the last step: {dict(struck)}")


if __name__ == "__main__":
    main()
