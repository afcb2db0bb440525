"""Optimizers on a complete graph with compression, where agents send only sums of gradients."""

import copy

import numpy as np
import pytest
from torch_cases import alone, contents, gan, nn, shard, torch

import dolmpi as dm
from dolmpi.comm.link import Link

AGENTS = 3


def complete(**options):
    return dm.Network("complete", agents=AGENTS, **options)


@pytest.mark.parametrize("is_game", [False, True])
@pytest.mark.parametrize(("every", "delay"), [(1, 0), (4, 0), (4, 1)])
def test_whole_messages_give_plain_pytorch_on_larger_batches(every, delay, is_game):
    torch.manual_seed(0)
    modules = nn.ModuleList([nn.Linear(2, 2), nn.Linear(2, 1)]).double()
    expected, shards = copy.deepcopy(modules), [shard(k, torch.float64) for k in range(AGENTS)]

    def loss(own, rows):
        return own[1](own[0](rows).tanh()).sin().mean()

    def scheduled(own, factor=1):
        groups = {"params": own[0].parameters()}, {"params": own[1].parameters()}
        adam = torch.optim.Adam([groups[0], groups[1] | {"maximize": is_game}], 0.01 * factor)
        return torch.optim.lr_scheduler.ExponentialLR(adam, 0.9)

    players = (modules[0], modules[1]) if is_game else (modules, None)
    problem = dm.Torch(
        *players,
        lambda rows: loss(modules, rows),
        lambda k: [shards[k]],
        optimizer=lambda: scheduled(modules),
    )
    network = complete(damping=1, local_steps=every, delay=delay)
    result = dm.solve(problem, network=network, steps=14, verbose=False)

    adam, parameters = scheduled(expected, every**0.5).optimizer, list(expected.parameters())
    flat, points, old_move = nn.utils.parameters_to_vector, [], 0
    for step in range(14):
        points.append(copy.deepcopy(expected))
        if step + 1 - delay and (step + 1 - delay) % every == 0:
            window = points[step + 1 - delay - every :][:every]
            found = [
                torch.autograd.grad(loss(own, torch.cat(shards)), own.parameters())
                for own in window
            ]
            for parameter, *own in zip(parameters, *found, strict=True):
                parameter.grad = sum(own) / every
            for group in adam.param_groups:
                group["lr"] = group["initial_lr"] * 0.9**step
            before = flat(parameters).detach()
            adam.step()
            move = flat(parameters).detach() - before
            nn.utils.vector_to_parameters(before + move + is_game * (move - old_move), parameters)
            old_move = move
    np.testing.assert_allclose(flat(modules.parameters()).detach(), flat(parameters).detach(), 1e-9)
    assert (result.iterates == result.iterates[0]).all()


def test_a_low_rank_reaches_the_pooled_solution_from_skewed_sites():
    torch.manual_seed(0)
    model, targets = nn.Linear(16, 16, bias=False), torch.randn(AGENTS, 16, 16) / 4
    problem = alone(model, lambda own: (model.weight - own).square().sum(), lambda k: [targets[k]])
    network = complete(compression="rank2+4bit", local_steps=2)
    algorithm = type(problem.default_algorithm(False))(mu_x=5, schedule="cosine")
    result = dm.solve(problem, algorithm, network, steps=600, verbose=False)
    assert (model.weight - targets.mean(0)).norm() < 0.03 * targets.mean(0).norm()
    assert result.history["bytes"][-1] < 600 * 6 * model.weight.nbytes / 30


def test_a_resume_between_two_exchanges_goes_on_exactly(tmp_path):
    def problem():
        own = gan()
        return dm.Torch(own.minimiser, own.maximiser, own.loss, own.loader, optimizer=list)

    network, whole, parts = complete(compression="rank1+4bit", local_steps=4), problem(), problem()
    dm.solve(whole, network=network, steps=13, verbose=False)
    dm.solve(problem(), network=network, steps=6, out=tmp_path, verbose=False)
    dm.resume(tmp_path, parts, steps=13, verbose=False)
    np.testing.assert_array_equal(contents(parts), contents(whole))


@pytest.mark.parametrize("options", [{"graph": "ring"}, {"graph": "complete", "link_failure": 0.1}])
def test_a_coarse_codec_is_refused_where_agents_would_differ(options):
    with pytest.raises(dm.InputError, match="magnify"):
        dm.solve(gan(), network=dm.Network(agents=4, compression="top10%", **options), steps=2)


def test_timing_the_gradient_leaves_batches_and_buffers_as_they_were(monkeypatch):
    monkeypatch.setattr("dolmpi.runtime.assembly.slow_link", lambda world: Link(1, 1))
    timed, plain = gan(), gan()
    dm.solve(timed, network=complete(compression="auto"), steps=3, verbose=False)
    dm.solve(plain, network=complete(), steps=3, verbose=False)
    np.testing.assert_array_equal(contents(timed), contents(plain))


def test_a_closure_looks_back_to_the_point_before_the_last_move():
    x = nn.Parameter(torch.ones(4, dtype=torch.float64))
    network = dm.Network("complete", damping=1, local_steps=4)
    optimizer = dm.Optimizer(torch.optim.SGD([x], 0.1), network=network)

    def closure():
        optimizer.zero_grad()
        (x.square().sum() / 2).backward()

    old = new = 1.0
    for _ in range(3):
        for _ in range(4):
            optimizer.step(closure)
        old, new = new, new - 0.2 * (2 * new - old)
    np.testing.assert_allclose(x.detach(), new)
