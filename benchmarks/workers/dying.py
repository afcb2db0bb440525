"""The runs of benchmarks/deaths.py. Both systems train one MLP by Adam, on a thread a process."""

import json
import os
import signal
import sys
import time
from collections import Counter
from datetime import timedelta
from pathlib import Path

LIGHTHOUSE = "127.0.0.1:29510"  # in a private network namespace
BATCH = 256


def model_and_rows(agent):
    import torch
    from torch import nn

    torch.manual_seed(0)
    layers = nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10)
    torch.manual_seed(agent)
    return nn.Sequential(*layers), [
        (torch.randn(BATCH, 784), torch.randint(10, [BATCH])) for _ in range(8)
    ]


def classifier():
    from torch.nn.functional import cross_entropy

    import dolmpi as dm

    model, _ = model_and_rows(0)

    def loss(batch):
        return cross_entropy(model(batch[0]), batch[1])

    return dm.Torch(model, None, loss, lambda agent: model_and_rows(agent)[1])


def copies(seconds, kind):
    import dolmpi as dm
    from dolmpi.runtime import backups

    spent, do, due, began = Counter(), backups.Backups.do, backups.Backups.due, []

    def timed(self, tasks):
        before = time.perf_counter()
        do(self, tasks)
        spent.update({task.name: 1 for task in tasks} | {"seconds": time.perf_counter() - before})

    def stopping(self):
        began.append(time.perf_counter())
        if began[-1] > began[0] + seconds:
            signal.raise_signal(signal.SIGUSR1)
        return due(self)

    backups.Backups.do, backups.Backups.due = timed, stopping
    signal.signal(signal.SIGUSR1, lambda *_: None)
    parts = dm.Bilinear(), dm.DOL(0.01), "ring"
    if kind == "torch":
        parts = classifier(), None, "ring"
    elif kind == "slow":
        ring = dm.Network("ring", agents=2, compression="4bit")
        parts = dm.Bilinear(size=1000), dm.DOL(0.01, tracking=True), ring
    result = dm.solve(*parts, steps=10**8, out="copied", overwrite=True, verbose=False)
    if 0 in result.hosted:
        counts = {"copies": spent["COPY"], "checkpoints": spent["CHECKPOINT"]}
        share = 100 * spent["seconds"] / (began[-1] - began[0])
        print(json.dumps(counts | {"share of the time, %": share}))


def lighthouse():
    """Its default is to wait 5 s for a silent replica."""
    from torchft.coordination import LighthouseServer

    server = LighthouseServer(LIGHTHOUSE, 1, 100, quorum_tick_ms=10, heartbeat_timeout_ms=500)
    while server:
        time.sleep(60)


def replica(number):
    import torch
    import torchft
    from torchft.checkpointing.pg_transport import PGTransport

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    model, rows = model_and_rows(number)
    adam, timeout = torch.optim.Adam(model.parameters(), fused=True), timedelta(seconds=5)

    def load(state):
        model.load_state_dict(state["model"])
        adam.load_state_dict(state["adam"])

    store = torch.distributed.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    group = torchft.ProcessGroupGloo(timeout)
    manager = torchft.Manager(
        group,
        load,
        lambda: {"model": model.state_dict(), "adam": adam.state_dict()},
        min_replica_size=1,
        timeout=timeout,
        rank=0,
        world_size=1,
        store_addr="127.0.0.1",
        store_port=store.port,
        lighthouse_addr=f"http://{LIGHTHOUSE}",
        replica_id=str(number),
        hostname="127.0.0.1",
        checkpoint_transport=PGTransport(group, timeout, torch.device("cpu")),
    )
    shared = torchft.DistributedDataParallel(manager, model)
    optimizer = torchft.Optimizer(manager, adam)
    with Path(f"batches-{number}").open("a") as log:
        while True:
            for inputs, labels in rows:
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(shared(inputs), labels).backward()
                optimizer.step()
                print(manager.batches_committed(), file=log, flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["copies", seconds, kind]:
            copies(float(seconds), kind)
        case ["lighthouse"]:
            lighthouse()
        case ["replica", number]:
            replica(int(number))
