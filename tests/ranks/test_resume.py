"""Checkpoints move between numbers of ranks, and ranks that disagree are refused."""

import cases
import numpy as np
import pytest
from controllers import Halving
from jobs import assert_same_run
from problems.monotone import draw_case
from reference import balanced_matrix, directed_matrix

import dolmpi as dm
from dolmpi.store import checkpoint

pytestmark = pytest.mark.mpi


@pytest.mark.parametrize("kind", ["custom", "game"])
def test_a_run_moves_to_one_process_and_back(kind, world, alone, common_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_CHUNK_BYTES", 100)  # chunks then cut through ranks and rows
    game = dm.MatrixGame(np.random.default_rng(0).standard_normal((3, 4)), noise=0.1)
    problem = cases.problem() if kind == "custom" else game
    network = dm.Network(balanced_matrix(), link_failure=0.2, sleep=0.1)
    parts, run = (problem, dm.DOL(0.04, tracking=True), network), common_path / "run"
    # Only rank 0 needs to reach the folder.
    folder = run if world.rank == 0 else common_path / "absent"
    dm.solve(*parts, steps=13, out=folder, verbose=False)
    if world.rank == 0:
        dm.resume(run, problem, steps=30, comm=alone, verbose=False)
        dm.solve(*parts, steps=47, out=common_path / "whole", comm=alone, verbose=False)
    assert dm.resume(folder, problem, steps=47, verbose=False).steps == 47
    assert_same_run(run, common_path / "whole")
    assert not (common_path / "absent").exists()
    with pytest.raises(dm.InputError, match="seed was 0"):
        dm.resume(folder, problem, changes={"seed": 1})


@pytest.mark.mpi(min_size=2)
@pytest.mark.parametrize("what", ["seed", "algorithm.mu_x", "the graph", "the shape of x"])
def test_ranks_that_disagree_are_refused(what, world):
    def differs(key):
        return int(key == what and world.rank == world.size - 1)

    def local(k):
        return dm.Local(lambda x, y, _: pytest.fail("a step began"), lambda x, y, _: y)

    problem = dm.Custom(local, np.ones(2 + differs("the shape of x")), 1.0)
    network = balanced_matrix() if differs("the graph") else directed_matrix()
    message = f"disagree on {what}: rank 0 has .*, and rank {world.size - 1} has"
    with pytest.raises(dm.InputError, match=message):
        dm.solve(problem, dm.DOL(0.1 + differs("algorithm.mu_x")), network, seed=differs("seed"))


def test_the_default_solver_resumes_on_other_ranks(world, alone, common_path):
    case, run = draw_case(3), common_path / "run"
    parts = case.problem(), None, case.network
    whole = dm.solve(*parts, comm=alone, verbose=False)
    if world.rank == 0:
        dm.solve(*parts, budget=40, out=run, comm=alone, verbose=False)
    resumed = dm.resume(run, parts[0], changes={"budget": 10**6}, verbose=False)
    np.testing.assert_equal(resumed.history, whole.history)


def test_a_controlled_run_is_stepped_and_saved_alike_on_any_ranks(world, alone, common_path):
    parts = cases.problem(), Halving(0.04), directed_matrix()
    whole = dm.solve(*parts, steps=100, comm=alone, verbose=False)
    with dm.start(*parts, steps=100) as run:
        run.step(10)
        saved = run.state()
        run.step(5)
        run.restore(saved)
        assert run.step(90) == "unconverged"
        np.testing.assert_equal(run.result().history, whole.history)
    if world.rank == 0:
        dm.solve(*parts, steps=13, out=common_path / "run", comm=alone, verbose=False)
    resumed = dm.resume(common_path / "run", *parts[:2], steps=100, verbose=False)
    np.testing.assert_equal(resumed.history, whole.history)
