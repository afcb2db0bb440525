"""A small GAN with everything that makes PyTorch runs hard to repeat."""

import dataclasses
import importlib
import random

import numpy as np
import pytest

import dolmpi as dm

torch = pytest.importorskip("torch", reason="PyTorch is not installed; it is the `torch` extra")
nn, data = torch.nn, torch.utils.data
load_file = importlib.import_module("safetensors.torch").load_file  # which needs torch


@dataclasses.dataclass(frozen=True)
class Pair:
    inputs: object
    targets: object


def shard(agent, dtype=torch.float32):
    generator = torch.Generator().manual_seed(agent)
    return agent + torch.randn(6 + 3 * agent, 2, generator=generator, dtype=dtype)


def jittered(rows):
    noise = torch.rand(()) + np.random.random() + random.random()  # noqa: NPY002
    return torch.stack(rows) + 0.1 * noise


def shuffling(agent, **options):
    return data.DataLoader(shard(agent), 3, shuffle=True, collate_fn=jittered, **options)


def players(seed=0, dtype=torch.float32):
    """Wide enough, and of an odd enough size, for BLAS to notice how rows are aligned."""
    torch.manual_seed(seed)
    generator = nn.Sequential(nn.Linear(3, 35), nn.BatchNorm1d(35), nn.Tanh(), nn.Linear(35, 2))
    critic = nn.Sequential(nn.Linear(2, 64), nn.Dropout(0.2), nn.Tanh(), nn.Linear(64, 1))
    critic[0].bias.requires_grad_(False)
    return generator.to(dtype), critic.to(dtype)


def gan(seed=0, loader=shuffling, device="cpu", **options):
    generator, critic = (module.to(device) for module in players(seed))

    def loss(real):
        fake = generator(torch.randn(3, 3, device=device))
        return critic(real).tanh().mean() - critic(fake).tanh().mean()

    return dm.Torch(generator, critic, loss, loader, **options)


def alone(module, loss, loader=lambda k: [shard(k)], **options):
    return dm.Torch(module, None, loss, loader, **options)


def in_float16(problem):
    return dataclasses.replace(problem, loss=torch.autocast("cpu", torch.float16)(problem.loss))


def regression():
    """Without random numbers, so it is the same on every machine. `version-1` is a run of it."""
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Tanh(), nn.Linear(3, 1))
    nn.utils.vector_to_parameters((torch.arange(19) * 5 % 7 - 3) / 4, model.parameters())

    def loader(agent):
        rows = (torch.arange(36) ** 2 % 11 / 4 + agent).view(3, 4, 3)
        return [Pair(batch[:, :2], batch[:, 2:]) for batch in rows]

    return alone(model, lambda pair: (model(pair.inputs) - pair.targets).square().mean(), loader)


def solve(problem, algorithm=None, agents=3, **options):
    network = dm.Network("ring", agents=agents) if isinstance(agents, int) else agents
    options = {"steps": 8, "every": 2, "verbose": False} | options
    return dm.solve(problem, algorithm or dm.DOL(0.02, 0.03), network, **options)


def contents(problem):
    """Every number in the modules."""
    modules = problem.minimiser, problem.maximiser
    tensors = [tensor for module in modules for tensor in module.state_dict().values()]
    return torch.cat([tensor.double().ravel().cpu() for tensor in tensors]).numpy()
