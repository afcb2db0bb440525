"""`dm.start`, and controllers."""

import pickle

import cases
import numpy as np
import pytest
from controllers import Halving
from hypothesis import given, settings
from hypothesis import strategies as st
from jobs import assert_same_run
from reference import directed_matrix

import dolmpi as dm

GAME = dm.MatrixGame(np.random.default_rng(0).standard_normal((3, 4)), noise=0.1)


def assert_same(found, wanted):
    assert (found.status, found.reason) == (wanted.status, wanted.reason)
    for name in ("history", "iterates", "x", "x_average"):
        np.testing.assert_equal(getattr(found, name), getattr(wanted, name))


@pytest.mark.parametrize("kind", ["custom", "game", "controlled"])
@settings(max_examples=4)
@given(counts=st.lists(st.integers(0, 25), min_size=1, max_size=4))
def test_steps_results_and_restores_leave_no_trace(kind, counts):
    problem = GAME if kind == "game" else cases.problem()
    algorithm = Halving(0.04) if kind == "controlled" else dm.DOL(0.04, tracking=True)
    parts = problem, algorithm, directed_matrix()
    whole = dm.solve(*parts, steps=83, every=4, verbose=False)
    with dm.start(*parts, steps=83, every=4) as run:
        for count in counts:
            run.step(count)
            before, saved = run.result(), run.state()
            assert before.steps == run.steps
            run.step(7)
            run.restore(saved)
            np.testing.assert_equal(run.result().x, before.x)
        assert run.step(1000) == whole.status
        assert_same(run.result(), whole)
    with dm.start(*parts, steps=83, every=4) as other:
        other.restore(pickle.loads(pickle.dumps(saved)))
        other.step(1000)
        assert_same(other.result(), whole)


def test_bad_steps_and_states_are_refused():
    with dm.start(dm.Bilinear(), dm.DOL(0.1), dm.Network(agents=3)) as run:
        state = run.state()
        with pytest.raises(dm.InputError, match="whole number"):
            run.step(1.5)
        with pytest.raises(dm.InputError, match="what state"):
            run.restore({})
    for call in (run.step, run.state, run.result, lambda: run.restore(state)):
        with pytest.raises(dm.InputError, match="closed"):
            call()
    for size, agents, message in ((2, 3, "differs in"), (20, 4, "of agents 0 to 2, and rank 0")):
        other = dm.start(dm.Bilinear(size=size), dm.DOL(0.1), dm.Network(agents=agents))
        with other as run, pytest.raises(dm.InputError, match=message):
            run.restore(state)


def test_a_controller_steers_is_billed_and_ends_the_run():
    """On x^2 / 2, a step multiplies x by 1 - mu, and each pause halves both mu and x."""
    problem = dm.Custom(lambda k: dm.Local(lambda x, y, _: x, lambda x, y, _: -y), 1.0, 0.0)
    parts = problem, Halving(0.5, last=12), dm.Network("complete", agents=3)
    result = dm.solve(*parts, every=6, verbose=False)
    plain = dm.solve(problem, dm.DGDA(0.5), parts[2], steps=12, verbose=False)
    assert (result.status, result.steps, result.reason) == ("unconverged", 12, "paused 4 times")
    assert result.x == pytest.approx(np.prod([(1 - 0.5 / 2**n) ** 3 / 2 for n in range(4)]))
    costs = ("gradient_calls", "rounds", "bytes")
    extra = [result.history[name][-1] - plain.history[name][-1] for name in costs]
    assert extra == [4 * 3, 4, 4 * 2 * 2 * 16]


def test_a_controller_survives_a_resume(tmp_path):
    parts, quiet = (cases.problem(), Halving(0.04), directed_matrix()), {"verbose": False}
    whole = dm.solve(*parts, steps=100, out=tmp_path / "whole", **quiet)
    dm.solve(*parts, steps=6, out=tmp_path / "run", **quiet)
    dm.resume(tmp_path / "run", *parts[:2], steps=20, **quiet)
    for _ in range(2):
        assert_same(dm.resume(tmp_path / "run", *parts[:2], steps=100, **quiet), whole)
    assert_same_run(tmp_path / "run", tmp_path / "whole")
