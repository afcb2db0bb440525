"""The slides' dynamics and claims. There x maximises; here that is `row`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import directed_matrix
from scipy.optimize import linprog

import dolmpi as dm

PENNIES = np.array([[1.0, -1.0], [-1.0, 1.0]])
UNIQUE = {
    "pennies": PENNIES,
    "biased rock-paper-scissors": np.array([[0.0, -1, 2], [1, 0, -1], [-2, 1, 0]]) / 2,
    "a dominated row and column": np.array([[1.0, -1, 1.5], [-1, 0.5, 1], [-1.5, -1, 0]]) / 1.5,
}


def equilibrium(matrix):
    def maximin(payoffs):
        shifted = payoffs - payoffs.min() + 1
        weights = linprog(np.ones(len(payoffs)), -shifted.T, -np.ones(payoffs.shape[1])).x
        return weights / weights.sum()

    return maximin(matrix), maximin(-matrix.T)


def slides_step(matrix, eta, x, y, old_x, old_y):
    """OMWU; with old = current, MWU."""
    new_x = x * np.exp(2 * eta * matrix @ y - eta * matrix @ old_y)
    new_y = y * np.exp(-2 * eta * matrix.T @ x + eta * matrix.T @ old_x)
    return new_x / new_x.sum(), new_y / new_y.sum(), x, y


def gap(matrix, row, column):
    return (matrix @ column).max() - (row @ matrix).min()


@pytest.mark.parametrize("algorithm", [dm.MWU(0.1), dm.OMWU(0.1)])
def test_one_agent_follows_the_slides(algorithm):
    rng = np.random.default_rng(0)
    matrix, x, y = rng.standard_normal((4, 3)), rng.dirichlet([1] * 4), rng.dirichlet([1] * 3)
    known = equilibrium(matrix)
    game = dm.MatrixGame(matrix, row0=x, column0=y, equilibrium=known)
    result = dm.solve(game, algorithm, steps=55, verbose=False)
    states = [(x, y, x, y)]
    for _ in range(55):
        state = states[-1] if algorithm.kind == "omwu" else states[-1][:2] * 2
        states.append(slides_step(matrix, 0.1, *state))
    last = states[-1][:2]
    means = [np.mean([state[side] for state in states[1:]], axis=0) for side in (0, 1)]
    np.testing.assert_allclose(np.r_[result.row, result.column], np.r_[last], atol=1e-13)
    np.testing.assert_allclose(np.r_[result.y_average, result.x_average], np.r_[*means], atol=1e-13)
    star, point = np.r_[known], np.r_[last]
    assert result.metrics["kl"] == pytest.approx(
        star[star > 0] @ np.log(star / point, where=star > 0, out=star * 0)[star > 0]
    )
    assert result.metrics["gap"] == pytest.approx(gap(matrix, *last))
    assert result.metrics["average_gap"] == pytest.approx(gap(matrix, *means))


@settings(max_examples=12)
@given(st.sampled_from(sorted(UNIQUE)), st.integers(0, 1000))
def test_omwu_converges_at_a_constant_step_from_interior_points(name, seed):
    matrix, rng = UNIQUE[name], np.random.default_rng(seed)
    row0, column0 = (rng.dirichlet(np.ones(size)) for size in matrix.shape)
    game = dm.MatrixGame(matrix, row0=row0, column0=column0)
    result = dm.solve(game, dm.OMWU(0.2), steps=200_000, tol=1e-10, verbose=False)
    assert result.status == "converged"
    np.testing.assert_allclose(
        np.r_[result.row, result.column], np.r_[equilibrium(matrix)], atol=1e-8
    )


@pytest.mark.parametrize("name", UNIQUE)
def test_omwus_jacobian_contracts_at_the_equilibrium(name):
    """Its spectral radius is below 1, and is the rate at which dolmpi's own run converges."""
    matrix = UNIQUE[name]
    size, point = len(matrix), np.tile(np.r_[equilibrium(matrix)], 2)

    def step(state):
        return np.concatenate(slides_step(matrix, 0.2, *state.reshape(4, size)))

    jacobian = np.array([step(point + 1e-20j * axis).imag / 1e-20 for axis in np.eye(4 * size)])
    radius = abs(np.linalg.eigvals(jacobian)).max()
    assert radius < 1
    start = np.arange(1, size + 1) / np.arange(1, size + 1).sum()
    game = dm.MatrixGame(matrix, row0=start)
    history = dm.solve(game, dm.OMWU(0.2), steps=100_000, tol=1e-11, verbose=False).history
    late = history["gap"] < 1e-4
    slope = np.polyfit(history["step"][late], np.log(history["gap"][late]), 1)[0]
    assert slope == pytest.approx(np.log(radius), rel=0.05)


def test_mwu_stays_finite_on_the_boundary_while_its_average_converges():
    game = dm.MatrixGame(PENNIES, row0=[0.7, 0.3])
    result = dm.solve(game, dm.MWU(0.5), steps=500_000, verbose=False)
    assert result.status == "finished"
    assert result.metrics["average_gap"] < 0.01 < 1.9 < result.metrics["gap"]


@pytest.mark.parametrize("geometry", ["entropic", "projected"])
def test_ten_unequal_agents_reach_the_pooled_equilibrium(geometry):
    matrices = np.random.default_rng(0).standard_normal((10, 5, 5))
    game = dm.MatrixGame(matrices, geometry=geometry)
    network = dm.Network(directed_matrix(10) / 2 + dm.Network("exponential", agents=10).A / 2)
    assert not network.is_balanced
    result = dm.solve(game, dm.DOL(tracking=True), network, steps=10**7, tol=5e-10, verbose=False)
    assert gap(matrices.mean(axis=0), result.row, result.column) < 1e-9


def test_noisy_samples_find_the_equilibrium_on_average():
    game = dm.MatrixGame(UNIQUE["biased rock-paper-scissors"], noise=0.5)
    result = dm.solve(game, dm.OMWU(0.05), dm.Network(agents=4), steps=50_000, verbose=False)
    assert result.metrics["average_gap"] < 0.01 < result.history["gap"][-100:].mean()


@pytest.mark.parametrize(("pattern", "first"), [("{agent}.csv", 0), ("site{agent:02}.csv", 1)])
def test_each_agent_reads_its_own_file(tmp_path, pattern, first):
    (tmp_path / pattern.format(agent=first)).write_text("4,0\n0,0\n")
    (tmp_path / pattern.format(agent=first + 1)).write_text("0;0\n0;2\n")
    game = dm.MatrixGame(tmp_path / pattern)
    result = dm.solve(game, dm.OMWU(tracking=True), steps=10**5, tol=1e-9)
    assert result.metrics["value"] == pytest.approx(2 / 3)


@pytest.mark.parametrize("method", ["omwu", "mwu"])
def test_the_solver_offers_the_dynamics(method):
    matrix = UNIQUE["biased rock-paper-scissors"]
    result = dm.solve_game(matrix, tol=0.02, method=method)
    assert result.status == "converged"
    assert gap(matrix, result.row, result.column) <= 0.02


@pytest.mark.parametrize(
    ("game", "cause"),
    [
        (dm.MatrixGame([np.eye(2), np.eye(3)]), r"agent 1's payoffs are \(3, 3\)"),
        (dm.MatrixGame([[1, np.nan]]), "finite"),
        (dm.MatrixGame(PENNIES, row0=[1, 1]), "2 probabilities"),
        (dm.MatrixGame(PENNIES, row0=[1, 0]), "never grows"),
    ],
)
def test_refusals(game, cause):
    with pytest.raises(dm.InputError, match=cause):
        dm.solve(game)
