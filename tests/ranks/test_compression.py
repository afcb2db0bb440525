"""Compressed and late messages give the same bits on any number of ranks, and after a resume."""

import cases
import numpy as np
import pytest
from jobs import assert_same_run
from reference import directed_matrix

import dolmpi as dm

pytestmark = pytest.mark.mpi

SETTINGS = [
    {"compression": "4bit"},
    {"compression": "top30%+8bit", "link_failure": 0.2, "sleep": 0.1, "gossip_rounds": 2},
    {"compression": "sparse", "delay": 1, "graph": "one-peer-exponential"},
    {"compression": "rank1+4bit", "merge": True},
    {"delay": 2, "local_steps": 3},
]


def matrix_problem(shape=(8, 6)):
    def local(k):
        target = np.random.default_rng(k).standard_normal(shape)
        return dm.Local(lambda x, y, _: x + y - target, lambda x, y, _: x - (1 + k) * y / 4)

    return dm.Custom(local, np.ones(shape), np.zeros(shape))


def network_with(graph=None, **keys):
    return dm.Network(directed_matrix() if graph is None else graph, agents=5, **keys)


@pytest.mark.parametrize("keys", SETTINGS, ids=str)
def test_a_run_moves_between_numbers_of_ranks(keys, world, alone, common_path):
    problem, run = matrix_problem(), common_path / "run"
    parts = problem, dm.DOL(0.02, tracking=True), network_with(**keys)
    options = {"every": 1, "verbose": False}
    dm.solve(*parts, steps=6, out=run, **options)
    if world.rank == 0:
        dm.resume(run, problem, steps=12, comm=alone, verbose=False)
        dm.solve(*parts, steps=20, out=common_path / "whole", comm=alone, **options)
    dm.resume(run, problem, steps=20, verbose=False)
    assert_same_run(run, common_path / "whole")


def test_a_run_goes_back_with_a_message_under_way():
    network = network_with(compression="4bit", delay=1)
    with dm.start(cases.problem(), dm.OptimisticAdam(0.01, tracking=True), network) as run:
        run.step(5)
        state, _, first = run.state(), run.step(4), run.result()
        run.restore(state)
        run.step(4)
        np.testing.assert_array_equal(run.result().iterates, first.iterates)


def test_messages_of_many_pieces(alone):
    """The second fills its last piece exactly."""
    for size, keys in (70_000, {"compression": "8bit"}), (4000, {"delay": 1}):
        parts = dm.Bilinear(size=size), dm.DOL(0.1), network_with(**keys)
        spread, single = (dm.solve(*parts, steps=3, verbose=False, comm=c) for c in (None, alone))
        np.testing.assert_array_equal(spread.iterates, single.iterates[spread.hosted])


def test_executors_agree(each_executor, monkeypatch):
    parts = matrix_problem(), dm.DOL(0.05, tracking=True), network_with(compression="8bit", delay=1)
    result = dm.solve(*parts, steps=10, verbose=False)
    monkeypatch.delenv("DOLMPI_EXECUTOR")
    compiled = dm.solve(*parts, steps=10, verbose=False)
    np.testing.assert_allclose(result.iterates, compiled.iterates, atol=1e-12)
