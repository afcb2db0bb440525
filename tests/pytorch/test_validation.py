"""Held-out data, results by site, and the best model."""

import json

import numpy as np
import pytest
from sklearn.metrics import mean_squared_error
from torch_cases import data, load_file, nn, shard, solve, torch

import dolmpi as dm

SGD = dm.DGDA(0.02)


def held_out(agent):
    """The last batch is short, and agent 1 has none."""
    return None if agent == 1 else data.DataLoader(shard(agent), 4)


def overfitting(**options):
    """Training pulls the output from 0 to 3, past the 1 that validation wants."""
    model = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 1))
    nn.init.zeros_(model[1].weight), nn.init.zeros_(model[1].bias)

    def loss(rows):
        return (model(rows) - (3 if model.training else 1)).square().mean()

    def measure(rows):
        return {"output": model(rows).mean()}

    options = {"validation": held_out, "measure": measure} | options
    return dm.Torch(model, None, loss, lambda k: shard(k).split(3), **options)


def outputs(problem, agent):
    return problem.minimiser.eval()(shard(agent)).detach().numpy()[:, 0]


def test_the_best_model_is_returned_saved_and_reported_by_site(tmp_path):
    problem = overfitting()
    result = solve(problem, SGD, steps=30, evaluate_every=2, out=tmp_path)
    losses = result.history["validation_loss"]
    assert 0 < result.best_step == result.history["step"][losses.argmin()] < 30
    found = np.r_[outputs(problem, 0), outputs(problem, 2)]
    assert mean_squared_error(np.ones(18), found) == pytest.approx(losses.min(), rel=1e-4)
    means = [found[:6].mean(), np.nan, found[6:].mean()]
    np.testing.assert_allclose(result.sites["validation_output"], means, rtol=1e-5)
    assert result.sites["validation_examples"].tolist() == [6, 0, 12]
    np.testing.assert_allclose(result.sites["share"], np.array([6, 9, 12]) / 27)
    saved = load_file(tmp_path / "minimiser.safetensors")
    torch.testing.assert_close(saved, dict(problem.minimiser.state_dict()), rtol=0, atol=0)
    manifest = json.loads((tmp_path / "run.json").read_text())
    assert manifest["best_step"] == result.best_step
    assert manifest["sites"]["validation_output"][1] is None


def test_validation_does_not_change_the_run():
    plain = solve(overfitting(validation=None, measure=None), SGD)
    np.testing.assert_array_equal(solve(overfitting(), SGD).iterates, plain.iterates)
    assert plain.best_step is None and list(plain.sites) == ["share", "loss"]


@pytest.mark.parametrize("pause", [4, 10, 22])
def test_a_resume_keeps_the_same_model_wherever_it_paused(pause, tmp_path):
    """Step 10 is the best of all, but an unbroken run does not evaluate it."""
    whole, resumed = overfitting(), overfitting()
    expected = solve(whole, SGD, steps=30, evaluate_every=6)
    solve(overfitting(), SGD, steps=pause, evaluate_every=6, out=tmp_path)
    for _ in ("going on", "once it has ended"):
        result = dm.resume(tmp_path, resumed, steps=30, verbose=False)
        assert result.best_step == expected.best_step == 12
        np.testing.assert_equal(result.sites, expected.sites)
        saved = load_file(tmp_path / "minimiser.safetensors")
        torch.testing.assert_close(saved, dict(whole.minimiser.state_dict()), rtol=0, atol=0)
    with pytest.raises(dm.InputError, match="data"):
        dm.resume(tmp_path, overfitting(validation=lambda k: [shard(k)]), verbose=False)


def test_any_metric_may_rank_models_and_the_last_model_competes():
    highest = overfitting(keep_highest="validation_output_min")
    assert solve(highest, SGD, steps=7, evaluate_every=4).best_step == 7
    assert solve(overfitting(keep_lowest="validation_output"), SGD).best_step == 0


def test_an_objective_is_valued_on_the_pooled_examples():
    model, worst = nn.Linear(2, 1), dm.WorstGroup(2)

    def loss(rows):
        return worst(model(rows).square(), rows[:, 0] > 1)

    problem = dm.Torch(model, worst, loss, lambda k: [shard(k)], validation=held_out)
    result = dm.solve(problem, network=dm.Network("ring", agents=3), steps=5, verbose=False)
    rows = torch.cat([shard(0), shard(2)])
    expected = max(model(rows[(rows[:, 0] > 1) == g]).square().mean().item() for g in (0, 1))
    assert result.history["validation_loss"].min() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validation": [shard(0)]}, "validation must be a function"),
        ({"validation": lambda k: None}, "gives no agent a batch"),
        ({"validation": lambda k: iter(shard(k))}, "batches that end"),
        ({"validation": shard}, r"validation\(k\) must return a DataLoader"),
        ({"validation": None}, "measure needs validation"),
        ({"measure": lambda rows: 1.0}, "must return a dict"),
        ({"measure": lambda rows: {"loss": 1}}, "rename it"),
        ({"measure": lambda rows: {len(rows): 1}}, "some batches only"),
        ({"keep_lowest": "validation_outputs"}, "did you mean 'validation_output'"),
        ({"keep_lowest": "loss", "keep_highest": "loss"}, "only one"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(dm.InputError, match=message):
        solve(overfitting(**options), SGD)
