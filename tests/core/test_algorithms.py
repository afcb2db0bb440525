"""What the algorithms achieve. tests/ranks/test_conformance.py holds them to their recursions."""

import cases
import networkx as nx
import numpy as np
import pytest
from reference import NX, Agent, Recursion, balanced_matrix, directed_matrix, perron
from scipy.optimize import root

import dolmpi as dm


def solution(weights):
    agents = [Agent(k, 0) for k in range(len(weights))]

    def gradients(z):
        pairs = [(a.grad_x(z[:NX], z[NX:], None), a.grad_y(z[:NX], z[NX:], None)) for a in agents]
        return weights @ np.array([np.concatenate(pair) for pair in pairs])

    return root(gradients, np.zeros(5), tol=1e-14).x


POOLED = solution(10.0 + 7 * np.arange(5))


def error(algorithm, network, target=POOLED, steps=1500, **options):
    result = dm.solve(cases.problem(0), algorithm, network, steps=steps, verbose=False, **options)
    return np.linalg.norm(np.r_[result.x, result.y] - target)


def test_tracking_removes_the_bias_on_a_directed_graph():
    assert error(dm.DOL(0.03), directed_matrix()) > 1e-3
    assert error(dm.DOL(0.03, tracking=True), directed_matrix()) < 1e-10


def test_the_perron_objective_is_another_problem():
    weighted = solution(perron(directed_matrix()))
    assert np.linalg.norm(weighted - POOLED) > 0.05
    assert (
        error(dm.DOL(0.03, tracking=True), directed_matrix(), weighted, objective="perron") < 1e-10
    )


@pytest.mark.parametrize(
    "algorithm",
    [
        dm.DOL(0.03, exact_diffusion=True),
        dm.Extragradient(0.03, exact_diffusion=True),
        dm.Extragradient(0.03, tracking=True),
        dm.DMHSGD(0.03),
        dm.CentralizedOptimistic(0.03),
    ],
    ids=lambda algorithm: algorithm.kind,
)
def test_other_exact_methods(algorithm):
    assert error(algorithm, balanced_matrix()) < 1e-10


@pytest.mark.parametrize(
    "network",
    [
        dm.Network("one-peer-exponential", agents=5),
        dm.Network([nx.Graph([(0, 1), (2, 3), (4, 4)]), nx.Graph([(0, 0), (1, 2), (3, 4)])]),
        dm.Network(balanced_matrix(), link_failure=0.3),
        dm.Network(balanced_matrix(), sleep=0.3),
        dm.Network(directed_matrix(), link_failure=0.3, sleep=0.2),
        dm.Network(directed_matrix(), local_steps=3),
        dm.Network(directed_matrix(), gossip_rounds=3),
    ],
    ids=["one peer", "schedule", "failures", "sleep", "directed faults", "local steps", "gossip"],
)
def test_a_changing_network_still_solves_the_pooled_problem(network):
    assert error(dm.DOL(0.01, tracking=True), network, steps=4000) < 1e-8


def test_faults_on_a_directed_graph_leave_only_a_bias_that_shrinks_with_the_step():
    game = dm.Bilinear(size=1, mean_x=np.arange(5.0), var_a=0, var_x=0, var_y=0)
    network = dm.Network(directed_matrix(), link_failure=0.3, sleep=0.3)
    decaying = dm.DOL(0.05, schedule="inverse", horizon=100_000)
    centroids = []
    dm.solve(
        game,
        decaying,
        network,
        steps=200_000,
        every=100,
        verbose=False,
        callback=lambda p: centroids.append(p.y),
    )
    assert np.mean(centroids) == pytest.approx(-2, abs=0.05)


@pytest.mark.parametrize(
    ("algorithm", "network", "cause"),
    [
        (dm.DOL(0.1, exact_diffusion=True), dm.Network(directed_matrix(), sleep=0.1), "unbalanced"),
        (dm.DOL(0.1, exact_diffusion=True, tracking=True), dm.Network(agents=5), "choose one"),
        (dm.OMWU(0.1), dm.Network(agents=5), "entropic simplices; use dol"),
    ],
)
def test_pairs_that_cannot_work_are_refused(algorithm, network, cause):
    with pytest.raises(dm.InputError, match=cause):
        dm.solve(cases.problem(), algorithm, network)


GAP = 1 - np.sort(abs(np.linalg.eigvals(directed_matrix())))[-2]


@pytest.mark.parametrize(
    ("options", "factors"),
    [
        ({"schedule": "sqrt", "horizon": 4}, lambda t: (1 + t / 4) ** -0.5),
        ({"schedule": "inverse", "horizon": 4}, lambda t: 4 / (4 + t)),
        ({"schedule": "cosine"}, lambda t: 0.01 + 0.99 * np.cos(np.pi * t / 24) ** 2),
        ({"schedule": "theorem1"}, lambda t: GAP / np.sqrt(12)),
        ({"hold_x_after": 5}, lambda t: np.array([t < 5, 1])),
    ],
)
def test_schedules(options, factors):
    matrix = directed_matrix()
    algorithm = cases.algorithm("dol", **options)
    result = dm.solve(cases.problem(), algorithm, matrix, steps=12, verbose=False)
    sizes = [np.array(cases.SIZES) * factors(t) for t in range(12)]
    expected = Recursion(lambda step: [matrix], perron(matrix), noise=0.2).run("dol", sizes)
    np.testing.assert_allclose(result.iterates, expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize(
    ("algorithm", "options", "calls", "rounds", "messages"),
    [
        (dm.DOL(0.1), {}, 2, 1, 1),
        (dm.DOL(0.1, tracking=True), {}, 2, 2, 2),
        (dm.SingleCallOptimistic(0.1), {"gossip_rounds": 3}, 1, 3, 3),
        (dm.DAGDA(0.1), {}, 1, 2, 1),
        (dm.Extragradient(0.1), {"local_steps": 4}, 2, 0.5, 0.5),
        (dm.DOL(0.1), {"link_failure": 0.25}, 2, 1, 0.75),
        (dm.DOL(0.1), {"sleep": 0.25}, 1.5, 1, 0.75**2),
    ],
)
def test_costs(algorithm, options, calls, rounds, messages):
    """A ring of 10 has 20 links, and a whole message is 40 doubles."""
    network = dm.Network("ring", agents=10, **options)
    history = dm.solve(dm.Bilinear(), algorithm, network, steps=2000, verbose=False).history
    counted = [history[name][-1] / 2000 for name in ("gradient_calls", "rounds", "bytes")]
    expected = [10 * calls, rounds, messages * 20 * 320]
    assert counted == pytest.approx(expected, rel=0.03 if network.is_random else 0)
