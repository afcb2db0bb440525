"""The examples of other problems and algorithms, against answers found without dolmpi."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import brentq, minimize

pytestmark = pytest.mark.mpi


@pytest.fixture
def solved(alone):
    """An example and its result, which all the ranks must find to the bit as one does."""

    def solved(name):
        path = Path(__file__).parents[2] / "examples" / f"{name}.py"
        example = SimpleNamespace(**runpy.run_path(str(path)))
        result, single = (example.solve(verbose=False, comm=comm) for comm in (None, alone))
        np.testing.assert_equal(result.variables, single.variables)
        np.testing.assert_equal(result.history, single.history)
        return example, result

    return solved


def test_dispatch_meets_demand_at_the_clearing_price_and_sends_only_that(solved):
    towns, result = solved("dispatch")

    def supply(price):
        return np.clip((price - towns.base_cost) / towns.steepness, 0, towns.capacity)

    price = brentq(lambda price: (supply(price) - towns.demand).sum(), 0, 100, xtol=1e-13)
    assert 0 < (supply(price) == 0).sum() < (supply(price) < towns.capacity).sum() < 30
    assert result.status == "converged"
    assert result.variables["price"] == pytest.approx(price, abs=1e-6)
    np.testing.assert_allclose(result.variables["power"], supply(price), atol=1e-6)
    assert result.history["bytes"][-1] / result.history["rounds"][-1] <= 600
    assert result.metrics["consensus"] < 1e-12


def test_the_l1_saddle_problem_is_the_lasso(solved):
    lasso, result = solved("sparse_saddle")
    A, b = lasso.A.mean(axis=0), lasso.b.mean(axis=0)
    both = np.hstack([A, -A])  # x is its positive part less its negative one

    def objective(parts):
        errors = both @ parts - b
        return errors @ errors / 2 + lasso.WEIGHT * parts.sum(), both.T @ errors + lasso.WEIGHT

    tight = {"ftol": 0, "gtol": 1e-12}
    parts = minimize(objective, np.zeros(24), jac=True, bounds=[(0, None)] * 24, options=tight).x
    expected = parts[:12] - parts[12:]
    assert result.status == "converged"
    np.testing.assert_allclose(result.x, expected, atol=1e-6)
    assert (expected == 0).sum() > 5
    assert ((result.x == 0) == (expected == 0)).all()


def test_cournot_firms_reach_the_equilibrium_in_which_the_dearest_stays_out(solved):
    game, result = solved("cournot")
    price = (game.TOP_PRICE + game.unit_cost[:5].sum()) / 6
    assert result.status == "converged"
    assert result.y.size == 0
    np.testing.assert_allclose(result.x, np.maximum(price - game.unit_cost, 0), atol=1e-6)


def test_page_pays_for_large_batches_only_when_it_takes_them(solved):
    _, result = solved("page")
    steps = 5 * 600
    large, rest = divmod(result.history["gradient_calls"][-1] - 2 * steps, 50 - 2)
    assert rest == 0
    assert abs(large - 0.1 * steps) < 4 * np.sqrt(0.09 * steps)
    # The estimate's variance is 0.5^2 / (50 x 5) an entry, and the curvature is about 8.
    assert result.metrics["mse"] < 5 * 10 * 0.25 / 250 / 8**2


def test_a_trimmed_mean_withstands_a_liar_and_a_plain_one_does_not(solved):
    example, result = solved("trimmed_mean")
    np.testing.assert_allclose([result.x, result.y], example.SOLUTION, atol=1e-9)
    assert example.solve(trims=False, verbose=False).metrics["mse"] > 100
