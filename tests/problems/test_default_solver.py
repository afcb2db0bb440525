"""With no step size, exact gradients lead to the solution, or to a true word on why not."""

import math

import numpy as np
import pytest
from problems.monotone import FAMILIES, GRAPHS, draw_case, insoluble

import dolmpi as dm
from dolmpi.algorithms.adaptive import secants
from dolmpi.algorithms.adaptive.probing import balanced_steps

RING = dm.Network("ring", agents=4)


def solve(case, algorithm=None, dtype=float, **options):
    return dm.solve(case.problem(dtype), algorithm, case.network, verbose=False, **options)


def on_a_ring(grad_x, grad_y, x0, y0, algorithm=None, unlike=0.3, options=None, **sets):
    """The agents' gradients differ by constants that pool to zero."""

    def agent(k):
        shift = unlike * (k - 1.5)
        return dm.Local(lambda x, y, _: grad_x(x, y) + shift, lambda x, y, _: grad_y(x, y) - shift)

    problem = dm.Custom(agent, np.array(x0, float), np.array(y0, float), **sets)
    return dm.solve(problem, algorithm, RING, verbose=False, **options or {})


def towards_one(x, y):
    return 1 - y


@pytest.mark.parametrize("seed", range(max(3 * len(FAMILIES), len(GRAPHS))))
def test_monotone_problems_are_solved(seed):
    result = solve(case := draw_case(seed))
    assert result.status == "converged", case.name
    assert case.error(result.x, result.y) < 1e-6
    assert np.ptp(result.iterates, axis=0).max() < 1e-6 * abs(case.solution).max()
    assert result.history["gradient_calls"][-1] < 1000 * case.network.agents


@pytest.mark.parametrize("seed", range(5))
def test_neither_too_few_steps_nor_no_solution_is_convergence(seed):
    case = draw_case(100 * len(FAMILIES) + seed)
    assert solve(case, budget=20).status == "unconverged"
    result = solve(insoluble(case, seed))
    assert (result.status, "no solution" in result.reason) == ("unconverged", True)
    assert result.steps < 10_000


AWKWARD = {
    "zero solution": (lambda x, y: y, lambda x, y: x, [3, 1], [1, 2], [0, 0, 0, 0]),
    "start at the solution": (lambda x, y: x + y, lambda x, y: x - y, [0], [0], [0, 0]),
    "nearly solved": (lambda x, y: (x - 1) * [1, 1e-4], towards_one, [1, 1.00001], [1], [1, 1, 1]),
    "flat far away": (lambda x, y: np.tanh(x - 2), towards_one, [1e6], [0], [2, 1]),
    "flat at the start": (lambda x, y: x**3 - 8, lambda x, y: 1 - y**3, [0], [0], [2, 1]),
    "steep and flat": (lambda x, y: np.exp(x) - 1, lambda x, y: 1 - np.exp(y), [60], [-60], [0, 0]),
    "undefined nearby": (lambda x, y: np.log(x) - 1, towards_one, [1e3], [0], [math.e, 1]),
    "overflow nearby": (lambda x, y: math.exp(x) - 1, towards_one, -30, [0], [0, 1]),
    "a maximum nearby": (lambda x, y: x**3 - x, towards_one, [1e-3], [0], [1, 1]),
}


@pytest.mark.filterwarnings("error", "ignore:invalid value encountered in log")
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_starts(name):
    *parts, solution = AWKWARD[name]
    result = on_a_ring(*parts)
    assert result.status == "converged"
    assert np.append(result.x, result.y) == pytest.approx(solution, abs=1e-6)


def test_a_simplex_stays_entropic_where_gradients_need_that():
    costs = np.array([0, 3, 20])
    result = on_a_ring(lambda x, y: np.log(x) + costs, towards_one, [1] * 3, [0], x_set="simplex")
    assert result.x == pytest.approx(np.exp(-costs) / np.exp(-costs).sum(), rel=1e-5, abs=0)


def test_a_penalty_gives_exact_zeros():
    result = on_a_ring(lambda x, y: x - [3, 0.2], towards_one, [0, 1], [0], x_set=dm.L1(1))
    assert (result.status, result.x[0], result.x[1]) == ("converged", pytest.approx(2), 0)


def test_private_variables_on_unlike_scales():
    """Agents share out a load of 4 at the costs c q^2 / 2, by a common price."""
    costs = np.array([1e-2, 1, 3, 100])

    def agent(k):
        return dm.Local(gradients=lambda price, own, _: (1 - own, costs[k] * own - price))

    variables = {"price": dm.Variable(0.0, maximise=True), "own": dm.Variable(0.0, private=True)}
    result = dm.solve(dm.Custom(agent, variables=variables), network=RING, verbose=False)
    assert result.status == "converged"
    assert result.variables["own"] == pytest.approx(4 / costs / (1 / costs).sum(), abs=4e-6)


@pytest.mark.parametrize("curvatures", [np.logspace(0, -7, 12), [1, 0.5, 1e-7], [1, 0.5, 1e-12]])
def test_a_slow_direction_is_solved_or_at_least_seen(curvatures):
    def agent(k):
        return dm.Local(gradients=lambda x, _: curvatures * (x - k))

    problem = dm.Custom(agent, np.zeros(len(curvatures)))
    result = dm.solve(problem, network=RING, budget=1000, verbose=False)
    is_right = np.allclose(result.x, 1.5, rtol=1e-6)
    assert (result.status == "converged") == is_right == (min(curvatures) > 1e-10)


def test_a_field_in_one_variable_may_rotate():
    """A rotation about (1, 1) that is stronger far away, so that no secant foretells it."""

    def field(x, _):
        return np.array([[0, 1], [-1, 0]]) @ (x - 1) * (1 + (x - 1) @ (x - 1) / 100)

    problem = dm.Custom(lambda k: dm.Local(gradients=field), np.array([9.0, 0.0]))
    result = dm.solve(problem, network=RING, verbose=False)
    assert (result.status, *result.x) == ("converged", pytest.approx(1), pytest.approx(1))


def test_a_matrix_game_with_unlike_agents():
    payoffs = 1e3 * np.random.default_rng(0).normal(size=(4, 12, 9))
    result = dm.solve(dm.MatrixGame(list(payoffs)), verbose=False)
    pooled = payoffs.mean(axis=0)
    assert result.status == "converged"
    assert (pooled @ result.column).max() - (result.row @ pooled).min() < 1e-3


def test_float32_is_solved_as_far_as_it_can_be():
    result = solve(case := draw_case(5), dtype=np.float32)
    assert (result.status, result.x.dtype) == ("converged", np.float32)
    assert case.error(result.x, result.y) < 1e-3


def test_a_short_memory_is_slower_but_as_right(monkeypatch):
    whole = solve(case := draw_case(0))
    monkeypatch.setattr(secants, "MOST_BYTES", 0)
    short = solve(case)
    assert (short.status, short.steps > whole.steps) == ("converged", True)
    assert case.error(short.x, short.y) < 1e-6


def test_wrong_signs_are_named():
    result = on_a_ring(lambda x, y: 1 - x, towards_one, [0], [0])
    assert (result.status, "signs" in result.reason) == ("diverged", True)


def test_a_gradient_that_is_not_finite_at_the_start_is_refused():
    with pytest.raises(dm.InputError, match="agent 0's gradient is not finite"):
        on_a_ring(lambda x, y: 1 / x, towards_one, [0], [0])


def test_steps_are_all_taken_and_tol_decides():
    case = draw_case(2)
    fixed, loose, tight = solve(case, steps=2000), solve(case, tol=1e-2), solve(case, tol=1e-30)
    assert (fixed.status, fixed.steps) == ("finished", 2000)
    assert case.error(fixed.x, fixed.y) < 1e-9
    assert (loose.status, loose.steps < tight.steps < 2000) == ("converged", True)
    assert (tight.status, "raise tol" in tight.reason) == ("unconverged", True)


def test_every_gradient_call_is_billed():
    seen = []

    def agent(k):
        return dm.Local(gradients=lambda x, y, _: seen.append(k) or (np.tanh(x - k) + y, x - y))

    result = dm.solve(dm.Custom(agent, 9.0, 0.0), network=RING, verbose=False)
    monitored = RING.agents * np.isfinite(result.history["stationarity"]).sum()
    assert result.history["gradient_calls"][-1] == len(seen) - monitored


@pytest.mark.parametrize("stop", [1, 20, 37])
def test_a_resumed_run_is_the_same_run(stop, tmp_path):
    whole = solve(case := draw_case(3))
    solve(case, budget=stop, out=tmp_path / "run")
    resumed = dm.resume(tmp_path / "run", case.problem(), changes={"budget": 10**6}, verbose=False)
    np.testing.assert_equal(resumed.history, whole.history)
    np.testing.assert_equal(resumed.iterates, whole.iterates)


@pytest.mark.parametrize("algorithm", [dm.Extragradient(), dm.DAGDA(), dm.SingleCallOptimistic()])
def test_named_algorithms_get_a_step_a_correction_and_the_test(algorithm):
    parts = lambda x, y: x * [1, 0.02] + y - 2, lambda x, y: x.sum(keepdims=True) - y, [0, 0], [0]
    result = on_a_ring(*parts, algorithm)
    assert (result.status, result.algorithm.exact_diffusion) == ("converged", True)
    assert np.append(result.x, result.y) == pytest.approx(np.array([2, 100, 102]) / 52, rel=1e-6)


def test_a_named_algorithm_that_spirals_out_has_diverged():
    assert on_a_ring(lambda x, y: y, lambda x, y: x, [1], [1], dm.DGDA()).status == "diverged"


@pytest.mark.parametrize("seed", range(20))
def test_balanced_steps_bound_the_scaled_field(seed):
    rng = np.random.default_rng(seed)
    lipschitz = 10 ** rng.uniform(-7, 7, (3, 3)) * (np.eye(3) * rng.integers(2, size=3) == 0)
    root = np.sqrt(balanced_steps(lipschitz, 10 ** rng.uniform(-7, 7, 3)))
    assert 0.2 < np.linalg.norm(root[:, None] * lipschitz * root, 2) < 1 + 1e-9


def test_fixed_steps_take_no_gradient_once_the_answer_is_exact():
    problem = dm.Custom(lambda k: dm.Local(lambda x, y, _: x + y - k, lambda x, y, _: x - y), 0, 0)
    result = dm.solve(problem, network=dm.Network("ring", agents=5), steps=3000, verbose=False)
    assert (result.status, result.steps) == ("finished", 3000)
    np.testing.assert_allclose([result.x, result.y], 1, atol=1e-12)
    assert result.history["gradient_calls"][-1] < 5 * 200
