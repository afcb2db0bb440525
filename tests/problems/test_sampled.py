"""The default solver for sampled gradients."""

import numpy as np
import pytest
from problems import noisy

import dolmpi as dm

RING = dm.Network("ring", agents=4)
QUIET = {"verbose": False}


def scalar_problem(grad_x, x0):
    """One agent, whose y is easy."""
    local = dm.Local(grad_x, lambda x, y, b: 1 - y + b / 100, lambda rng: rng.standard_normal())
    return dm.Custom(lambda k: local, x0, 0.0)


@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.system)])
@pytest.mark.parametrize("kind", noisy.KINDS)
def test_the_default_converges_to_a_thousandth(kind, seed):
    case = noisy.draw(kind, seed)
    result = dm.solve(case.problem, network=case.network, seed=seed, **QUIET)
    assert result.status == "converged"
    assert case.error(result) < 1e-3
    apart = np.linalg.norm(result.iterates - case.solution, axis=1)
    assert apart.max() < 1e-3 * np.linalg.norm(case.solution)


@pytest.mark.parametrize("options", [{"var_a": 1}, {"size": 300, "var_a": 0.01}])
def test_noise_that_multiplies_is_cured_by_a_batch(options):
    game = dm.Bilinear(**options)
    assert dm.solve(game, dm.DOL(0.3), RING, **QUIET).status == "diverged"
    result = dm.solve(game, network=RING, **QUIET)
    assert result.status == "converged"
    assert result.metrics["mse"] < 1e-6 * len(result.x) / 20


def test_a_hundred_times_the_steps_gives_thirty_times_less_error():
    few, many = (dm.solve(dm.Bilinear(), None, RING, steps=n, **QUIET) for n in (500, 50_000))
    assert (many.status, many.steps) == ("finished", 50_000)
    assert many.history["gradient_calls"][-1] < 1.01 * 2 * 4 * 50_000
    assert many.metrics["mse"] < few.metrics["mse"] / 30


def test_a_noisy_matrix_game_and_a_nonconvex_one():
    game = dm.MatrixGame([[0, -1, 2], [1, 0, -1], [-2, 1, 0]], noise=0.1)
    played = dm.solve(game, network=RING, **QUIET)
    np.testing.assert_allclose([played.row, played.column], [[0.25, 0.5, 0.25]] * 2, atol=1e-3)
    found = dm.solve(dm.NonconvexPL(noise=0.01), network=RING, **QUIET)
    assert played.status == found.status == "converged"
    assert found.metrics["mse"] < 1e-6 * (found.x @ found.x + found.y @ found.y)


def test_private_variables_and_no_maximiser():
    def agent(k):
        def gradients(own, shared, noise):
            return own - shared - k + noise, 2 * shared - own - 1 + noise

        return dm.Local(gradients=gradients, sample=lambda rng: rng.standard_normal() / 1000)

    variables = {"own": dm.Variable(0.0, private=True), "shared": dm.Variable(0.0)}
    network = dm.Network("ring", agents=2)
    result = dm.solve(dm.Custom(agent, variables=variables), network=network, **QUIET)
    assert result.status == "converged"
    np.testing.assert_allclose(np.ravel(result.variables["own"]), [1.5, 2.5], rtol=1e-3)


def test_a_field_in_one_variable_may_rotate():
    def gradients(x, noise):
        return np.array([x[1] - 2, 1 - x[0]]) + noise

    local = dm.Local(gradients=gradients, sample=lambda rng: rng.standard_normal(2) / 1000)
    result = dm.solve(dm.Custom(lambda k: local, x0=np.zeros(2)), **QUIET)
    assert (result.status, result.x) == ("converged", pytest.approx([1, 2], abs=1e-3))


@pytest.mark.system
def test_rare_samples_that_the_first_probes_miss():
    result = dm.solve(
        scalar_problem(lambda x, y, b: 10 * (x - 2) * (b > 2) + b / 100, 0.0), **QUIET
    )
    assert (result.status, result.x) == ("converged", pytest.approx(2, rel=1e-3))


def test_too_much_noise_ends_early_with_the_error_that_is_left():
    game = dm.Bilinear(var_x=100, mean_x=1)
    result = dm.solve(game, network=RING, **QUIET)
    assert result.status == "unconverged"
    assert result.history["gradient_calls"][-1] < 4 * 200_000
    told = float(result.reason.split("up to ")[1].split(",")[0])
    assert told / 10 < np.sqrt(result.metrics["mse"] / 20) < told


@pytest.mark.parametrize("kind", ["quadratic", "flat", "slow"])
def test_a_run_that_is_cut_short_is_unconverged(kind):
    case = noisy.draw(kind, 0, noise=1.0)
    assert dm.solve(case.problem, None, case.network, budget=2500, **QUIET).status == "unconverged"


@pytest.mark.parametrize(
    ("grad_x", "status"),
    [(lambda x, y, b: 1 + b / 10, "unconverged"), (lambda x, y, b: b / 10 - x, "diverged")],
)
def test_a_problem_with_no_solution_never_converges(grad_x, status):
    assert dm.solve(scalar_problem(grad_x, 1.0), budget=4000, **QUIET).status == status


def test_an_entry_that_creeps_below_the_noise_is_no_convergence():
    def grad_x(x, y, noise):
        return np.array([x[0] - 1 + noise / 1000, 1e-9 * (x[1] - 1)])

    result = dm.solve(scalar_problem(grad_x, np.zeros(2)), budget=4000, **QUIET)
    assert (result.status, result.x[1] < 0.1) == ("unconverged", True)


def test_tol_is_met_although_the_monitor_sees_only_samples():
    case = scalar_problem(lambda x, y, b: x - 1 + b / 100, 0.0)
    result = dm.solve(case, tol=1e-3, **QUIET)
    assert result.status == "converged"
    assert np.hypot(result.x - 1, result.y - 1) < 1e-3


@pytest.mark.parametrize("stop", [5, 100, 1000])
def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path, stop):
    problem, network, _ = noisy.draw("multiplying", 3, noise=0.01)
    whole = dm.solve(problem, network=network, **QUIET)
    dm.solve(problem, None, network, out=tmp_path, callback=lambda at: at.step >= stop, **QUIET)
    resumed = dm.resume(tmp_path, problem, **QUIET)
    assert resumed.status == whole.status == "converged"
    np.testing.assert_equal(resumed.history, whole.history)
    np.testing.assert_equal(resumed.iterates, whole.iterates)
