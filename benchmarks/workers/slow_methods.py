"""The methods of slow_links.py. Each is a context that gives `step(rows)` for one rank.

All use fused Adam with a cosine schedule, and a maximiser's own rule.
"""

import os
import sys
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace

import torch
import torch.distributed as dist
from mpi4py.MPI import COMM_WORLD
from torch.distributed.algorithms.ddp_comm_hooks import post_localSGD_hook, powerSGD_hook
from torch.distributed.algorithms.model_averaging.averagers import PeriodicModelAverager
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.optim.lr_scheduler import CosineAnnealingLR

import dolmpi as dm

RATE, RANK, ADDRESS = 2e-3, COMM_WORLD.rank, os.environ["LINK_ADDRESS"]


@cache
def start_gloo():
    hook = sys.excepthook  # torch's own would hold the traceback back until the job has ended
    dist.init_process_group("gloo", f"tcp://{ADDRESS}:29500", rank=RANK, world_size=4)
    sys.excepthook = hook


def adam(job, lr=RATE):
    return torch.optim.Adam(job.model.parameters(), lr, fused=True)


def stepper(loss, optimizer, steps, worst=None):
    schedule = CosineAnnealingLR(optimizer, steps)
    optimizers = [worst.optimizer(), optimizer] if worst else [optimizer]

    def step(rows):
        loss(rows).backward()
        for each in optimizers:
            each.step()
            each.zero_grad()
        schedule.step()

    return step


def weighed(module, job):
    """The loss whose mean over the ranks is the pooled data's."""
    gain = 4 * job.share(RANK)
    return lambda rows: gain * module(rows)


@contextmanager
def pooled(job, steps):
    yield stepper(job, adam(job), steps, job.worst)


@contextmanager
def dolmpi(job, steps, graph="ring", **options):
    network = dm.Network(graph, agents=4, **options)
    optimizer = dm.Optimizer(adam(job), job.worst, network=network, rows=job.share(RANK))
    yield stepper(job, optimizer, steps)


def power_sgd(state, bucket):
    """The stock hook, which needs the maximiser's scalar as a vector."""
    names = "buffer", "index", "is_last"
    seen = SimpleNamespace(**{name: getattr(bucket, name) for name in names})
    seen.gradients = lambda: torch.atleast_1d(bucket.gradients())
    return powerSGD_hook.powerSGD_hook(state, seen)


@contextmanager
def ddp(job, steps, rank=None, every=1, lr=RATE):
    """With a `rank`, PowerSGD. Gradients may accumulate for `every` steps."""
    start_gloo()
    module = DistributedDataParallel(job, gradient_as_bucket_view=True)
    if rank:
        state = powerSGD_hook.PowerSGDState(None, rank, start_powerSGD_iter=2)
        module.register_comm_hook(state, power_sgd)
    loss, taken = weighed(module, job), 0
    update = stepper(loss, adam(job, lr), steps // every, job.worst)

    def step(rows):
        nonlocal taken
        if (taken := taken + 1) % every == 0:
            return update(rows)
        with module.no_sync():
            loss(rows).backward()

    yield step


@contextmanager
def post_local(job, steps, every, warm_up=0, lr=RATE):
    start_gloo()
    module, (alone, _) = DistributedDataParallel(job), dist.new_subgroups(1)
    state = post_localSGD_hook.PostLocalSGDState(None, alone, warm_up, False)
    module.register_comm_hook(state, post_localSGD_hook.post_localSGD_hook)
    optimizer, averager = adam(job, lr), PeriodicModelAverager(every, warm_up)
    optimizer.register_step_post_hook(lambda *_: averager.average_parameters(job.parameters()))
    for parameter in job.parameters():  # the averager skips those without a gradient
        parameter.grad = torch.zeros_like(parameter)
    if job.worst:
        job.worst.optimizer = lambda make=job.worst.optimizer: _keeping_gradients(make())
    yield stepper(weighed(module, job), optimizer, steps, job.worst)


def _keeping_gradients(optimizer):
    optimizer.zero_grad = lambda zero=optimizer.zero_grad: zero(set_to_none=False)
    return optimizer


def average(module):
    total = COMM_WORLD.allreduce(parameters_to_vector(module.parameters()).detach())
    vector_to_parameters(total / 4, module.parameters())


@contextmanager
def diloco(job, steps, every, outer_lr, momentum, lr=RATE):
    """A maximiser is only averaged, as momentum would take it off its simplex."""
    from torchft import Manager, ProcessGroupGloo
    from torchft.coordination import LighthouseServer
    from torchft.local_sgd import DiLoCo

    lighthouse = None if RANK else LighthouseServer(f"{ADDRESS}:0", 4, quorum_tick_ms=5)
    port = COMM_WORLD.bcast(lighthouse and lighthouse.address().rpartition(":")[2])
    store = dist.TCPStore(ADDRESS, 0, is_master=True, wait_for_workers=False)
    manager = Manager(
        ProcessGroupGloo(),
        job.model.load_state_dict,
        job.model.state_dict,
        min_replica_size=4,
        use_async_quorum=False,
        rank=0,
        world_size=1,
        store_addr=ADDRESS,
        store_port=store.port,
        lighthouse_addr=f"http://{ADDRESS}:{port}",
        replica_id=f"site{RANK}",
        hostname=ADDRESS,
        init_sync=False,
    )
    inner = adam(job, lr)
    outer = torch.optim.SGD(job.model.parameters(), outer_lr, momentum, nesterov=True)
    if job.worst:
        outer.register_step_post_hook(lambda *_: average(job.worst))
    with DiLoCo(manager, [job.model], inner, outer, every, pin_memory=False):
        yield stepper(weighed(job, job), inner, steps, job.worst)
    COMM_WORLD.Barrier()
    manager.shutdown()
    if lighthouse:
        lighthouse.shutdown()


@contextmanager
def decent_dp(job, steps, topology, lr=RATE):
    """It takes one optimizer, so a maximiser's steps after Adam's."""
    from decent_dp.ddp import DecentralizedDataParallel

    start_gloo()
    optimizer = adam(job, lr)
    if job.worst:
        dual = job.worst.optimizer()
        optimizer.register_step_post_hook(lambda *_: dual.step() or dual.zero_grad())
    makers = lambda _: optimizer, lambda _: CosineAnnealingLR(optimizer, steps)
    module = DecentralizedDataParallel(job, *makers, topology, _local_world_size=1)
    loss = weighed(module, job)
    yield lambda rows: loss(rows).backward()
    module.global_avg()


METHODS = {
    "pooled Adam": pooled,
    "dolmpi": dolmpi,
    "DDP": ddp,
    "PowerSGD": ddp,
    "PowerSGD, accumulating": ddp,
    "post-local SGD": post_local,
    "DiLoCo": diloco,
    "Decent-DP": decent_dp,
}
