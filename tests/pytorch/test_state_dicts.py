"""A run's folder has the whole model, for plain torch to load."""

import dataclasses

import pytest
from torch_cases import alone, gan, load_file, nn, players, shard, solve, torch

import dolmpi as dm


@pytest.fixture
def saved(tmp_path):
    """Solves a problem, and gives the state_dicts in its folder by name."""

    def saved(problem, *algorithm):
        solve(problem, *algorithm, out=tmp_path / "run", overwrite=True)
        return {path.stem: load_file(path) for path in tmp_path.glob("run/*.safetensors")}

    return saved


def assert_loads(state, fresh, trained):
    fresh.load_state_dict(state)
    torch.testing.assert_close(fresh.state_dict(), trained.state_dict(), rtol=0, atol=0)


def test_both_players_whether_named_by_module_or_by_parameters(saved):
    for name in (lambda module: module, nn.Module.parameters):
        problem = gan()
        generator, critic = problem.minimiser, problem.maximiser
        files = saved(
            dataclasses.replace(problem, minimiser=name(generator), maximiser=name(critic))
        )
        assert files.keys() == {"minimiser", "maximiser"} and generator[1].num_batches_tracked == 8
        assert_loads(files["minimiser"], players(seed=1)[0], generator)
        assert_loads(files["maximiser"], players(seed=1)[1], critic)


def test_tied_parametrized_and_compiled_modules(saved):
    def made():
        net = nn.Sequential(*(nn.Linear(2, 2) for _ in range(4)), nn.BatchNorm1d(2))
        net[1].weight = net[0].weight
        nn.utils.parametrizations.weight_norm(net[2])
        net[3].weight = nn.Parameter(torch.randn(2, 2).T)
        net.register_buffer("mask", torch.rand(5) < 0.5)
        net.register_buffer("table", torch.rand(5).bfloat16())
        return net

    net = made()
    compiled = torch.compile(nn.Sequential(torch.compile(net, backend="eager")), backend="eager")
    with torch.compiler.set_stance("force_eager"):  # the wrappers matter here, and not the code
        files = saved(alone(compiled, lambda rows: (compiled(rows) - rows).square().mean()))
    assert files.keys() == {"minimiser"}
    assert_loads(files["minimiser"], nn.Sequential(made()), nn.Sequential(net))


def test_several_modules_and_bare_parameters_go_by_position(saved):
    first, second, weight = nn.Linear(2, 2), nn.Linear(2, 1), nn.Parameter(torch.ones(1))
    scale = nn.Parameter(torch.ones(()))

    def loss(rows):
        return (weight * scale * second(first(rows))).mean()

    files = saved(dm.Torch([first, second, scale], weight, loss, lambda k: [shard(k)]))
    assert files["minimiser"].pop("2") == scale != 1 and files["maximiser"]["0"] == weight != 1
    fresh = nn.ModuleList([nn.Linear(2, 2), nn.Linear(2, 1)])
    assert_loads(files["minimiser"], fresh, nn.ModuleList([first, second]))


def test_a_module_round_the_players_is_saved_too(saved):
    net = players()[0]
    files = saved(alone(net[3], lambda rows: net(rows[:, [0, 1, 1]]).square().mean()))
    assert_loads(files["minimiser"], nn.Linear(35, 2), net[3])
    assert_loads(files["enclosing"], players(seed=1)[0], net)
    assert files["enclosing"]["1.num_batches_tracked"] == 8


def test_what_safetensors_cannot_hold_is_named(saved, capfd):
    layer = nn.Linear(2, 1)
    layer.register_buffer("links", torch.eye(2).to_sparse())
    files = saved(alone(layer, lambda rows: layer(rows).mean()))
    assert files["minimiser"].keys() == {"weight", "bias"}
    assert "cannot hold links" in capfd.readouterr().err


def test_no_earlier_or_untrained_model_stays_in_a_diverged_runs_folder(saved):
    point = nn.Parameter(torch.ones(1))
    assert saved(gan()) and not saved(alone(point, lambda _: point**4), dm.DOL(1e6))
