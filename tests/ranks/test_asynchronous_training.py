"""PyTorch on real ranks that do not wait for each other, beside pooled least squares."""

import time

import numpy as np
import pytest
from launching import torch_on_at_most

import dolmpi as dm

torch = torch_on_at_most(4)
pytestmark = pytest.mark.mpi(min_size=2)


def site(rank):
    """With a line of its own, so that any other weights would give another fit."""
    inputs = torch.randn(8 + 4 * rank, 2, generator=torch.Generator().manual_seed(rank)).double()
    return inputs, rank * inputs[:, :1] - inputs[:, 1:]


def fitted():
    torch.manual_seed(0)
    return torch.nn.Linear(2, 1, bias=False).double()


def assert_pooled(model, ranks):
    inputs, targets = (torch.cat(parts) for parts in zip(*map(site, range(ranks)), strict=True))
    expected = np.linalg.lstsq(inputs.numpy(), targets.numpy(), rcond=None)[0]
    np.testing.assert_allclose(model.weight.detach().T, expected, atol=1e-4)


def own_loop(world, **keys):
    model, network = fitted(), dm.Network("ring", agents=world.size, asynchronous=True, **keys)
    descent = torch.optim.SGD(model.parameters(), 0.05)
    return model, dm.Optimizer(descent, network=network, rows=len(site(world.rank)[0]))


def step(model, optimizer, batch):
    optimizer.zero_grad()
    (model(batch[0]) - batch[1]).square().mean().backward()
    optimizer.step()


def test_a_loop_runs_ahead_of_a_stalled_rank_as_far_as_the_staleness(world):
    """Rank 0 goes on only once rank 1 is eight steps ahead, which lock-step would never be."""
    (model, optimizer), batch = (
        own_loop(world, compression="8bit", staleness=8),
        site(world.rank),
    )
    for taken in range(300):
        if world.rank == 0 and taken == 5:
            world.recv(source=1)
            time.sleep(0.05)
            assert not world.iprobe(source=1)
        if world.rank == 1 and taken in (5 + 8, 5 + 9):
            world.send(taken, 0)
        if taken == 30:  # with messages on their way
            optimizer.load_state_dict(optimizer.state_dict())
        step(model, optimizer, batch)
    optimizer.close()
    assert world.rank or world.recv(source=1) == 14
    assert_pooled(model, world.size)


@pytest.mark.parametrize("kind", [list, iter], ids=["sized", "unsized"])
def test_a_slow_rank_skips_batches_and_keeps_its_weight(world, kind):
    (model, optimizer), taken = own_loop(world, staleness=8), 0
    for batch in optimizer.batches(kind([site(world.rank)] * 400), skip=True):
        time.sleep(0.02 * (world.rank == 0 and taken < 20))
        step(model, optimizer, batch)
        taken += 1
    optimizer.close()
    assert world.bcast(taken) < 400
    assert_pooled(model, world.size)


def test_a_rank_that_stops_early_hangs_nobody(world):
    model, optimizer = own_loop(world, staleness=4)
    for _ in range(20 if world.rank else 3):
        step(model, optimizer, site(world.rank))
    optimizer.close()
    assert len(set(world.allgather(model.weight.sum().item()))) == 1


def test_a_whole_problem_catches_up_by_skipping_gradients(world):
    model, calls = fitted(), iter(range(30))

    def loss(batch):
        time.sleep(0.02 * (world.rank == 0 and next(calls, None) is not None))
        return (model(batch[0]) - batch[1]).square().mean()

    def descent():
        return torch.optim.SGD(model.parameters(), 0.05)

    def rows(k):
        return len(site(k)[0])

    problem = dm.Torch(model, None, loss, lambda k: [site(k)], rows=rows, optimizer=descent)
    network = dm.Network("ring", agents=world.size, asynchronous=True, staleness=8)
    result = dm.solve(problem, network=network, steps=500, evaluate_every=500, verbose=False)
    assert result.stragglers["gradients"][0] < 500
    assert_pooled(model, world.size)


def test_adam_takes_its_momentum_before_the_exchange(world):
    """With alike ranks, that is Adam without momentum on the gradients' running mean."""
    model, plain, mean = fitted(), fitted(), 0
    network = dm.Network("ring", agents=world.size, asynchronous=True, late_messages=1e-9)
    optimizer = dm.Optimizer(torch.optim.Adam(model.parameters(), 0.1), network=network)
    reference = torch.optim.Adam(plain.parameters(), 0.1, betas=(0.0, 0.999))
    for _ in range(5):
        step(model, optimizer, batch := site(1))
        loss = (plain(batch[0]) - batch[1]).square().mean()
        plain.weight.grad = mean = 0.9 * mean + 0.1 * torch.autograd.grad(loss, plain.weight)[0]
        reference.step()
    np.testing.assert_allclose(model.weight.detach(), plain.weight.detach(), atol=1e-12)
    assert optimizer.param_groups[0]["betas"] == (0.9, 0.999)
    optimizer.close()
