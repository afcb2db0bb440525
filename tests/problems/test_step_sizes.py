"""Chosen steps are stable and reach the pooled solution, for random games on awkward networks."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from problems.tables import IRREGULAR, build, customers, saved, solve

import dolmpi as dm
from dolmpi.algorithms.step_sizes import complete

NETWORKS = {
    "ring": dm.Network("ring", agents=6),
    "star": dm.Network("star", agents=5),
    "bipartite": dm.Network(nx.complete_bipartite_graph(3, 3)),
    "directed ring": dm.Network(nx.cycle_graph(5, nx.DiGraph)),
    "irregular": dm.Network(IRREGULAR),
    "failing links": dm.Network("ring", agents=4, link_failure=0.3),
}
ALGORITHMS = {
    "default": dm.DOL(),
    "tracking": dm.DOL(tracking=True),
    "exact diffusion": dm.DOL(exact_diffusion=True),
    "storm": dm.DOL(storm=0.1),
    "extragradient": dm.Extragradient(),
    "tracked extragradient": dm.Extragradient(tracking=True),
}


def pairs():
    return st.sampled_from(
        [
            (network, algorithm)
            for network, weights in NETWORKS.items()
            for algorithm in ALGORITHMS
            if algorithm != "exact diffusion" or (weights.is_balanced and not weights.is_changing)
        ]
    )


def game(agents, seed, damping=0.3, scale=1.0, noise=0.0):
    """Agents with unlike affine fields and unequal rows, and the pooled saddle point."""
    rng = np.random.default_rng(seed)
    couplings = scale * (np.eye(2) + 0.5 * rng.normal(size=(agents, 2, 2)))
    offsets, rows = scale * rng.normal(1, 1, (agents, 4)), rng.integers(10, 100, agents)
    damping *= scale

    def local(k):
        matrix, b, c = couplings[k], offsets[k, :2], offsets[k, 2:]
        return dm.Local(
            lambda x, y, sample: damping * x + matrix @ y + b + (sample or 0),
            lambda x, y, sample: matrix.T @ x - damping * y - c,
            (lambda rng: scale * noise * rng.normal()) if noise else None,
            rows=int(rows[k]),
        )

    mean, diagonal = np.average(couplings, 0, rows), damping * np.eye(2)
    field = np.block([[diagonal, mean], [-mean.T, diagonal]])
    solution = np.linalg.solve(field, -np.average(offsets, 0, rows))
    return dm.Custom(local, np.zeros(2), np.zeros(2)), solution


def error(result, solution):
    return np.linalg.norm(np.append(result.x, result.y) - solution) / np.linalg.norm(solution)


@settings(max_examples=12)
@given(pairs(), st.integers(0, 999), st.sampled_from([1e-4, 1, 1e4]), st.sampled_from([0, 0.1]))
def test_any_pairing_nears_the_pooled_solution(pair, seed, scale, noise):
    network, algorithm = NETWORKS[pair[0]], ALGORITHMS[pair[1]]
    problem, solution = game(network.agents, seed, scale=scale, noise=noise)
    assert error(solve(problem, network, algorithm, steps=1000), solution) < 0.1


@pytest.mark.parametrize(
    ("network", "damping"), [*((name, 0.3) for name in NETWORKS), ("ring", 0), ("irregular", 0)]
)
def test_exact_gradients_leave_no_bias_and_never_stall(network, damping):
    problem, solution = game(NETWORKS[network].agents, 0, damping)
    options = {"steps": 10**5, "tol": 1e-4, "every": 100, "evaluate_every": 100}
    result = solve(problem, NETWORKS[network], dm.DOL(storm=0.1), **options)
    assert (result.status, result.algorithm.schedule) == ("converged", "constant")
    assert error(result, solution) < 1e-3


@settings(max_examples=16)
@given(
    pairs(),
    st.sampled_from([dm.AUC, dm.RobustLogistic, dm.PerSampleLogistic, dm.Adversarial]),
    st.sampled_from([1, 32, "all"]),
    st.integers(0, 999),
)
def test_tables_are_learnt_under_label_skew(tmp_path_factory, pair, cls, batch, seed):
    path = saved(customers(200, seed), tmp_path_factory.mktemp("skew"))
    keys = {"group": "region"} if cls is dm.RobustLogistic else {}
    problem = cls(data=path, label="bought", drop="spent", batch=batch, split="dirichlet", **keys)
    result = solve(problem, NETWORKS[pair[0]], ALGORITHMS[pair[1]], steps=3000, seed=seed)
    first, *_ = result.metrics
    start, end = result.history[first][0], result.metrics[first]
    assert result.status == "finished"
    # The per-sample primal starts within 1 / rows of its minimum.
    assert end > 0.75 if cls is dm.AUC else end < start + 0.01 * (cls is dm.PerSampleLogistic)


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_entropic_games_with_unlike_agents_converge(scale):
    payoffs = np.random.default_rng(0).normal(size=(4, 3, 3)) / 3 + np.eye(3)
    result = solve(dm.MatrixGame(payoffs=list(scale * payoffs)), steps=20_000)
    assert result.metrics["gap"] < 1e-6 * scale


def test_a_flat_start_does_not_ask_for_a_huge_step():
    def local(k):
        return dm.Local(lambda x, y, _: x**3 - 7 - 2 * k, lambda x, y, _: -(y**3) + 1)

    result = solve(dm.Custom(local, np.zeros(1), np.zeros(1)), 2, steps=500)
    assert error(result, [2, 1]) < 1e-6


@pytest.mark.parametrize("unit", [0.01, 1, 100])
def test_an_entropic_player_gets_its_own_step(unit):
    """The centre of the least circle around three points, whatever the units of x."""
    points = np.array([[0.0, 0], [2, 0], [1, 2]])

    def local(_):
        return dm.Local(
            lambda x, y, _: unit * y @ (unit * x - points),
            lambda x, y, _: np.square(unit * x - points).sum(axis=1) / 2,
        )

    result = solve(dm.Custom(local, np.zeros(2), np.ones(3), y_set="simplex"), 2, steps=1500)
    assert unit * result.x == pytest.approx([1, 0.75], abs=0.01)


def test_a_given_step_is_plain_algorithm_1():
    block = build(game(6, 0, noise=1)[0], agents=6)
    chosen = complete(dm.DOL(0.1), block, NETWORKS["ring"], steps=100)
    assert chosen == dm.DOL(0.1, 0.1, schedule="constant", tracking=False, exact_diffusion=False)


@pytest.mark.parametrize("keys", [{}, {"exact_diffusion": False}, {"tracking": False}])
def test_a_correction_is_chosen_only_if_the_user_names_neither(keys):
    block = build(game(6, 0)[0], agents=6)
    chosen = complete(dm.Extragradient(**keys), block, NETWORKS["ring"], steps=100, is_open=True)
    assert (chosen.exact_diffusion, chosen.tracking) == (not keys, False)


def test_decay_towards_a_tolerance_is_not_timed_by_the_bound_on_steps():
    block = build(game(6, 0, noise=1)[0], agents=6)
    chosen = complete(dm.Extragradient(), block, NETWORKS["ring"], steps=10**9, tol=1e-3)
    sizes = chosen.step_sizes(0, 10**5, 1.0)[:, 0] / chosen.mu_x
    assert 0.005 < sizes[-1] < 0.05
