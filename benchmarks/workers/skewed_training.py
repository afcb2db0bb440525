"""Runs trials of skewed_sites.py, and appends their scores to a file: CACHE TRIALS_AS_JSON"""

import json
import sys
from pathlib import Path

import torch
from mpi4py.MPI import COMM_WORLD
from skewed_jobs import JOBS, SETTINGS, adam, train
from skewed_peers import PEERS

import dolmpi as dm

RING = dm.Network("ring", agents=4)


def pooled(job, seed, steps):
    second = adam(job, job.maximiser, maximize=True) if job.is_game else None
    optimizers = [adam(job, job.model), *filter(None, [second])]
    duals = [job.maximiser.optimizer()] if job.maximiser and not job.is_game else []
    train(job.loss, job.pooled_batches(seed), steps, optimizers, duals)


def whole_problem(job, seed, steps):
    def loader(site):
        return job.batches(site, seed)

    problem = dm.Torch(job.model, job.maximiser, job.loss, loader, rows=job.rows, shared_batch=True)
    dm.solve(problem, network=RING, steps=steps, seed=seed, verbose=False)


def own_loop(job, seed, steps):
    site = COMM_WORLD.rank
    second = adam(job, job.maximiser) if job.is_game else job.maximiser
    optimizer = dm.Optimizer(adam(job, job.model), second, network=RING, rows=job.rows(site))
    torch.manual_seed(100 * seed + site)  # each site draws its own noise
    train(job.loss, job.batches(site, seed), steps, [optimizer])
    return optimizer


def scores(setting, name, method, seed, steps):
    torch.manual_seed(seed)
    job = JOBS[name](SETTINGS[setting])
    if method == "dm.Optimizer":
        with own_loop(job, seed, steps).centroid(), torch.no_grad():
            return {} if COMM_WORLD.rank else job.score()
    if method in ("pooled", "dm.Torch"):
        (pooled if method == "pooled" else whole_problem)(job, seed, steps)
    else:
        label, _, choice = method.partition(" {")
        PEERS[label].train(job, job.pooled_batches(seed), steps, **json.loads("{" + choice))
    with torch.no_grad():
        return job.score()


torch.set_num_threads(1)
for trial in json.loads(sys.argv[2]):
    found = {name: float(value) for name, value in scores(*trial).items()}
    if not COMM_WORLD.rank:
        with Path(sys.argv[1]).open("a") as cache:
            print(json.dumps({"trial": trial, "scores": found}), file=cache)
