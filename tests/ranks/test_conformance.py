"""Every algorithm against the dense reference, on however many ranks run this file."""

import cases
import numpy as np
import pytest
from reference import Recursion, balanced_matrix, directed_matrix, perron

import dolmpi as dm
from dolmpi.algorithms import ALGORITHMS
from dolmpi.comm import communicator

pytestmark = pytest.mark.mpi
STEPS = 14  # more than two turns of the longest ring of buffers
every_algorithm = pytest.mark.parametrize("kind", ALGORITHMS)


def check(
    kind, matrix, *, noise=0.2, sets=None, objective="pooled", network=None, mixes=None, **options
):
    sets, p = sets or cases.natural_sets(kind), perron(matrix)
    result = dm.solve(
        cases.problem(noise, sets),
        cases.algorithm(kind, **options),
        network or dm.Network(matrix),
        steps=STEPS,
        seed=7,
        objective=objective,
        verbose=False,
    )
    if kind == "centralized":
        mixes = lambda step: [np.outer(p, np.ones(len(p)))]  # noqa: E731
    options = cases.OWN_OPTIONS.get(kind, {}) | options
    recursion = Recursion(
        mixes or (lambda step: [matrix]),
        p,
        noise=noise,
        sets=sets,
        seed=7,
        pooled=objective == "pooled",
        **options,
    )
    expected = recursion.run(kind, [cases.SIZES] * STEPS)
    np.testing.assert_allclose(result.iterates, expected[result.hosted], rtol=0, atol=1e-12)
    np.testing.assert_allclose(np.r_[result.x, result.y], p @ expected, rtol=0, atol=1e-12)
    spread = p @ np.square(expected - p @ expected).sum(axis=1)
    assert result.metrics["consensus"] == pytest.approx(spread, abs=1e-12)


@every_algorithm
@pytest.mark.parametrize("objective", ["pooled", "perron"])
@pytest.mark.parametrize("noise", [0.0, 0.2])
@pytest.mark.usefixtures("each_executor")
def test_unequal_agents_on_a_directed_graph(kind, noise, objective):
    check(kind, directed_matrix(), noise=noise, objective=objective)


@every_algorithm
@pytest.mark.parametrize(
    "options",
    [
        {"tracking": True},
        {"storm": 0.3},
        {"tracking": True, "storm": 0.3},
        {"tracking": False, "exact_diffusion": True},
        {"tracking": False, "exact_diffusion": True, "storm": 0.3},
    ],
    ids=lambda options: "+".join(name for name, value in options.items() if value),
)
@pytest.mark.usefixtures("each_executor")
def test_corrections_and_estimators_compose(kind, options):
    check(kind, balanced_matrix() if "exact_diffusion" in options else directed_matrix(), **options)


@every_algorithm
@pytest.mark.parametrize(
    "sets",
    [("box", "box"), ("ball", "projected"), ("entropic", "free"), ("entropic", "entropic")],
    ids="-".join,
)
@pytest.mark.usefixtures("each_executor")
def test_constraint_sets(kind, sets):
    needs = {"adam": ("box", "box"), "omwu": ("entropic",) * 2, "mwu": ("entropic",) * 2}
    if needs.get(kind, sets) == sets:
        check(kind, directed_matrix(), sets=sets, tracking=True)
    else:
        with pytest.raises(dm.InputError, match=kind):
            check(kind, directed_matrix(), sets=sets)


@every_algorithm
@pytest.mark.parametrize("correction", ["tracking", "exact_diffusion"])
def test_rows_that_go_two_columns_at_a_time(kind, correction, monkeypatch):
    monkeypatch.setattr(communicator, "_TILE_BYTES", 0)
    monkeypatch.setattr(communicator, "_LEAST_TILE_ROW_BYTES", 16)
    check(kind, balanced_matrix(), **{"tracking": False, correction: True})


@every_algorithm
@pytest.mark.usefixtures("each_engine")
@pytest.mark.parametrize(("local_steps", "rounds"), [(1, 1), (4, 1), (2, 2)])
def test_changing_networks(kind, local_steps, rounds):
    turns = [(np.eye(5) + np.roll(np.eye(5), hop, axis=1)) / 2 for hop in (1, 2, 4)]

    def mixes(step):
        first = step // local_steps * rounds
        exchanges = (step + 1) % local_steps == 0
        return [turns[(first + at) % 3] for at in range(rounds)] if exchanges else []

    options = {"agents": 5, "local_steps": local_steps, "gossip_rounds": rounds}
    check(kind, turns[0], network=dm.Network("one-peer-exponential", **options), mixes=mixes)
