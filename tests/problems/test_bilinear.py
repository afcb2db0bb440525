import numpy as np
import pytest
from scipy import stats

import dolmpi as dm

QUIET = {"var_a": 0, "var_x": 0, "var_y": 0}


def test_one_step_has_the_distribution_of_the_papers_sampling():
    """Each agent is one draw: on local steps, nothing mixes them."""
    agents, rng = 20_000, np.random.default_rng(0)
    matrix, x0, y0 = rng.standard_normal((3, 3)), *rng.standard_normal((2, 3))
    moments = {"mean_a": 0.2, "mean_x": -1, "mean_y": 2, "var_a": 0.5, "var_x": 0.1, "var_y": 0.3}
    game = dm.Bilinear(matrices=matrix, x0=x0, y0=y0, **moments)
    network = dm.Network("ring", agents=agents, local_steps=100)
    ours = dm.solve(game, dm.DOL(0.5), network, steps=2, verbose=False).iterates

    x = old_x = np.tile(x0, (agents, 1))
    y = old_y = np.tile(y0, (agents, 1))
    for _ in range(2):
        for_x, for_y = matrix + rng.normal(0.2, 0.5**0.5, (2, agents, 3, 3))
        g_x, g_y = rng.normal(-1, 0.1**0.5, x.shape), rng.normal(2, 0.3**0.5, y.shape)
        grad_x = [np.einsum("kij,kj->ki", for_x, at) + g_x for at in (y, old_y)]
        grad_y = [np.einsum("kij,ki->kj", for_y, at) + g_y for at in (x, old_x)]
        old_x, old_y = x, y
        x, y = x - 0.5 * (2 * grad_x[0] - grad_x[1]), y + 0.5 * (2 * grad_y[0] - grad_y[1])
    for direction in [*np.eye(6), *rng.standard_normal((5, 6))]:
        assert stats.ks_2samp(ours @ direction, np.hstack([x, y]) @ direction).pvalue > 0.001


@pytest.mark.parametrize("algorithm", [dm.DOL(0.1), dm.DGDA(0.1), dm.DAGDA(0.1), dm.DAGDAM(0.1)])
def test_the_kernel_agrees_with_plain_gradients(algorithm):
    matrices, means = np.random.default_rng(0).standard_normal((4, 3, 3)), np.arange(4.0)
    game = dm.Bilinear(matrices=matrices, mean_a=0.1, mean_x=means, mean_y=2, x0=1, y0=-1, **QUIET)

    def local(k):
        matrix = matrices[k] + 0.1
        return dm.Local(lambda x, y, _: matrix @ y + means[k], lambda x, y, _: x @ matrix + 2)

    network = dm.Network("directed-ring", agents=4)
    runs = [
        dm.solve(problem, algorithm, network, steps=30, verbose=False).iterates
        for problem in (game, dm.Custom(local, np.ones(3), -np.ones(3)))
    ]
    np.testing.assert_allclose(*runs, rtol=0, atol=1e-12)


@pytest.mark.parametrize("own_matrices", [False, True])
def test_the_equilibrium_is_computed(own_matrices):
    matrices = np.eye(3) + own_matrices * 0.2 * np.random.default_rng(0).standard_normal((4, 3, 3))
    options = {"matrices": matrices} if own_matrices else {"size": 3}
    game = dm.Bilinear(mean_a=0.1, mean_x=[1, 2, 3, 4], mean_y=-1, **options, **QUIET)
    result = dm.solve(game, dm.DOL(0.1, tracking=True), "ring", steps=8000, verbose=False)
    pooled = matrices.mean(axis=0) + 0.1
    np.testing.assert_allclose(result.y, np.linalg.solve(pooled, np.full(3, -2.5)), atol=1e-8)
    np.testing.assert_allclose(result.x, np.linalg.solve(pooled.T, np.ones(3)), atol=1e-8)
    assert result.metrics["mse"] < 1e-16


def test_a_singular_game_measures_the_distance_to_its_equilibria():
    game = dm.Bilinear(matrices=[[1, 0, 0], [0, 0, 0]], x0=3, y0=4, **QUIET)
    assert dm.solve(game, dm.DOL(0.1), steps=0, verbose=False).metrics["mse"] == pytest.approx(25)


def test_the_noise_floor_is_the_known_one():
    network = dm.Network("star", "averaging", agents=10)
    result = dm.solve(
        dm.Bilinear(), dm.DOL(0.1), network, steps=60_000, objective="perron", verbose=False
    )
    floor = 2 * 20 * 1e-4 * np.square(network.perron).sum()
    assert result.history["mse"][500:].mean() == pytest.approx(floor, rel=0.08)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"matrices": np.zeros((2, 2)), "mean_x": 1}, "no equilibrium"),
        ({"var_x": -1}, "cannot be negative"),
        ({"mean_x": [1, 2, 3]}, "one for each of the 4 agents"),
        ({"matrices": np.ones((3, 2, 2))}, "3 matrices for 4 agents"),
        ({"matrices": np.eye(2), "size": 3}, "size is 3"),
        ({"x0": [1, 2]}, "x0 must be a number, 20 numbers"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(dm.InputError, match=cause):
        dm.solve(dm.Bilinear(**options), dm.DOL(0.1), dm.Network(agents=4))
