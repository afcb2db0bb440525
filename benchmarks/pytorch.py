"""A model of 10 million parameters on 2 ranks, beside DistributedDataParallel on gloo.

Both make the same forward and backward passes. The time outside the gradients is a step's time
less that of those passes in plain torch, with no exchange and no update. There each gradient is
dropped as soon as it is made, which is the quickest way: keeping them costs fresh pages every step.
"""

import json
import os
import sys
import tempfile
import time

from harness import in_turn, installed, is_quick, print_table, python

RANKS, LAYERS, BATCH, MU = 2, 5, 32, 1e-4  # layers for each player
# On two ranks a ring is complete, and Adam's agents then exchange only gradients. These weights
# make them exchange the parameters too, as on any sparse network.
SPARSE = [[0.75, 0.25], [0.25, 0.75]]
METHODS = {  # the name, gradient calls a step, and DDP's method
    "dol": ("DOL", 2, "dol"),
    "dgda": ("descent-ascent (DDP: SGD)", 1, "sgd"),
    "adam": ("Adam, by `dm.Torch`'s default", 1, "adam"),
    "adam loop": ("Adam, in one's own loop", 1, "adam"),
    "adam sparse": ("Adam, by default, as on a sparse network", 1, "adam"),
    "adam loop sparse": ("Adam, in one's own loop, as on a sparse network", 1, "adam"),
    "game": ("two players' optimistic Adam, by default", 1, "adam"),
    "optimistic": ("`dm.OptimisticAdam`", 1, "adam"),
}


def main():
    width, steps, repeats = (100, 10, 1) if is_quick(__doc__) else (1000, 100, 3)
    if not installed("torch"):
        print("PyTorch is not installed")
        return
    found = in_turn({"all": python(RANKS, "pytorch.py", "--worker", width, steps)}, repeats)["all"]
    rows = []
    for method, (name, calls, peer) in METHODS.items():
        ours, theirs = found[f"dolmpi {method}"], found[f"ddp {peer}"]
        gradients = calls * found["gradient"]
        rows.append(
            {
                "method": name,
                "gradients, ms": gradients,
                "dolmpi step, ms": ours,
                "DDP step, ms": theirs,
                "dolmpi outside, ms": ours - gradients,
                "DDP outside, ms": theirs - gradients,
                "outside, dolmpi / DDP": (ours - gradients) / (theirs - gradients),
            }
        )
    print(f"{2 * LAYERS * width * (width + 1):,} float32 parameters, batches of {BATCH}\n")
    print_table(rows)


def make_model(width):
    from torch import nn

    def player():
        pairs = ((nn.Linear(width, width), nn.Tanh()) for _ in range(LAYERS))
        return nn.Sequential(*(layer for pair in pairs for layer in pair))

    return nn.Sequential(player(), player())


def dolmpi_seconds(method, model, batch, steps):
    """The monitor is included."""
    import dolmpi as dm

    named = {"dol": dm.DOL(MU), "dgda": dm.DGDA(MU), "optimistic": dm.OptimisticAdam(MU)}
    players = (model, None) if "adam" in method else model
    problem = dm.Torch(*players, lambda b: model(b).mean(), lambda k: [batch], shared_batch=True)
    network = SPARSE if "sparse" in method else None
    result = dm.solve(problem, named.get(method), network, steps=steps, verbose=False)
    return result.seconds_per_step


def loop_step(method, model, batch):
    import torch

    import dolmpi as dm

    adam = torch.optim.Adam(model.parameters(), MU, fused=True)
    optimizer = dm.Optimizer(adam, network=SPARSE if "sparse" in method else None)

    def step():
        optimizer.zero_grad()
        model(batch).mean().backward()
        optimizer.step()

    return step


def ddp_step(method, model, batch):
    """One all-reduce a step, with updates in place."""
    import torch

    ddp = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    groups = [{"params": list(own.parameters()), "maximize": own is model[1]} for own in model]
    optimiser = (torch.optim.Adam if method == "adam" else torch.optim.SGD)(groups, MU, fused=True)

    def single_call():
        optimiser.zero_grad()
        ddp(batch).mean().backward()
        optimiser.step()

    parameters = [(p, -MU if g["maximize"] else MU) for g in groups for p in g["params"]]
    others = [p.detach().clone() for p, _ in parameters]

    def swap():
        for at, (p, _) in enumerate(parameters):
            p.data, others[at] = others[at], p.data

    def dol():
        optimiser.zero_grad()
        swap()
        with ddp.no_sync():
            (-ddp(batch).mean()).backward()
        swap()
        (2 * ddp(batch).mean()).backward()
        for (p, mu), following in zip(parameters, others, strict=True):
            torch.add(p.data, p.grad, alpha=-mu, out=following)
        swap()

    return dol if method == "dol" else single_call


def worker(width, steps):
    import torch
    from mpi4py.MPI import COMM_WORLD as world

    def seconds(step):
        for _ in range(3):
            step()
        world.Barrier()
        began = time.perf_counter()
        for _ in range(max(steps // 3, 1)):
            step()
        world.Barrier()
        return (time.perf_counter() - began) / max(steps // 3, 1)

    torch.set_num_threads(1)
    model, batch = make_model(width), torch.randn(BATCH, width)
    for parameter in model.parameters():
        parameter.register_post_accumulate_grad_hook(lambda own: setattr(own, "grad", None))
    found = {"gradient": seconds(lambda: model(batch).mean().backward())}
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    with tempfile.TemporaryDirectory() as folder:
        store = f"file://{world.bcast(folder)}/store"
        torch.distributed.init_process_group("gloo", store, rank=world.rank, world_size=world.size)
        for method, (*_, peer) in METHODS.items():
            if "loop" in method:
                found[f"dolmpi {method}"] = seconds(loop_step(method, make_model(width), batch))
            else:
                found[f"dolmpi {method}"] = dolmpi_seconds(method, make_model(width), batch, steps)
            if f"ddp {peer}" not in found:
                found[f"ddp {peer}"] = seconds(ddp_step(peer, make_model(width), batch))
        torch.distributed.destroy_process_group()
        world.Barrier()
    if world.rank == 0:
        print(json.dumps({name: 1e3 * value for name, value in found.items()}))


if __name__ == "__main__":
    worker(*map(int, sys.argv[2:])) if "--worker" in sys.argv else main()
