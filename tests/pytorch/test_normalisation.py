"""The returned modules' buffers fit their parameters."""

import pytest
from torch_cases import alone, load_file, nn, shard, solve, torch

import dolmpi as dm

ROWS = [shard(k) for k in range(3)]


def norm(layer):
    return torch.linalg.matrix_norm(layer.weight.detach().flatten(1), 2).item()


@pytest.mark.parametrize("wrap", [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm])
def test_a_spectral_norm_is_1(wrap, tmp_path):
    def made():
        layers = [wrap(nn.Linear(2, 12)), wrap(nn.Linear(12, 12)), wrap(nn.Conv1d(3, 2, 4))]
        tanh = nn.Tanh()
        return nn.Sequential(layers[0], tanh, layers[1], nn.Unflatten(1, (3, 4)), layers[2])

    def norms(net):
        return {f"norm {at}": norm(net[at]) for at in (0, 2, 4)}

    torch.manual_seed(0)
    net = made()
    problem = alone(
        net, lambda rows: (net(rows)[..., 0] - rows).square().mean(), metrics=lambda: norms(net)
    )
    result = solve(problem, dm.OptimisticAdam(0.1), evaluate_every=2, out=tmp_path / "run")
    loaded = made().eval()
    loaded.load_state_dict(load_file(tmp_path / "run" / "minimiser.safetensors"))
    loaded(ROWS[0])
    for name in norms(net):
        found = [*result.history[name], norms(net.eval())[name], norms(loaded)[name]]
        assert found == pytest.approx([1] * 7, abs=1e-5)


def test_a_spectral_norm_in_eval_mode_keeps_the_vectors_that_it_was_trained_with():
    layer = nn.utils.spectral_norm(nn.Linear(2, 3)).eval()
    before = layer.weight_u.clone()
    solve(alone(layer, lambda rows: layer(rows).square().mean()))
    assert torch.equal(layer.weight_u, before)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_weights_that_hooks_compute_are_the_centroids():
    from torch.nn.utils import prune

    net = nn.Sequential(nn.utils.weight_norm(nn.Linear(2, 3)), nn.Linear(3, 2))
    prune.l1_unstructured(net[1], "weight", 2)
    solve(alone(net, lambda rows: net(rows).square().mean()))
    directions = nn.functional.normalize(net[0].weight_v)
    torch.testing.assert_close(net[0].weight, net[0].weight_g * directions)
    torch.testing.assert_close(net[1].weight, net[1].weight_orig * net[1].weight_mask)


def test_statistics_are_those_of_the_pooled_data_and_other_buffers_are_agent_0s():
    net = nn.Linear(2, 1)
    net.everyone, net.some = nn.BatchNorm1d(2, momentum=1), nn.BatchNorm1d(2, momentum=1)
    net.instance = nn.InstanceNorm1d(2, momentum=1, track_running_stats=True)
    net.register_buffer("direction", torch.zeros(2))
    shards = [k + torch.randn(400 * (k + 1), 2) for k in range(3)]

    def loss(rows):
        net.everyone(rows), net.instance(rows.view(-1, 4, 2).mT)
        if len(rows) > 400:
            net.some(rows)
        net.direction.copy_(nn.functional.normalize(rows[0], dim=0))
        return net(rows).square().mean()

    solve(alone(net, loss, lambda k: [shards[k]]), steps=2)
    pooled = torch.cat(shards)
    for layer, rows in (net.everyone, pooled), (net.some, pooled[400:]):
        torch.testing.assert_close(layer.running_mean, rows.mean(0))
        torch.testing.assert_close(layer.running_var, rows.var(0), atol=2e-3, rtol=0)
        assert layer.num_batches_tracked == 2
    torch.testing.assert_close(net.instance.running_var, pooled.view(-1, 4, 2).var(1).mean(0))
    torch.testing.assert_close(net.direction, shards[0][0] / shards[0][0].norm())
