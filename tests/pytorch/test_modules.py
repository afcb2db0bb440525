"""What becomes of the user's modules, generators and mistakes."""

import dataclasses
import random

import numpy as np
import pytest
from torch_cases import alone, contents, gan, nn, shard, solve, torch

import dolmpi as dm
from dolmpi.torch.parameters import Parameters


def test_parameters_view_the_engines_buffers_and_then_own_their_memory():
    layer, addresses = nn.Linear(2, 3), []
    own = layer.weight.data_ptr()
    layer.weight.grad = grad = torch.ones(3, 2)

    def loss(batch):
        addresses.append(layer.weight.data_ptr())
        assert addresses[-1] == own or layer.bias.data_ptr() == addresses[-1] + 6 * 4
        return layer(batch).square().mean()

    solve(alone(layer, loss), every=8, callback=lambda at: at.step or addresses.clear())
    assert len(set(addresses[: 8 * 3 * 2])) == 3 * 2  # the agents' rows of a ring of buffers
    assert layer.weight.data_ptr() == own and layer.weight.grad is grad and layer.bias.grad is None


def test_awkward_parameters_train_as_under_sgd():
    def made():
        torch.manual_seed(0)
        names = "tied", "twin", "frozen", "unused", "sometimes", "transposed"
        net = nn.ModuleDict({name: nn.Linear(2, 2) for name in names})
        net.table = nn.Embedding(4, 2, sparse=True)
        net.twin.weight = net.tied.weight
        net.frozen.requires_grad_(False)
        net.transposed.weight = nn.Parameter(torch.randn(2, 2).T)

        def loss(batch):
            net.tied(batch).sum().backward()  # as an inner attack might
            net.zero_grad(set_to_none=False) if len(batch) == 6 else None
            hidden = net.transposed(net.frozen(net.twin(net.tied(batch.mul_(2)))))
            hidden = net.sometimes(hidden) if len(batch) == 6 else hidden
            return (hidden + net.table(torch.tensor([1]))).square().mean()

        return net, loss

    (net, loss), (plain, plain_loss), batches = made(), made(), [shard(0), shard(1)]
    solve(alone(net, loss, lambda k: batches), dm.DGDA(0.05), agents=1, steps=5)
    optimiser = torch.optim.SGD(plain.parameters(), 0.05)
    for step in range(5):
        value = plain_loss(batches[step % 2].clone())
        optimiser.zero_grad()
        value.backward()
        optimiser.step()
    torch.testing.assert_close(net.state_dict(), plain.state_dict())
    assert net.twin.weight is net.tied.weight and not net.transposed.weight.is_contiguous()


def test_naming_parameters_is_as_good_as_naming_modules():
    first, second = gan(), gan()
    solve(first)
    named = {key: getattr(second, key).parameters() for key in ("minimiser", "maximiser")}
    solve(dataclasses.replace(second, **named))
    np.testing.assert_array_equal(contents(first), contents(second))


def test_staged_rows_give_the_same_run():
    """A constraint on y rules out padding, so rows are copied."""
    viewed, staged = gan(), gan(y_set=dm.Box(-1e6, 1e6))
    assert not Parameters((staged.minimiser, staged.maximiser), may_pad=False).is_aligned
    solve(viewed), solve(staged)
    np.testing.assert_allclose(contents(viewed), contents(staged), atol=1e-5)


def test_a_bare_parameter_on_the_simplex():
    point, weights = nn.Parameter(torch.zeros(1)), nn.Parameter(torch.ones(3) / 3)

    def loss(centres):
        return weights @ (point - centres) ** 2

    centres = [torch.tensor([-1.0, 0.5, 2.0])]
    solve(
        dm.Torch(point, weights, loss, lambda k: centres, y_set=dm.Simplex()),
        dm.DOL(0.1),
        1,
        steps=150,
    )
    assert point.item() == pytest.approx(0.5, abs=0.01)
    assert weights.tolist() == pytest.approx([0.5, 0, 0.5], abs=0.01)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_on_a_gpu():
    state, found = torch.cuda.get_rng_state(), []
    for device in ("cpu", "cuda"):
        torch.default_generator.manual_seed(0)
        net = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Linear(4, 1)).to(device)
        solve(alone(net, lambda batch, net=net: net(batch).square().mean()))
        assert net[0].weight.device.type == device
        found.append(net.cpu().state_dict())
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-3)
    assert torch.equal(state, torch.cuda.get_rng_state())
    first, second = gan(device="cuda"), gan(device="cuda")
    solve(first), solve(second)
    np.testing.assert_allclose(contents(first), contents(second), atol=1e-5)


def global_state():
    numpy = np.random.get_state()  # noqa: NPY002
    generators = torch.get_rng_state().tolist(), numpy[1].tolist(), numpy[2:], random.getstate()
    return generators, torch.get_num_threads()


def test_the_monitor_changes_nothing_and_nor_does_global_state():
    plain, watched, modes = gan(), gan(), []

    def metrics():
        modes.append(watched.minimiser.training)
        return {"bias": watched.minimiser[3].bias[0], "drawn": watched.loss(shard(0))}

    solve(plain, every=8)
    torch.rand(1), random.random()
    before = global_state()
    with torch.no_grad():
        result = solve(dataclasses.replace(watched, metrics=metrics), every=1, evaluate_every=1)
    assert global_state() == before
    np.testing.assert_array_equal(contents(plain), contents(watched))
    assert modes == [False] * 9 and watched.minimiser.training
    assert result.metrics["bias"] == watched.minimiser[3].bias[0].item()


def test_the_reported_loss_is_the_pooled_mean():
    point = nn.Parameter(torch.zeros(1))
    result = solve(alone(point, lambda batch: batch.mean() + point), dm.DOL(0), evaluate_every=2)
    pooled = torch.cat([shard(k) for k in range(3)]).mean().item()
    np.testing.assert_allclose(result.history["loss"], pooled, rtol=1e-6)


def test_an_error_names_the_agent_and_leaves_everything_as_it_was():
    problem, calls = gan(), iter(range(100))

    def loss(batch):
        return problem.loss(batch) * (1 / (next(calls) - 30))

    values, state = contents(problem), global_state()
    with pytest.raises(ZeroDivisionError, match="raised by agent 1"):
        solve(dataclasses.replace(problem, loss=loss))
    np.testing.assert_array_equal(contents(problem), values)
    assert global_state() == state


def test_a_run_that_ends_in_nan_leaves_the_modules():
    point = nn.Parameter(torch.ones(1))
    assert solve(alone(point, lambda _: point**4), dm.DOL(1e6), every=8).status == "diverged"
    assert point.item() == 1


def mistakes():
    net, other = nn.Linear(2, 1), nn.Linear(2, 1)
    return [
        ({"minimiser": nn.Linear(2, 1).half()}, "all float32 or all float64, not torch.float16"),
        ({"maximiser": nn.Linear(2, 1).double()}, "not torch.float32, torch.float64"),
        ({"minimiser": nn.Linear(2, 1, device="meta")}, "on the CPU or on CUDA"),
        ({"minimiser": nn.LazyLinear(1)}, "lazy modules"),
        ({"minimiser": nn.ReLU()}, "minimiser has no parameter"),
        ({"minimiser": "net"}, "must be a module"),
        ({"minimiser": 2 * net.weight}, "computed tensor"),
        ({"maximiser": net}, "share a parameter"),
        ({"maximiser": other}, "loss has no gradient for the maximiser"),
        ({"loss": lambda batch: net(batch).mean().detach()}, "no gradient for the minimiser"),
        ({"loss": net}, r"agent 0: loss must return one number, not shape \(6, 1\)"),
        ({"loss": lambda batch: 1.0}, "must return a tensor"),
        ({"maximiser_loss": len}, "need a maximiser"),
        ({"loader": [shard(0)]}, "loader must be a function"),
        ({"loader": shard}, "must return a DataLoader"),
        ({"loader": lambda k: [shard(k)] * (k != 1)}, "agent 1: its loader gives no batch"),
        ({"loader": lambda k: iter([shard(k)]) if k else [shard(k)]}, "agent 1's loader has no le"),
        ({"rows": lambda k: k}, "agent 0 has rows=0"),
        ({"metrics": lambda: 1.0}, "must return a dict"),
        ({"metrics": lambda: {"step": 1}}, "returns 'step', which the history has"),
    ], alone(net, lambda batch: net(batch).mean())


def test_mistakes_are_refused_by_name():
    cases, problem = mistakes()
    for change, message in cases:
        with pytest.raises(dm.InputError, match=message):
            solve(dataclasses.replace(problem, **change))
