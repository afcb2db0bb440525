"""Where the numbers are during a step, shown without a GPU.

torch's `meta` device holds no numbers, so reading one from it fails. And on the CPU, the executor
for devices makes each transfer that a GPU would need, between torch's memory and the host's.
"""

import math
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest
from launching import torch_on_at_most

import dolmpi as dm
from dolmpi.comm.world import World
from dolmpi.engine.machine import new_clock
from dolmpi.problems.base import Block
from dolmpi.problems.site import Site
from dolmpi.runtime.assembly import build_communicator, build_program
from dolmpi.runtime.recorder import Recorder

torch = torch_on_at_most(2)
WIDTH = 64 * 65  # of the model below, which needs no padding


@pytest.fixture(autouse=True)
def executor_for_devices(monkeypatch):
    monkeypatch.setenv("DOLMPI_EXECUTOR", "torch")


class Transfers(torch.overrides.TorchFunctionMode):
    """Counts the numbers that cross to and from numpy's memory, or a transport's pinned buffer."""

    def __init__(self, stages=()):
        super().__init__()
        self.up = self.down = 0
        self._stages = {stage.untyped_storage().data_ptr() for stage in stages}

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.Tensor.numpy, torch.Tensor.cpu, torch.Tensor.tolist):
            self.down += args[0].numel()
        elif function is torch.Tensor.copy_ and self._is_host(args[0]) != self._is_host(args[1]):
            self.down += args[0].numel() * self._is_host(args[0])
            self.up += args[0].numel() * self._is_host(args[1])
        return function(*args, **(kwargs or {}))

    def _is_host(self, tensor):
        storage = tensor.untyped_storage()
        return not storage.resizable() or storage.data_ptr() in self._stages


def stages(communicator):
    stage = getattr(communicator._collective, "_stage", None)
    return [] if stage is None else [stage]


class OnMeta(Block):
    device = torch.device("meta")

    def gradients(self, queries):
        return [lambda query=query: query.out.copy_(query.points.sin()) for query in queries]


@pytest.mark.parametrize(
    ("algorithm", "y_set", "faults"),
    [
        (dm.DOL(tracking=True), dm.Simplex(), {}),
        (dm.Extragradient(), dm.Simplex(entropic=False, sizes=(1, 3)), {"link_failure": 0.3}),
        (dm.DAGDAM(), dm.Ball(), {"sleep": 0.5}),
        (dm.DMHSGD(), dm.L1(), {"local_steps": 2}),
        (dm.OptimisticAdam(), dm.Box(0, 1), {}),
    ],
)
def test_steps_read_nothing_from_the_device(algorithm, y_set, faults):
    network, clock = dm.Network("ring", agents=4, **faults), new_clock()
    site = Site(World(), network.perron, "pooled", 0)
    block = OnMeta(dm.Problem(y_set=y_set), site, np.ones((4, 3)), np.ones((4, 4)), np.arange(1, 5))
    with ExitStack() as cleanup:
        communicator = build_communicator(block, network, clock, "torch", cleanup)
        spec = SimpleNamespace(algorithm=algorithm, settings=SimpleNamespace(seed=0))
        recorder = Recorder(block, clock, communicator.costs)
        recorder.every[0] = 5
        program = build_program(spec, block, communicator, recorder, clock, "torch")
        program.run(np.ones((4, 2)))
        assert all(program.buffer(name).is_meta for name in program.recording.memories)
        with pytest.raises(NotImplementedError, match="meta"):  # the monitor's look
            program.run(np.ones((1, 2)))


@pytest.mark.parametrize("is_cuda_aware", [False, True])
@pytest.mark.parametrize("interface", ["solve", "loop"])
def test_only_messages_between_ranks_reach_the_host(world, monkeypatch, interface, is_cuda_aware):
    monkeypatch.setattr("dolmpi.comm.device.mpi_reads", lambda device: is_cuda_aware)
    model, batch = torch.nn.Linear(64, 64), torch.randn(3, 64) + world.rank
    network = dm.Network(np.array([[0.7, 0.3], [0.3, 0.7]]))
    with ExitStack() as stack:
        if interface == "solve":
            problem = dm.Torch(model, None, lambda own: model(own).mean(), lambda k: [batch])
            run = stack.enter_context(dm.start(problem, network=network, steps=100, every=50))
            step, owner = run.step, run
        else:
            network = network if world.size == 2 else None
            optimizer = dm.Optimizer(torch.optim.Adam(model.parameters()), network=network)
            owner = optimizer._agent

            def step():
                optimizer.zero_grad()
                model(batch).mean().backward()
                optimizer.step()

        step(), step()
        with Transfers(stages(owner.communicator)) as seen:
            for _ in range(3):
                step()
    messages = 3 * 2 * (world.size == 2 and not is_cuda_aware)  # a gradient and an iterate a step
    assert (seen.down, seen.up) == (messages * WIDTH, messages * WIDTH)
    assert math.isfinite(model.weight.sum().item())
