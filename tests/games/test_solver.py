import itertools
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import linprog, minimize

import dolmpi as dm
from dolmpi.games import hybrid, working_set
from dolmpi.games.certificate import Certificate
from dolmpi.games.simplex import ScaledSimplex


def lp_value(payoffs):
    m, n = payoffs.shape
    rows = np.c_[-payoffs.T, np.ones(n)]
    bounds = [(0, None)] * m + [(None, None)]
    return -linprog([0] * m + [-1], rows, np.zeros(n), [[1] * m + [0]], [1], bounds).fun


def certified(payoffs, **options):
    """The result, once its claims are checked on the payoffs themselves."""
    result = dm.solve_game(payoffs, **options)
    for strategy in result.row, result.column:
        assert strategy.min() >= 0
        assert strategy.sum() == pytest.approx(1, abs=1e-14)
    lower, upper = (result.row @ payoffs).min(), (payoffs @ result.column).max()
    rounding = 1e-15 * (np.abs(payoffs) @ result.column).max()
    assert result.gap == pytest.approx(max(upper - lower, 0), abs=rounding)
    assert result.value == pytest.approx((lower + upper) / 2)
    assert (result.status == "converged") == (result.gap <= result.tol)
    return result


def solved(payoffs, **options):
    result = certified(payoffs, **options)
    assert result.status == "converged"
    return result


def repeated(rng, m, n):
    return rng.normal(size=(m, n))[rng.integers(0, m, m) // 2][:, rng.integers(0, n, n) // 2]


def dominated(rng, m, n):
    payoffs = rng.integers(-5, 6, (m, n))
    payoffs = np.r_[payoffs, payoffs - rng.integers(0, 2, (m, n))]
    return np.c_[payoffs, payoffs + rng.integers(0, 2, payoffs.shape)] * 1.0


def low_rank(rng, m, n, noise=0.1):
    return rng.normal(size=(m, 3)) @ rng.normal(size=(3, n)) + noise * rng.normal(size=(m, n))


def scattered(rng, m, n, a_row=40):
    places = rng.integers(0, m, a_row * m), rng.integers(0, n, a_row * m)
    return sparse.csr_array((rng.normal(size=a_row * m), places), shape=(m, n))


KINDS = {
    "gaussian": lambda rng, m, n: rng.normal(size=(m, n)),
    "degenerate": lambda rng, m, n: rng.integers(-1, 2, (m, n)) * 1.0,
    "zero-one": lambda rng, m, n: (rng.random((m, n)) < 0.3) * 1.0,
    "duplicates": repeated,
    "near duplicates": lambda rng, m, n: repeated(rng, m, n) + 1e-7 * rng.normal(size=(m, n)),
    "dominated": dominated,
    "low rank": lambda rng, m, n: low_rank(rng, m, n, noise=0),
    "low rank plus noise": low_rank,
}
sides, seeds = st.integers(1, 14), st.integers(0, 2**32)


@pytest.mark.parametrize("kind", KINDS)
@given(m=sides, n=sides, seed=seeds)
def test_small_games_match_linprog(kind, m, n, seed):
    payoffs = KINDS[kind](np.random.default_rng(seed), m, n)
    value = pytest.approx(lp_value(payoffs), abs=2e-7)
    assert solved(payoffs).value == value
    with mock.patch.object(hybrid, "PIVOTED", []):
        assert solved(payoffs).value == value


@pytest.mark.parametrize("kind", ["gaussian", "degenerate", "duplicates"])
@pytest.mark.parametrize("shape", [(3, 3), (60, 70), (3000, 10)])
def test_pivoting_alone_solves_ordinary_small_games(kind, shape, monkeypatch):
    monkeypatch.delattr(hybrid, "solve_dense")
    payoffs = KINDS[kind](np.random.default_rng(7), *shape)
    assert solved(payoffs, tol=1e-13).steps == 0


@given(size=st.integers(1, 50), spread=st.integers(0, 1), seed=seeds)
def test_projections_do_not_depend_on_the_one_before(size, spread, seed):
    rng = np.random.default_rng(seed)
    normal = np.exp(spread * rng.normal(size=size))
    simplex = ScaledSimplex(normal, np.empty((0, size)))
    for scale in rng.permutation([0, 1e-3, 1, 1, 1e3]):
        point = scale * rng.normal(size=size).round(1)
        order = np.argsort(-point / normal)
        levels = ((point * normal)[order].cumsum() - 1) / (normal[order] ** 2).cumsum()
        nearest = (point - levels.max() * normal).clip(0)
        assert simplex.project(point) == pytest.approx(nearest, abs=1e-11)


def test_a_point_beyond_rounding_projects_to_its_vertex():
    simplex = ScaledSimplex(np.array([1, 2.0]), np.empty((0, 2)))
    assert simplex.project(np.array([1e20, 4e20])).tolist() == [0, 0.5]


@pytest.mark.parametrize(("shift", "scale"), [(1e6, 1), (-1e6, 1), (0, 1e-6), (0, 1e6)])
@given(kind=st.sampled_from(["gaussian", "degenerate", "duplicates"]), m=sides, n=sides, seed=seeds)
def test_shift_and_scale_carry_through(shift, scale, kind, m, n, seed):
    payoffs = KINDS[kind](np.random.default_rng(seed), m, n)
    value = solved(payoffs * scale + shift).value
    assert (value - shift) / scale == pytest.approx(lp_value(payoffs), abs=1e-8)


@pytest.mark.parametrize("kind", ["gaussian", "degenerate", "duplicates"])
@pytest.mark.parametrize("shape", [(1, 1), (1, 500), (2, 2000), (3, 40_000)])
def test_very_wide_and_very_tall_games(kind, shape):
    payoffs = KINDS[kind](np.random.default_rng(1), *shape)
    wide, tall = solved(payoffs), solved(-payoffs.T)
    assert wide.value == pytest.approx(-tall.value, abs=1e-7)
    if payoffs.size < 10_000:
        assert wide.value == pytest.approx(lp_value(payoffs), abs=1e-8)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("shift", "scale"), [(0, 1e-6), (1e6, 1), (0, 1e6)])
def test_the_path_for_large_games_matches_linprog(kind, shift, scale, monkeypatch):
    monkeypatch.setattr(hybrid, "DIRECT", (0, 0))
    monkeypatch.setattr(hybrid, "PIVOTED", [])
    payoffs = KINDS[kind](np.random.default_rng(2), 50, 70)
    value = solved(payoffs * scale + shift).value
    assert (value - shift) / scale == pytest.approx(lp_value(payoffs), abs=2e-7)


def blotto(soldiers):
    splits = itertools.product(range(soldiers + 1), repeat=2)
    armies = np.array([(a, b, soldiers - a - b) for a, b in splits if a + b <= soldiers])
    return np.sign(armies[:, None] - armies).sum(axis=2) * 1.0


@pytest.mark.parametrize("kind", ["gaussian", "low rank plus noise", "blotto"])
def test_large_games_take_few_steps(kind):
    payoffs = blotto(30) if kind == "blotto" else KINDS[kind](np.random.default_rng(3), 500, 500)
    assert solved(payoffs, tol=1e-6).steps <= 700


def test_a_large_sparse_game_stays_sparse():
    prizes = np.random.default_rng(4).uniform(1, 3, 20_000)  # 3.2 GB if it were dense
    result = solved(sparse.diags_array(prizes).tocsr(), tol=1e-13)
    assert result.value == pytest.approx(1 / (1 / prizes).sum(), abs=1e-13)


@pytest.mark.parametrize("form", [sparse.coo_matrix, sparse.csc_array, sparse.lil_array])
def test_sparse_forms_match_linprog(form, monkeypatch):
    monkeypatch.setattr(hybrid, "DIRECT", (0, 0))
    monkeypatch.setattr(hybrid, "PIVOTED", [])
    rng = np.random.default_rng(5)
    payoffs = rng.random((90, 80)) * (rng.random((90, 80)) < 0.1)
    assert dm.solve_game(form(payoffs)).value == pytest.approx(lp_value(payoffs), abs=1e-8)


@pytest.mark.parametrize("penalty", [1e9, 1e30])
def test_a_huge_penalty_does_not_loosen_the_answer(penalty):
    result = solved(np.array([[2, 0], [0, 1], [-penalty, 5]]))
    assert result.row == pytest.approx([1 / 3, 2 / 3, 0], abs=1e-7)


def test_ill_conditioned_games_converge():
    rng, index = np.random.default_rng(6), np.arange(80)
    solved((-1.0) ** (index[:, None] + index) / (1 + index[:, None] + index))
    solved(rng.normal(size=(80, 80)) * np.outer(*np.exp(3 * rng.normal(size=(2, 80)))))


def test_unused_strategies_get_exactly_zero():
    result = solved(np.array([[0, -1, 1, 2], [1, 0, -1, 2], [-1, 1, 0, 2], [-2, -2, -2, 0.0]]))
    assert result.row[3] == result.column[3] == 0


@pytest.mark.parametrize("side", [30, 230])
def test_an_unreachable_tolerance_is_given_up_early(side):
    result = certified(np.random.default_rng(7).normal(size=(side, side)), tol=1e-30)
    assert result.status == "unconverged" and result.gap < 1e-12 and result.steps < 1000


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"steps": 7}, "finished"),
        ({"steps": 7, "tol": 1e-6}, "unconverged"),
        ({"method": "mwu", "step_size": 0.1}, "finished"),
        ({"method": "mwu"}, "unconverged"),
    ],
)
def test_only_fixed_work_without_a_tolerance_is_finished(options, status, monkeypatch):
    monkeypatch.setattr(hybrid, "DEFAULT_STEPS", 50)
    result = certified(np.random.default_rng(8).normal(size=(250, 250)), **options)
    assert (result.status, result.steps) == (status, options.get("steps", 50))


def test_ctrl_c_propagates_with_the_best_answer(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(working_set.Search, "run", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        dm.solve_game(np.eye(250))
    assert (caught.value.result.status, caught.value.result.gap) == ("interrupted", 1)


@given(seed=seeds, rank=st.integers(0, 3))
def test_a_simplex_step_solves_its_quadratic_program(seed, rank):
    rng = np.random.default_rng(seed)
    stiff, start, push = 3 * rng.normal(size=(rank, 6)), rng.dirichlet([1] * 6), rng.normal(size=6)
    metric = np.eye(6) + stiff.T @ stiff
    reference = minimize(
        lambda x: (x - start) @ metric @ (x - start) / 2 - push @ x,
        start,
        bounds=[(0, 1)] * 6,
        constraints={"type": "eq", "fun": lambda x: x.sum() - 1},
        tol=1e-13,
    )
    assert ScaledSimplex(np.ones(6), stiff).step(start, push) == pytest.approx(
        reference.x, abs=1e-4
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tol": -1}, "tol must be"),
        ({"tol": float("nan")}, "tol must be"),
        ({"steps": 0}, "steps must be"),
        ({"method": "omw"}, "did you mean 'omwu'"),
        ({"step_size": 0.1}, "omwu and mwu"),
        ({"method": "mwu", "step_size": 0}, "step size must be"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(dm.InputError, match=cause):
        dm.solve_game([[1]], **options)


def test_a_dense_game_loads_no_heavy_library(tmp_path):
    (tmp_path / "game.csv").write_text("2,0\n0,1\n")
    script = (
        "import sys, numpy, dolmpi.cli.game, dolmpi as dm\n"
        "dm.solve_game('game.csv'), dm.solve_game(numpy.eye(250))\n"
        "print({'scipy', 'numba', 'pandas', 'mpi4py'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, timeout=60)
    assert output.strip() == b"set()"


@pytest.mark.parametrize("seed", [7, 17, 36, 221])
def test_nearly_low_rank_games_converge(seed):
    normal = np.random.default_rng(seed).normal
    solved(np.tanh(np.outer(normal(size=450), normal(size=150))))
    normal = np.random.default_rng(seed).normal
    solved((normal(size=(300, 3)) * [1, 3e-5, 1e-9]) @ normal(size=(3, 300)))


def test_the_default_step_limit_ends_in_an_exact_solve(monkeypatch):
    monkeypatch.setattr(hybrid, "DEFAULT_STEPS", 20)
    assert solved(scattered(np.random.default_rng(9), 500, 500)).steps == 20


@pytest.fixture
def steps_alone(monkeypatch):
    monkeypatch.delattr(hybrid, "solve_dense")


@pytest.mark.parametrize(("rank", "decimals"), [(3, 6), (1, 7), (8, 5), (3, 15)])
def test_rounding_does_not_slow_a_low_rank_game(rank, decimals, steps_alone):
    normal = np.random.default_rng(10).normal
    payoffs = normal(size=(600, rank)) @ normal(size=(rank, 500))
    assert solved(payoffs.round(decimals)).steps <= 300


@pytest.mark.parametrize("prizes", [np.arange(1.0, 8001), -np.geomspace(1e-4, 1e4, 3000)])
def test_a_diagonal_game_needs_no_exact_solve(prizes, steps_alone):
    result = solved(sparse.diags_array(prizes).tocsr())
    assert result.value == pytest.approx(1 / (1 / prizes).sum(), abs=result.tol)
    assert result.steps <= 100


def test_a_banded_game_of_unequal_rows_takes_few_steps(steps_alone):
    prizes = np.arange(1.0, 8001)
    assert solved(sparse.diags_array([prizes, 0.3 * prizes[1:]], offsets=[0, 1])).steps <= 200


def test_steps_leave_out_most_payoffs_of_a_sparse_game():
    best = Certificate(scattered(np.random.default_rng(11), 1000, 1000))
    search = working_set.Search(best)
    search.run(3000, 1e-6)
    assert best.gap <= 1e-6 and search.iteration.matrix.nnz < 0.45 * best.payoffs.nnz


def test_strategies_that_were_left_out_come_back():
    payoffs = np.random.default_rng(12).normal(size=(150, 150))
    best, few = Certificate(payoffs), np.arange(150) < 5
    search = working_set.Search(best)
    search._select(few, few, few / 5, few / 5)
    search.run(2000, 1e-4)
    assert best.gap <= 1e-4 and best.value == pytest.approx(lp_value(payoffs), abs=1e-4)


@settings(max_examples=10)
@given(seed=seeds, spread=st.sampled_from([0, 1, 2]), is_positive=st.booleans())
def test_unequally_scaled_sparse_games_match_linprog(seed, spread, is_positive):
    rng = np.random.default_rng(seed)
    payoffs = scattered(rng, 130, 110, a_row=12).toarray()
    payoffs *= np.outer(*(np.exp(spread * rng.normal(size=side)) for side in payoffs.shape))
    payoffs = abs(payoffs) if is_positive else payoffs
    with mock.patch.multiple(hybrid, DIRECT=(0, 0), PIVOTED=[]):
        value = solved(sparse.csr_array(payoffs), tol=1e-8).value
    assert value == pytest.approx(lp_value(payoffs), abs=2e-7)
