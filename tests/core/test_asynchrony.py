"""Asynchronous runs under simulated delays."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from problems.monotone import draw_case
from stragglers import Linear

import dolmpi as dm
from dolmpi.algorithms import ALGORITHMS
from dolmpi.asynchrony.stand_ins import StandIns

ALL_DELAYS = {"slow_agents": [1], "stalls": 0.05, "late_messages": 0.2}


def network(graph="exponential", agents=8, **keys):
    return dm.Network(graph, agents=agents, asynchronous=True, **keys)


def solved(problem, algorithm, network, **keys):
    return dm.solve(problem, algorithm, network, verbose=False, **keys)


@pytest.mark.parametrize("curvature", [1, 0], ids=["strongly monotone", "bilinear"])
def test_the_default_solver_needs_a_third_of_the_time_with_one_slow_agent(curvature):
    case = Linear(size=40, curvature=curvature / 10)
    waiting = solved(case.problem(), None, dm.Network("exponential", agents=8))
    result = solved(case.problem(), None, network(slow_agents=[3]))
    assert result.status == "converged" and case.error(result) < 1e-6
    slow, fast = result.stragglers["gradients"][[3, 0]]
    assert 3 * max(10 * slow, fast) < 10 * waiting.history["gradient_calls"][-1] / 8
    assert result.stragglers["stale_steps"].nonzero()[0].tolist() == [3]


@pytest.mark.system
@pytest.mark.parametrize("seed", range(2, 14))
def test_the_default_solver_is_right_on_curved_and_constrained_problems(seed):
    case = draw_case(seed)
    delayed = case.network.changed(asynchronous=True, slow_agents=(1,), stalls=0.02)
    result = solved(case.problem(), None, delayed)
    assert result.status == "converged" and case.error(result.x, result.y) < 1e-6


def test_a_solution_of_the_stand_ins_alone_is_not_taken_for_one():
    """The slow agent's slope cancels the others', so the pooled field is never zero."""

    def local(k):
        return dm.Local(gradients=lambda x, _: 1 + x * (1 if k else -3))

    result = solved(dm.Custom(local, 1.0), None, network(agents=4, slow_agents=[0]), budget=3000)
    assert result.status != "converged"


@pytest.mark.parametrize(
    ("graph", "curvature", "keys"),
    [
        ("exponential", 0, {}),
        ("ring", 0, {"compression": "4bit"}),
        ("one-peer-exponential", 1, {}),
        ("star", 1, {"link_failure": 0.1, "local_steps": 2}),
    ],
)
def test_a_chosen_step_reaches_the_pooled_solution(graph, curvature, keys):
    case = Linear(agents=4, curvature=curvature)
    delayed = network(graph, 4, **ALL_DELAYS, **keys)
    result = solved(case.problem(), dm.SingleCallOptimistic(), delayed, tol=1e-7)
    assert result.status == "converged" and case.error(result) < 1e-6
    assert result.stragglers["late_messages"].mean() > 0.05


@pytest.mark.parametrize("kind", ["extragradient", "dagda"])
def test_a_given_step_tracks_so_that_fast_agents_weigh_no_more(kind):
    case, algorithm = Linear(agents=4), ALGORITHMS[kind](0.1)
    result = solved(case.problem(), algorithm, network(agents=4, **ALL_DELAYS), steps=500)
    assert result.algorithm.tracking and case.error(result) < 1e-6


def test_a_penalty_keeps_its_strength_while_messages_are_on_their_way():
    problem = dm.Custom(lambda k: dm.Local(gradients=lambda x, _: x - k), 0.0, x_set=dm.L1(0.5))
    delayed = network("ring", 5, late_messages=1, slowdown=3)
    assert solved(problem, dm.DGDA(0.1), delayed, steps=600).x == pytest.approx(1.5, abs=1e-6)


@pytest.mark.system
def test_a_run_that_late_messages_unsettle_still_converges():
    case, delayed = Linear(curvature=0), network("ring", late_messages=0.5, slowdown=33)
    result = solved(case.problem(), dm.SingleCallOptimistic(), delayed, tol=1e-7)
    assert result.status == "converged" and case.error(result) < 1e-6


def test_no_gradient_is_older_than_the_staleness():
    delayed = network(slow_agents=[0, 5], slowdown=50, staleness=6)
    table = solved(Linear().problem(), dm.DOL(0.1), delayed, steps=70).stragglers
    assert table["oldest"].tolist() == [6, 0, 0, 0, 0, 6, 0, 0]
    assert table["gradients"][0] in (10, 11) and table["gradients"][1] == 70


@pytest.mark.parametrize("algorithm", [None, dm.DOL(0.1, tracking=True)])
def test_with_nothing_late_it_is_the_synchronous_run(algorithm):
    problem, plain = Linear().problem(noise=0.1), dm.Network("exponential", agents=8)
    results = [
        solved(problem, algorithm, own, steps=30) for own in (plain, network(late_messages=1e-9))
    ]
    np.testing.assert_allclose(results[0].iterates, results[1].iterates, atol=1e-12)


@pytest.mark.parametrize(("algorithm", "noise"), [(None, 0), (dm.DOL(0.1), 0.1)])
def test_delays_follow_the_seed_and_a_resume_changes_no_bit(algorithm, noise):
    problem = Linear().problem(noise=noise)
    parts = problem, algorithm, network(**ALL_DELAYS)
    whole, other = (solved(*parts, steps=70, seed=seed) for seed in (0, 1))
    with dm.start(*parts, steps=70) as run:
        run.step(37)
        state = run.state()
    with dm.start(*parts, steps=70) as run:
        run.restore(state)
        run.step(70)
        resumed = run.result()
    assert np.array_equal(resumed.iterates, whole.iterates)
    assert all(map(np.array_equal, resumed.stragglers.values(), whole.stragglers.values()))
    assert not np.array_equal(whole.stragglers["gradients"], other.stragglers["gradients"])


def test_the_summary_and_the_folder_say_who_was_slow(tmp_path, caplog, capsys):
    result = dm.solve(Linear().problem(), network=network(slow_agents=[6]), out=tmp_path)
    assert "steps without its gradient: agent 6 (100%)" in caplog.text + "".join(
        capsys.readouterr()
    )
    saved = json.loads((tmp_path / "run.json").read_text())["stragglers"]
    assert saved == {name: own.tolist() for name, own in result.stragglers.items()}


def test_slow_agents_stay_the_same_ones_when_another_is_gone():
    from dolmpi.network.mending import mended

    assert mended(network(slow_agents=[1, 2, 7]), [2]).options.slow_agents == (1, 6)


def test_on_a_table_the_default_solver_waits_and_so_gives_the_same_bits():
    table = dm.AUC(data={"dose": np.arange(24.0), "cured": np.arange(24) % 3 > 0}, label="cured")
    networks = dm.Network("ring", agents=3), network("ring", 3, slow_agents=[0])
    assert np.array_equal(*(solved(table, None, own).x for own in networks))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"stalls": 0.1}, "set asynchronous too"),
        ({"asynchronous": True, "slow_agents": [4]}, "no such agent"),
        ({"asynchronous": True, "slowdown": 3}, "slowdown needs one of"),
    ],
)
def test_keys_that_would_do_nothing_are_refused(keys, message):
    with pytest.raises(dm.InputError, match=message):
        dm.Network("ring", agents=4, **keys)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(1, 6), st.integers(0, 2**32), st.floats(-6, 6))
def test_a_stand_in_is_exact_once_its_secants_span_an_affine_field(width, seed, scale):
    rng, models = (
        np.random.default_rng(seed),
        StandIns.empty(np.zeros((1, width)), np.full(1, 0.01), learns=True),
    )
    matrix, offset = rng.standard_normal((width, width)), 10**scale * rng.standard_normal(width)
    *points, last = 10**scale * rng.standard_normal((2 * width + 2, width))
    for point in points:
        models.learn(np.array([0]), np.array([[[point, matrix @ point + offset]]]), False)
    np.testing.assert_allclose(
        models.predict(0, last), matrix @ last + offset, atol=10 ** (scale - 7)
    )
