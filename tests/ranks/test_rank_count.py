"""A run on all the ranks gives the same bits as that run in one process."""

import cases
import numpy as np
import pytest
from problems.monotone import draw_case
from problems.tables import customers
from reference import balanced_matrix, directed_matrix

import dolmpi as dm
from dolmpi.algorithms import ALGORITHMS
from dolmpi.comm import communicator
from dolmpi.engine import program

pytestmark = pytest.mark.mpi


@pytest.fixture
def same_alone(alone):
    def check(problem, algorithm, network, steps=45, **options):
        options |= {"steps": steps, "seed": 3, "verbose": False}
        spread = dm.solve(problem, algorithm, network, **options)
        single = dm.solve(problem, algorithm, network, comm=alone, **options)
        np.testing.assert_array_equal(spread.iterates, single.iterates[spread.hosted])
        np.testing.assert_array_equal(spread.x, single.x)
        np.testing.assert_equal(spread.history, single.history)
        assert (spread.status, spread.steps) == (single.status, single.steps)
        assert spread.algorithm == single.algorithm
        return spread

    return check


@pytest.mark.parametrize("kind", ALGORITHMS)
def test_failing_links_and_sleeping_agents(same_alone, kind):
    network = dm.Network(balanced_matrix(), link_failure=0.3, sleep=0.2)
    same_alone(cases.problem(sets=cases.natural_sets(kind)), cases.algorithm(kind), network)


def test_compiled_noise_and_chosen_steps(same_alone):
    matrices = np.random.default_rng(0).standard_normal((7, 6, 6)) + 4 * np.eye(6)
    game = dm.Bilinear(matrices=matrices, mean_x=np.arange(7), var_a=0.01)
    same_alone(game, None, dm.Network(directed_matrix(7)), steps=300)


@pytest.mark.parametrize("seed", [3, 6, 40])
def test_the_default_solver(same_alone, seed):
    case = draw_case(seed)
    assert same_alone(case.problem(), None, case.network, steps=None).status == "converged"


def test_the_default_solver_for_samples(same_alone):
    game, network = dm.Bilinear(var_a=1), dm.Network("directed-ring", agents=6, link_failure=0.1)
    assert same_alone(game, None, network, steps=None).status == "converged"


def test_a_matrix_game_stops_at_the_same_step(same_alone):
    game = dm.MatrixGame(np.random.default_rng(0).standard_normal((5, 3, 3)))
    result = same_alone(game, dm.OMWU(tracking=True), directed_matrix(), steps=50_000, tol=0.1)
    assert result.status == "converged"


def test_divergence_is_found_at_the_same_step(same_alone):
    result = same_alone(dm.Bilinear(), dm.DGDA(0.5), dm.Network("ring", agents=6), steps=2000)
    assert result.status == "diverged"


def test_ranks_change_between_two_slots_and_many(same_alone, monkeypatch):
    monkeypatch.setattr(communicator, "_TILE_BYTES", 0)
    monkeypatch.setattr(communicator, "_LEAST_TILE_ROW_BYTES", 40)
    monkeypatch.setattr(program, "_RUNS_A_TRIAL", 2)
    network = dm.Network("directed-ring", agents=7, local_steps=2)
    same_alone(dm.Bilinear(), dm.DAGDA(0.01), network, steps=200, every=7, callback=lambda _: None)


@pytest.mark.parametrize("local_steps", [1, 2, 5])
def test_a_quick_rank_never_overwrites_what_a_slow_one_has_yet_to_read(same_alone, local_steps):
    network = dm.Network("directed-ring", agents=7, local_steps=local_steps)
    same_alone(dm.Bilinear(size=200), dm.DOL(0.01), network, steps=5000)


@pytest.mark.usefixtures("either_transport")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("algorithm", [dm.DOL(0.1, tracking=True), dm.DAGDA(0.1)])
def test_large_rows(same_alone, algorithm, dtype):
    def local(k):
        return dm.Local(lambda x, y, _: y + k, lambda x, y, _: x - y)

    start = np.linspace(-1, 1, 5000, dtype=dtype)
    result = same_alone(dm.Custom(local, start, start), algorithm, directed_matrix())
    assert result.x.dtype == dtype


@pytest.mark.usefixtures("either_transport")
@pytest.mark.parametrize("algorithm", [dm.DGDA(0.1), dm.DAGDA(0.1)])
def test_long_rows_are_combined_in_tiles(algorithm):
    def local(k):
        return dm.Local(lambda x, y, _: x * k, lambda x, y, _: -y * k)

    z, matrix = np.linspace(-1, 1, 170_001), directed_matrix()
    problem = dm.Custom(local, z[:70_000], z[70_000:])
    result = dm.solve(problem, algorithm, matrix, steps=3, objective="perron", verbose=False)
    factors = np.linalg.matrix_power(matrix.T * (1 - 0.1 * np.arange(5)), 3).sum(axis=1)
    np.testing.assert_allclose(result.iterates, np.outer(factors, z)[result.hosted], atol=1e-14)
    links = np.count_nonzero(matrix - np.diag(matrix.diagonal()))
    assert result.history["bytes"][-1] == 3 * links * z.nbytes
    assert result.history["rounds"][-1] == 3 * (1 + isinstance(algorithm, dm.DAGDA))


@pytest.mark.parametrize("own_files", [False, True])
def test_tables(same_alone, world, common_path, own_files):
    if world.rank == 0:
        rng = np.random.default_rng(0)
        for name in ("all", *range(6)):
            rows = rng.standard_normal((200 if name == "all" else 20 + 9 * name, 3))
            lines = [f"{a},{b},{'uvw'[int(c) % 3]},{'yes' if a > c else 'no'}" for a, b, c in rows]
            (common_path / f"{name}.csv").write_text("\n".join(["a,b,c,label", *lines]))
    world.Barrier()
    problem = dm.AUC(data=common_path / ("{agent}.csv" if own_files else "all.csv"), label="label")
    result = same_alone(problem, None, directed_matrix(6), steps=200)
    assert result.metrics["auc"] > 0.8


@pytest.mark.parametrize("kind", ["classes", "cvar", "fair"])
def test_tables_with_skewed_sites(same_alone, kind):
    rows = {"data": customers(300), "split": "dirichlet", "concentration": 0.2}
    problem = {
        "classes": dm.RobustLogistic(label="region", **rows),
        "cvar": dm.RobustRidge(label="spent", group="region", cvar=0.3, **rows),
        "fair": dm.FairLogistic(label="bought", group="town", criterion="equalized_odds", **rows),
    }[kind]
    assert same_alone(problem, None, directed_matrix(6), steps=None).status == "converged"


def test_bad_input_on_one_rank_is_raised_on_all():
    def local(k):
        return None if k == 4 else dm.Local(lambda x, y, _: y, lambda x, y, _: x)

    with pytest.raises(dm.InputError, match=r"agent 4: agent\(k\) must return"):
        dm.solve(dm.Custom(local, [1.0], [1.0]), dm.DOL(0.1), directed_matrix())


def test_what_is_no_communicator_is_refused():
    with pytest.raises(dm.InputError, match="comm must be"):
        dm.solve(dm.Bilinear(), comm=3)


def test_an_agent_is_built_only_on_its_own_rank():
    built = []

    def local(k):
        built.append(k)
        return dm.Local(lambda x, y, _: y, lambda x, y, _: x)

    result = dm.solve(dm.Custom(local, 1.0, 1.0), None, directed_matrix(), steps=1, verbose=False)
    assert built == list(result.hosted)


@pytest.mark.mpi(min_size=2)
def test_more_ranks_than_agents_are_refused():
    with pytest.raises(dm.InputError, match=r"more ranks \(\d+\) than agents \(1\)"):
        dm.solve(dm.Bilinear(), dm.DOL(0.1), dm.Network("ring", agents=1))
