"""An MLP on Fashion-MNIST, on ranks that stall at random: STEPS [TRIAL'S NUMBER ...]

Each rank has two shards of the rows, which are sorted by class. All methods meet the same stalls.
"""

import json
import os
import sys
import tempfile
import time

import numpy as np
import torch
from mpi4py.MPI import COMM_WORLD
from skewed_jobs import BATCH, images, mlp
from torch import distributed
from torch.nn.functional import cross_entropy

import dolmpi as dm

STEPS, RANK, RANKS = int(sys.argv[1]), COMM_WORLD.rank, COMM_WORLD.size
SECONDS, SLOWDOWN, STALLS = 0.02, 10, 0.1
DDP, LOCK_STEP, ASYNCHRONOUS = "DistributedDataParallel", "dm.Optimizer", "asynchronous"
# Stalls do not change a lock-step run's accuracy, so only one of those meets them.
TRIALS = [(DDP, 3e-3, True), (LOCK_STEP, 3e-3, False), (ASYNCHRONOUS, 3e-3, True)]
TRIALS += [(DDP, 1e-2, False), (ASYNCHRONOUS, 1e-2, True)]


def train(method, rate, stalls, pixels, classes):
    """The seconds, and the test accuracy."""
    torch.manual_seed(0)
    model = wrapped = mlp(10)
    optimizer = torch.optim.Adam(model.parameters(), rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    if method == DDP:
        wrapped = torch.nn.parallel.DistributedDataParallel(model)
    else:
        network = dm.Network("exponential", agents=RANKS, asynchronous=method == ASYNCHRONOUS)
        optimizer = dm.Optimizer(optimizer, network=network)
    rng = np.random.default_rng(RANK)
    sleeps = SECONDS * np.where(rng.random(STEPS) < STALLS, SLOWDOWN, 1) * stalls
    COMM_WORLD.Barrier()
    began = time.perf_counter()
    for seconds, rows in zip(sleeps, rng.integers(len(classes), size=(STEPS, BATCH)), strict=True):
        optimizer.zero_grad()
        time.sleep(seconds)
        cross_entropy(wrapped(pixels[rows]), classes[rows]).backward()
        optimizer.step()
        schedule.step()
    if method != DDP:
        optimizer.close()
    elapsed, (pixels, classes) = time.perf_counter() - began, images("t10k")
    return elapsed, (model(pixels).argmax(1) == classes).float().mean().item()


def own_rows():
    """Rank 0 reads them all."""
    parts = None
    if not RANK:
        pixels, classes = images("train")
        shards = classes.argsort(stable=True).chunk(2 * RANKS)
        parts = [torch.cat(shards[rank::RANKS]) for rank in range(RANKS)]
        parts = [(pixels[rows].numpy(), classes[rows].numpy()) for rows in parts]
    return [torch.from_numpy(each) for each in COMM_WORLD.scatter(parts)]


torch.set_num_threads(1)
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
data, rows = own_rows(), []
with tempfile.TemporaryDirectory() as folder:
    store = f"file://{COMM_WORLD.bcast(folder)}/store"
    distributed.init_process_group("gloo", store, rank=RANK, world_size=RANKS)
    for method, rate, stalls in [TRIALS[int(at)] for at in sys.argv[2:]] or TRIALS:
        seconds, accuracy = train(method, rate, stalls, *data)
        rows.append(
            {
                "method": method,
                "learning rate": rate,
                "seconds": seconds if stalls else "",
                "test accuracy": f"{accuracy:.4f}",
            }
        )
    distributed.destroy_process_group()
    COMM_WORLD.Barrier()
if not RANK:
    print(json.dumps({"rows": rows}))
