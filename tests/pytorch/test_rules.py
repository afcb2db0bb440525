"""`dm.Torch` with no algorithm named: its default rules, and the user's own optimizers."""

import numpy as np
import pytest
from torch_cases import alone, contents, gan, nn, shard, torch

import dolmpi as dm

RING = dm.Network("ring", agents=4)


def solve(problem, network=RING, **options):
    return dm.solve(problem, network=network, verbose=False, **options)


def test_adam_by_default_finds_the_pooled_solution_of_skewed_sites():
    point = nn.Parameter(torch.zeros(2))
    sites = [(1 + 3.0 * k, torch.tensor([[0.04 * k, 0.2 - 0.1 * k]])) for k in range(4)]

    def loss(batch):
        return batch[0] * (point - batch[1]).square().sum()

    solve(alone(point, loss, lambda k: [sites[k]]), steps=400)
    exact = sum(scale * centre for scale, centre in sites) / sum(scale for scale, _ in sites)
    torch.testing.assert_close(point.detach(), exact[0], atol=1e-3, rtol=0)


def test_a_simplex_dual_gets_multiplicative_weights_beside_the_users_adam():
    point, weights = nn.Parameter(torch.zeros(1)), nn.Parameter(torch.ones(4) / 4)
    centres = torch.tensor([-1.0, 0.0, 0.2, 0.4])

    def loss(k):
        return 4 * weights[k] * (point - centres[k]).square().sum()

    def adam():
        return torch.optim.Adam([point], 0.02, (0.0, 0.99))

    problem = dm.Torch(point, weights, loss, lambda k: [k], y_set="simplex", optimizer=adam)
    solve(problem, steps=300)
    assert point.item() == pytest.approx(-0.3, abs=0.02)
    assert weights[[0, 3]].sum().item() > 0.99


def test_own_optimizer_and_scheduler_give_the_pooled_run_on_a_complete_network():
    def make(model):
        adam = torch.optim.AdamW(model.parameters(), 0.05, weight_decay=0.2)
        return torch.optim.lr_scheduler.LinearLR(adam, 0.1, total_iters=4)

    model, plain = nn.Linear(2, 1), nn.Linear(2, 1)
    plain.load_state_dict(model.state_dict())
    problem = alone(model, lambda batch: model(batch).cos().mean(), optimizer=lambda: make(model))
    solve(problem, dm.Network("complete", agents=3), steps=8)
    scheduler = make(plain)
    for _ in range(8):
        plain.zero_grad()
        plain(torch.cat([shard(k) for k in range(3)])).cos().mean().backward()
        scheduler.optimizer.step()
        scheduler.step()
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


def test_a_resume_is_exact(tmp_path):
    def problem():
        def warming():
            adam = torch.optim.AdamW(made.minimiser.parameters(), 0.01)
            return torch.optim.lr_scheduler.LinearLR(adam, 0.1, total_iters=6)

        made = gan(optimizer=warming)
        return made

    whole, resumed = problem(), problem()
    solve(whole, steps=8)
    solve(problem(), steps=3, out=tmp_path / "run")
    dm.resume(tmp_path / "run", resumed, steps=8, verbose=False)
    np.testing.assert_array_equal(contents(resumed), contents(whole))


def test_what_cannot_work_is_refused():
    model, other = nn.Linear(2, 1), nn.Linear(2, 1)
    adam = torch.optim.Adam(model.parameters())

    def problem(optimizer, **options):
        return alone(model, lambda batch: model(batch).mean(), optimizer=optimizer, **options)

    def new():
        return torch.optim.Adam(model.parameters())

    for words, attempt in {
        "function of no arguments": lambda: problem(adam),
        "a new optimizer each time": lambda: solve(problem(lambda: adam)),
        "neither player": lambda: solve(problem(lambda: torch.optim.SGD(other.parameters()))),
        "LBFGS": lambda: solve(problem(lambda: torch.optim.LBFGS(model.parameters()))),
        "ball or a simplex": lambda: solve(problem(new, x_set="ball")),
        "name no algorithm": lambda: dm.solve(problem(new), dm.DOL(0.1)),
    }.items():
        with pytest.raises(dm.InputError, match=words):
            attempt()
