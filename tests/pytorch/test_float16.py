"""Gradients under float16 autocast, against those in float32."""

import dataclasses

import numpy as np
import pytest
from hypothesis import example, given, strategies
from torch_cases import alone, gan, in_float16, nn, solve, torch

import dolmpi as dm
from dolmpi.torch.loss_scaling import FIRST_EXPONENT, scaled_backward, uses_float16


def fit(factor=1.0):
    torch.manual_seed(0)
    layer, rows = nn.Linear(4, 4), torch.randn(64, 4)
    return alone(layer, lambda x: factor * nn.functional.mse_loss(layer(x), x), lambda k: [rows])


def gradients(problem, grow):
    """Returns the scaled pass's gradient of the weight, and its exponent."""
    (batch,), weight = problem.loader(0), problem.minimiser.weight
    targets = {weight: torch.empty(4, 4)}
    _, exponent = scaled_backward(lambda: problem.loss(batch), targets, FIRST_EXPONENT, grow)
    return targets[weight], exponent


@given(strategies.integers(-14, 7))
@example(-14)
@example(7)
def test_gradients_are_right_for_a_loss_of_any_size(power):
    problem = fit(10.0**power)
    (expected,) = torch.autograd.grad(problem.loss(*problem.loader(0)), problem.minimiser.weight)
    found, _ = gradients(in_float16(problem), grow=True)
    assert (found - expected).norm() < 2e-3 * expected.norm()


@pytest.mark.parametrize("factor", [1e-12, 1e-7, 1e4])
def test_a_run_follows_the_one_in_float32(factor):
    options = {"algorithm": dm.DGDA(0.2 / factor), "steps": 10, "tol": 1e-3 * factor}
    full, half = solve(fit(factor), **options), solve(in_float16(fit(factor)), **options)
    assert half.status == full.status != "converged"
    np.testing.assert_allclose(half.x, full.x, atol=2e-3)
    np.testing.assert_allclose(half.metrics["stationarity"], full.metrics["stationarity"], 1e-2)


def test_the_scale_follows_gradients_that_vanish_at_few_extra_passes():
    layer, passes = nn.Linear(1, 1, bias=False), []
    nn.init.zeros_(layer.weight)

    def loss(batch):
        passes.append(None)
        return (-layer(batch).float()).exp().mean()

    problem = in_float16(alone(layer, loss, lambda k: [torch.ones(1, 1)]))
    steps = 64 + 32
    algorithm = dm.OptimisticAdam(0.1, epsilon=1e-30)
    result = solve(problem, algorithm, agents=1, steps=steps, every=steps)
    assert result.metrics["stationarity"] == pytest.approx(np.exp(-result.x[0]), rel=1e-2)
    assert len(passes) < 1.2 * steps


def test_the_monitor_does_not_change_the_scale():
    rarely, often = (solve(in_float16(gan()), every=n, evaluate_every=n) for n in (8, 1))
    np.testing.assert_array_equal(rarely.iterates, often.iterates)


def test_only_float16_is_scaled():
    problem = fit()
    for dtype in (torch.float16, torch.bfloat16):
        with torch.autocast("cpu", dtype):
            assert uses_float16(problem.loss(torch.ones(1, 4))) == (dtype == torch.float16)
    assert not uses_float16(problem.loss(torch.ones(1, 4))) and not uses_float16(torch.ones(()))


def test_hooks_on_parameters_see_true_gradients():
    def clip_in_place(parameter):
        parameter.grad.clamp_(-0.02, 0.02)

    found = []
    for problem in fit(), in_float16(fit()):
        problem.minimiser.weight.register_hook(lambda gradient: gradient.clamp(-0.1, 0.1))
        problem.minimiser.bias.register_post_accumulate_grad_hook(clip_in_place)
        found.append(solve(problem, dm.DGDA(0.2)).x)
    np.testing.assert_allclose(*found, atol=1e-3)


def test_clipping_inside_the_loss_is_refused():
    problem = fit()

    def loss(rows):
        outputs = problem.minimiser(rows)
        outputs.register_hook(lambda gradient: gradient.clamp(-1, 1))
        return outputs.float().square().mean()

    with pytest.raises(dm.InputError, match="clips or normalises the gradients"):
        solve(in_float16(dataclasses.replace(problem, loss=loss)))


def test_a_run_that_blows_up_says_so():
    assert solve(in_float16(fit()), dm.DGDA(1e4)).status == "diverged"
