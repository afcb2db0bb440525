"""The game against its formula, and the paper's assumptions against the game."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brute, minimize

import dolmpi as dm
from dolmpi.comm.world import World
from dolmpi.engine.machine import FRESH
from dolmpi.problems.site import Site

PERRON = np.array([0.6, 0.3, 0.1])
DIRECTED = np.array([[0.7, 0.2, 0.5], [0.3, 0.3, 0.0], [0.0, 0.5, 0.5]])
GRID = np.linspace(-12, 12, 4801)


def build(objective="perron", **options):
    return dm.NonconvexPL(**options).build(Site(World(), PERRON, objective, 0))


def well(t):
    return t**2 + 3 * np.sin(t) ** 2


def value(x, y, a, b):
    """J for one entry."""
    return well(x) - a * x - well(y - x / 2) + b * (y - x / 2)


def differences(function, z, step=1e-6):
    return np.array([function(z + h) - function(z - h) for h in step * np.eye(len(z))]) / (2 * step)


def gradients(block, points):
    """Each agent's, at each point."""
    return np.array([block.answer(block.query(np.tile(z, (3, 1)))) for z in points])


@given(st.lists(st.floats(-8, 8), min_size=4, max_size=4))
def test_gradients_are_those_of_the_formula(z):
    block = build(size=2)
    for found, tilts in zip(gradients(block, [z])[0], block.data.tilts, strict=True):
        parts = np.split(tilts, 2)
        expected = differences(lambda z, t=parts: value(z[:2], z[2:], *t).sum(), np.array(z))
        np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("b", [-1, -0.4, 0, 1])
def test_assumption_1_pl_but_not_concave_in_y_and_nonconvex_in_x(b):
    for x in (-3.0, 0.0, 1.3):
        along_y = value(x, GRID, 0.5, b)
        slopes = np.gradient(along_y, GRID)
        assert (slopes**2 >= 2 / 32 * (along_y.max() - along_y) - 1e-9).all()
        assert np.diff(along_y, 2).max() > 0
    assert (np.diff(value(GRID[:, None], GRID[::40], 0.5, b), 2, axis=0).min(axis=0) < 0).all()


def test_assumptions_2_and_6_smooth_with_bounded_heterogeneity():
    block, rng = build(size=1), np.random.default_rng(0)
    points = rng.uniform(-1, 1, (400, 2)) * 10 ** rng.uniform(0, 3, (400, 1))
    here = gradients(block, points)
    moves = [(gradients(block, points + h) - here) / 1e-6 for h in 1e-6 * np.eye(2)]
    hessians = np.stack(moves, axis=-1)
    assert np.abs(hessians).max() < 9.001
    largest = np.linalg.norm(hessians, 2, axis=(2, 3)).max()
    assert 0.95 < largest / block.curvatures()[0] < 1.0001
    gaps = here - np.einsum("k,nkj->nj", PERRON, here)[:, None]
    np.testing.assert_allclose(gaps, np.broadcast_to(gaps[0], gaps.shape), atol=1e-9)
    assert 0.1 < np.abs(gaps).max() <= 3


def test_assumption_5_noise_is_unbiased_and_independent():
    block = build(size=2, noise=0.5)
    exact = block.answer(block.query(block.start))
    draws = [block.answer(block.query(block.start, FRESH, key)) - exact for key in range(2000)]
    noise = np.reshape(draws, (2000, -1)) / 0.5
    np.testing.assert_allclose(noise.mean(axis=0), 0, atol=0.1)
    np.testing.assert_allclose(np.cov(noise.T), np.eye(12), atol=0.12)


@pytest.mark.parametrize("objective", ["pooled", "perron"])
def test_metrics_agree_with_a_search_for_the_primal(objective):
    block = build(objective, size=1, instance=3)
    a, b = block.weights @ block.data.tilts

    def best_reply(x):
        start = GRID[value(x, GRID, a, b).argmax()]
        return minimize(lambda y: -value(x, y[0], a, b), [start], tol=1e-12).x[0]

    def primal(x):
        return value(x[0], best_reply(x[0]), a, b)

    (x,) = brute(primal, [(-6, 6)], Ns=25, finish=minimize)
    z = np.array([2.0, -1.0])
    points = np.array([z, [x, best_reply(x)]])
    metrics = block.track(points, points)
    grad_x, grad_y = differences(lambda z: value(*z, a, b), z)
    expected = {
        "mse": np.square(z - points[1]).sum(),
        "grad_primal_squared": differences(primal, z[:1], 1e-4)[0] ** 2,
        "grad_x_squared": grad_x**2,
        "grad_y_squared": grad_y**2,
    }
    for name, number in expected.items():
        assert metrics[name] == pytest.approx([number, 0], rel=1e-4, abs=1e-8), name


def test_each_objective_is_solved_on_a_directed_network():
    def solve(objective):
        game, algorithm = dm.NonconvexPL(noise=0), dm.DOL(0.01, tracking=True)
        return dm.solve(game, algorithm, DIRECTED, objective=objective, verbose=False)

    pooled, perron = solve("pooled"), solve("perron")
    assert max(pooled.metrics["mse"], perron.metrics["mse"]) < 1e-20
    assert np.abs(pooled.x - perron.x).max() > 0.005


def test_chosen_steps_solve_it_and_a_constraint_hides_the_free_solution():
    assert dm.solve(dm.NonconvexPL(), network=DIRECTED, verbose=False).metrics["mse"] < 1e-4
    boxed = dm.solve(dm.NonconvexPL(noise=0, x_set=dm.Box(2.5, 4)), tol=1e-9, verbose=False)
    assert boxed.status == "converged"
    assert "mse" not in boxed.metrics
    np.testing.assert_allclose(boxed.x, 2.5)
