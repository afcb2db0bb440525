"""Runs trials of slow_links.py on four ranks, and appends what they show to a file.

{train|run|time} FILE TRIALS_AS_JSON

`train` scores the mean of the ranks' models, and `run` rank 0's, for which it sends nothing.
`time` takes only enough steps to time one.
"""

import json
import sys
import time
from itertools import islice
from pathlib import Path

import torch
from mpi4py.MPI import COMM_WORLD
from slow_jobs import Job
from slow_methods import METHODS, RANK

sys.path.append(str(Path(__file__).parents[1]))
from shared_link import bytes_sent
from slow_links import STRONGEST

from dolmpi.comm.waiting import wait_sleeping

SCORES, TIMED_SECONDS = 30, 1.0


def weights(job):
    return torch.nn.utils.parameters_to_vector(job.model.parameters()).detach()


def take(count, step, batches):
    for rows in islice(batches, count):
        step(rows)


def counted_bytes():
    wait_sleeping(COMM_WORLD.Ibarrier())
    count = bytes_sent()
    wait_sleeping(COMM_WORLD.Ibarrier())
    return count


def train(name, method, settings, steps, averages):
    """Scores come afterwards, from copies of the weights. Time and bytes run from step 1."""
    job, is_alone, kept, seconds = Job(name), method == "pooled Adam", [], []
    batches = job.batches(None if is_alone else RANK)
    with METHODS[method](job, steps, **settings) as step:
        before, began = counted_bytes(), time.perf_counter()
        for _ in range(SCORES):
            take(0 if is_alone and RANK else steps // SCORES, step, batches)
            kept.append(weights(job))
            seconds.append(round(time.perf_counter() - began, 3))
        sent = counted_bytes() - before
    if averages and not is_alone:
        kept = [COMM_WORLD.allreduce(each) / COMM_WORLD.size for each in kept]
    found = {"bytes": round(sent / steps), "parameters": len(kept[0])}
    found |= {} if averages else {"seconds": seconds}
    return found | {"scores": [] if RANK else list(map(job.score, kept))}


def time_steps(name, method, settings, steps):
    """Over whole periods, after three of them, and without any warm-up that DDP would make."""
    job, period = Job(name), settings.get("every", 1)
    batches = job.batches(RANK)
    settings = {key: value for key, value in settings.items() if key != "warm_up"}
    with METHODS[method](job, steps, **settings) as step:
        take(3 * period, step, batches)
        count = period
        while True:
            COMM_WORLD.Barrier()
            began = time.perf_counter()
            take(count, step, batches)
            seconds = max(COMM_WORLD.allgather(time.perf_counter() - began))
            if seconds > TIMED_SECONDS:
                return {"step_seconds": seconds / count}
            count = period * int(count / period * 1.3 * TIMED_SECONDS / seconds + 1)


torch.set_num_threads(1)
torch.set_flush_denormal(True)  # Adam's moments for dead units would slow every method
mode, file, trials = sys.argv[1:]
if mode == "run":  # load the compiled code, as a peer's timing leaves out its start too
    with METHODS["dolmpi"](job := Job("skewed"), 8, **STRONGEST) as step:
        take(8, step, job.batches(RANK))
for trial in json.loads(trials):
    found = time_steps(*trial) if mode == "time" else train(*trial, mode == "train")
    if not RANK:
        with Path(file).open("a") as results:
            print(json.dumps({"trial": trial, **found}), file=results)
    wait_sleeping(COMM_WORLD.Ibarrier())
