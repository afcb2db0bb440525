"""`dm.Optimizer` on real ranks, beside the dense recursions and beside plain pooled PyTorch."""

import copy

import numpy as np
import pytest
import reference
from launching import torch_on_at_most

import dolmpi as dm

torch = torch_on_at_most(4)
nn = torch.nn
clip_grad_norm_ = nn.utils.clip_grad_norm_  # as a script that imports it by name


def network_and_matrix(ranks):
    """Directed where there are ranks enough, and never complete but on one."""
    matrices = {1: np.ones((1, 1)), 2: np.array([[0.7, 0.4], [0.3, 0.6]])}
    matrix = matrices[ranks] if ranks in matrices else reference.directed_matrix(ranks)
    return dm.Network(matrix), matrix


def site(rank):
    """Skewed data of a length of its own."""
    generator = torch.Generator().manual_seed(rank)
    inputs = rank + (1 + rank) * torch.randn(8 + 4 * rank, 2, generator=generator).double()
    return inputs, (inputs[:, :1] - rank * inputs[:, 1:]).sin()


def error(model, data):
    return (model(data[0]) - data[1]).square().mean()


def pooled(ranks):
    return [torch.cat(parts) for parts in zip(*map(site, range(ranks)), strict=True)]


def mlp(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1)).double()


def flat(model):
    return torch.cat([each.detach().ravel().double() for each in model.state_dict().values()])


def train(optimizer, model, data, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        error(model, data).backward()
        optimizer.step()


@pytest.mark.parametrize("kind", ["dol", "optimistic-moves"])
def test_with_plain_steps_it_is_the_papers_method(world, each_executor, kind):
    network, matrix = network_and_matrix(world.size)
    expected = reference.Recursion(
        lambda step: [matrix], reference.perron(matrix), noise=0.3, tracking=True
    )
    expected.z[:] = expected.z[0]
    agent, rng = expected.agents[world.rank], copy.deepcopy(expected.generators[world.rank])
    x, y = (nn.Parameter(torch.tensor(start)) for start in (agent.x0, agent.y0))
    players = torch.optim.SGD([x], 0.05), torch.optim.SGD([y], 0.03)
    optimizer = dm.Optimizer(*players, network=network, rows=agent.rows)

    def closure():
        point = x.detach().numpy(), y.detach().numpy()
        optimizer.zero_grad()
        gradients = agent.grad_x(*point, batches[0]), agent.grad_y(*point, batches[1])
        torch.autograd.backward([x, y], [torch.tensor(each) for each in gradients])

    for _ in range(12):
        batches = agent.sample(rng), agent.sample(rng)
        optimizer.step(closure if kind == "dol" else closure())
    points = expected.run(kind, [(0.05, 0.03)] * 12)
    np.testing.assert_allclose(torch.cat([x, y]).detach(), points[world.rank], atol=1e-12)
    with optimizer.centroid():
        centroid = torch.cat([x, y]).detach()
    np.testing.assert_allclose(centroid, reference.perron(matrix) @ points, atol=1e-12)
    np.testing.assert_allclose(torch.cat([x, y]).detach(), points[world.rank], atol=1e-12)


@pytest.mark.parametrize("clip", [0.1, None])
def test_on_a_complete_network_the_usual_tools_give_the_pooled_run(world, clip):
    """Groups, decay, a scheduler, accumulation, clipping, and frozen and unused parameters."""

    def run(model, data, wrap):
        model.unused = nn.Parameter(torch.ones(2).double())
        model[0].bias.requires_grad_(False)
        groups = [{"params": model[0].parameters(), "lr": 0.03}, {"params": [model.unused]}]
        groups.append({"params": model[2].parameters(), "weight_decay": 0.3})
        optimizer = wrap(torch.optim.AdamW(groups, 0.01))
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, [0.03, 0.01, 0.02], 10)
        for step in range(10):
            model[0].bias.requires_grad_(step >= 5)
            optimizer.zero_grad(set_to_none=step % 3 > 0)
            for half in (0, 1):
                (error(model, [part[half::2] for part in data]) / 2).backward()
            if not (clip and isinstance(optimizer, dm.Optimizer)):
                nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            scheduler.step()
        return flat(model)

    def wrap(adam):
        return dm.Optimizer(adam, network="complete", rows=len(site(world.rank)[0]), clip=clip)

    found = run(mlp(seed=world.rank), site(world.rank), wrap)
    torch.testing.assert_close(found, run(mlp(), pooled(world.size), lambda adam: adam))


def test_adam_reaches_the_pooled_solution_from_skewed_sites(world):
    torch.manual_seed(0)
    model, data = nn.Linear(2, 1).double(), site(world.rank)
    adam = torch.optim.Adam(model.parameters(), 0.005)
    optimizer = dm.Optimizer(adam, network=network_and_matrix(world.size)[0], rows=len(data[0]))
    train(optimizer, model, data, 1100)
    optimizer.close()
    inputs, targets = pooled(world.size)
    exact = np.linalg.lstsq(np.c_[inputs, np.ones(len(inputs))], targets[:, 0], rcond=None)[0]
    np.testing.assert_allclose(flat(model), exact, atol=1e-6)


def test_an_overflow_on_one_rank_skips_the_step_on_all(world):
    model, plain = mlp().float(), mlp().float()
    data, everything = ([t.float() for t in own] for own in (site(world.rank), pooled(world.size)))
    adam = torch.optim.Adam(model.parameters(), 0.01)
    optimizer = dm.Optimizer(adam, network="complete", rows=len(data[0]))
    scaler = torch.amp.GradScaler("cpu")
    for step in range(4):
        optimizer.zero_grad()
        factor = torch.inf if (step, world.rank) == (1, world.size - 1) else 1
        scaler.scale(factor * error(model, data)).backward()
        if step == 2:
            scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
    train(torch.optim.Adam(plain.parameters(), 0.01), plain, everything, 3)
    torch.testing.assert_close(flat(model), flat(plain), atol=1e-5, rtol=0)


def test_own_states_go_on_exactly_and_rank_zeros_leaves_no_bias(world):
    def start():
        model = nn.Linear(2, 1).double()
        sgd = torch.optim.SGD(model.parameters(), 0.004, momentum=0.5)
        return model, dm.Optimizer(sgd, network=network_and_matrix(world.size)[0], rows=rows)

    data, rows = site(world.rank), len(site(world.rank)[0])
    model, optimizer = start()
    train(optimizer, model, data, 5)
    saved = copy.deepcopy([model.state_dict(), optimizer.state_dict()])
    train(optimizer, model, data, 5)
    for states in (saved, world.bcast(saved)):
        other, resumed = start()
        other.load_state_dict(states[0])
        resumed.load_state_dict(states[1])
        train(resumed, other, data, 5)
        assert states is not saved or torch.equal(flat(other), flat(model))
    leads = world.allgather(resumed.state_dict()["agent"]["memories"].get("tracker_lead", 0))
    perron = reference.perron(network_and_matrix(world.size)[1])
    assert (
        np.abs(sum(p * np.asarray(own) for p, own in zip(perron, leads, strict=True))).max() < 1e-12
    )


def test_uneven_loaders_and_rates_keep_the_ranks_together(world):
    model, data = mlp(), site(world.rank)
    sgd = torch.optim.SGD(model.parameters(), 0.01 * (1 + world.rank))
    optimizer, steps = dm.Optimizer(sgd, network="complete"), []
    sgd.register_step_post_hook(lambda *_: steps.append(1))
    train(optimizer, model, data, 2 + world.rank)
    with optimizer.centroid():
        assert len(steps) == 2
    seen = []
    for batch in optimizer.batches(range(1 + world.rank)):
        seen.append(batch)
        train(optimizer, model, data, 1)
    assert seen == [step % (1 + world.rank) for step in range(world.size)]
    assert len(steps) == 2 + world.size
    torch.testing.assert_close(flat(model), world.bcast(flat(model)))


def test_the_centroid_has_the_pooled_statistics(world):
    model = nn.Sequential(nn.BatchNorm1d(2, momentum=None), nn.Linear(2, 1)).double()
    data = site(world.rank)
    optimizer = dm.Optimizer(torch.optim.SGD(model.parameters(), 0.01), rows=len(data[0]))
    optimizer.step(lambda: error(model, data).backward())
    with optimizer.centroid():
        torch.testing.assert_close(model[0].running_mean, pooled(world.size)[0].mean(0))
    torch.testing.assert_close(model[0].running_mean, data[0].mean(0))
    assert model[0].num_batches_tracked == 1


@pytest.mark.parametrize("faults", [{}, {"sleep": 0.3, "link_failure": 0.2}])
def test_solves_default_does_not_depend_on_the_ranks(world, alone, common_path, faults):
    """It stops on these ranks, and goes on in one process."""
    from torch_cases import contents, gan

    network, whole, resumed = dm.Network("ring", agents=5, **faults), gan(), gan()
    options = {"network": network, "verbose": False}
    dm.solve(whole, steps=6, comm=alone, **options)
    with dm.start(gan(), network=network, steps=6) as run:
        algorithm = run.spec.algorithm
    dm.solve(gan(), algorithm, steps=3, out=common_path / "run", **options)
    if world.rank == 0:
        dm.resume(common_path / "run", resumed, steps=6, comm=alone, verbose=False)
        np.testing.assert_array_equal(contents(resumed), contents(whole))


@pytest.mark.parametrize("bound", [0.1, 1.5, 100])
def test_a_scripts_own_clipping_bounds_the_pooled_gradient(world, capsys, bound):
    """With a loss scale, and a bound and a norm for each layer."""

    def run(data, wrap):
        model, scaler = mlp().float(), torch.amp.GradScaler("cpu")
        optimizer = wrap(torch.optim.SGD(model.parameters(), 0.1))
        for _ in range(4):
            optimizer.zero_grad()
            scaler.scale(error(model, [part.float() for part in data])).backward()
            scaler.unscale_(optimizer)
            clip_grad_norm_(model[0].parameters(), bound / 2, norm_type="inf")
            clip_grad_norm_(model[2].parameters(), bound)
            scaler.step(optimizer)
            scaler.update()
        return flat(model)

    data = site(world.rank)
    found = run(data, lambda sgd: dm.Optimizer(sgd, network="complete", rows=len(data[0])))
    torch.testing.assert_close(found, run(pooled(world.size), lambda sgd: sgd), atol=1e-5, rtol=0)
    assert not capsys.readouterr().err


def test_a_clip_stands_if_more_is_done_after_it_and_that_is_told_once(world, capsys):
    model, data = mlp(), site(world.rank)
    optimizer = dm.Optimizer(torch.optim.SGD(model.parameters(), 1.0), network="complete")
    for _ in range(2):
        optimizer.zero_grad()
        error(model, data).backward()
        clip_grad_norm_(model.parameters(), 0.1)
        own = [each.grad.add_(0.01).ravel().clone() for each in model.parameters()]
        expected = flat(model) - sum(world.allgather(torch.cat(own))) / world.size
        optimizer.step()
        torch.testing.assert_close(flat(model), expected)
    assert capsys.readouterr().err.count("pre_hook") == (world.rank == 0 and world.size > 1)


def test_compressed_messages_in_flight_are_part_of_the_state(world):
    matrix, data = network_and_matrix(world.size)[1], site(world.rank)

    def trained(steps, states=None):
        model, network = mlp(), dm.Network(matrix, compression="4bit", delay=1)
        optimizer = dm.Optimizer(torch.optim.Adam(model.parameters(), 0.01), network=network)
        if states:
            model.load_state_dict(states[0])
            optimizer.load_state_dict(states[1])
        train(optimizer, model, data, steps)
        return model, copy.deepcopy([model.state_dict(), optimizer.state_dict()])

    assert torch.equal(flat(trained(3, trained(4)[1])[0]), flat(trained(7)[0]))
