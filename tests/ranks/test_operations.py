"""Scalars, branches, loops and other exchanges against dense recursions, on every executor."""

import cases
import numpy as np
import pytest
from reference import Recursion, directed_matrix, perron

import dolmpi as dm
from dolmpi.comm import communicator

pytestmark = [pytest.mark.mpi, pytest.mark.usefixtures("each_engine")]
A = directed_matrix()
P, MU, STEPS = perron(A), 0.05, 9


def run(rule, noise=0.0, network=A, steps=STEPS, **options):
    algorithm = type("Own", (dm.Algorithm,), {"step": staticmethod(rule)})(MU)
    return dm.solve(cases.problem(noise), algorithm, network, steps=steps, verbose=False, **options)


def dense():
    """The starts, and the exact field."""
    recursion = Recursion(None, P, noise=0)
    return recursion.z, recursion.sampled()


def spent(result):
    return [result.history[name][-1] for name in ("gradient_calls", "rounds", "bytes")]


def assert_iterates(result, expected):
    np.testing.assert_allclose(result.iterates, expected[result.hosted], rtol=0, atol=1e-12)


LINKS = np.count_nonzero(A) - len(A)


def test_scalars_are_kept_gossiped_and_reduced_at_their_own_width():
    def rule(s, z):
        field, old = s.field(z), s.memory("squares", start=1.0)
        squares = s.keep(old, s.combine(old + s.dot(field.x, field.x)))
        largest, mean = s.reduce(s.dot(z, z), "max"), s.reduce(squares)
        scale = s.minimum(1, 2 / largest) * (mean > 3) + 1 / (s.number + 1)
        return s.combine(z - s.mu * (scale * field / s.sqrt(squares)))

    (z, field), squares = dense(), np.ones((5, 1))
    for step in range(STEPS):
        squares = A.T @ (squares + (field(z)[:, :3] ** 2).sum(axis=1, keepdims=True))
        scale = min(1, 2 / (z**2).sum(axis=1).max()) * (P @ squares > 3) + 1 / (step + 1)
        z = A.T @ (z - MU * scale * field(z) / np.sqrt(squares))
    assert_iterates(result := run(rule), z)
    assert spent(result) == [5 * STEPS, 4 * STEPS, STEPS * 8 * (LINKS * (1 + 5) + 2 * 2 * 4)]


def test_each_agent_takes_and_pays_for_its_own_branch():
    def rule(s, z):
        late = lambda: s.when(s.number > 4, lambda: s.field(2 * z), z.y)  # noqa: E731
        return s.combine(z - s.mu * s.when(s.agent < 2, lambda: s.field(z), late))

    z, field = dense()
    for step in range(STEPS):
        late = field(2 * z) if step > 4 else z * [0, 0, 0, 1, 1]
        z = A.T @ (z - MU * np.where(np.arange(5)[:, None] < 2, field(z), late))
    assert_iterates(result := run(rule), z)
    assert spent(result)[0] == 2 * STEPS + 3 * 4


@pytest.mark.parametrize("is_tiled", [False, True])
def test_exchanges_in_loops_and_branches(is_tiled, monkeypatch):
    if is_tiled:
        monkeypatch.setattr(communicator, "_TILE_BYTES", 0)
        monkeypatch.setattr(communicator, "_LEAST_TILE_ROW_BYTES", 16)

    def rule(s, z):
        adapted = s.combine(z - s.mu * s.field(z))
        rounds = s.minimum(s.number, s.parameter("most", 3))
        new, _ = s.repeat(rounds, lambda a, b: (1.2 * s.combine(a) - 0.2 * b, a), adapted, z)
        return s.when(s.number > 6, lambda: s.combine(new), new)

    (z, field), rounds = dense(), 0
    for step in range(STEPS):
        new, old = A.T @ (z - MU * field(z)), z
        for _ in range(min(step, 3)):
            new, old = 1.2 * A.T @ new - 0.2 * old, new
        z, rounds = A.T @ new if step > 6 else new, rounds + 1 + min(step, 3) + (step > 6)
    assert_iterates(result := run(rule), z)
    assert spent(result)[1:] == [rounds, rounds * LINKS * 5 * 8]


def push_sum(s, z):
    """Subgradient-push (Nedic and Olshevsky, 2015)."""
    mass, weight = s.memory("mass", start=z), s.memory("weight", start=1.0)
    pushed = s.keep(mass, s.push(mass - s.mu * (s.perron * s.field(z))))
    return pushed / s.keep(weight, s.push(weight))


def push_pull(s, z):
    """Pu, Shi, Xu and Nedic (2021)."""
    field, lead = s.perron * s.field(z), s.memory("lead")
    tracker = s.push(field + lead)
    s.keep(lead, tracker - field)
    return s.combine(z - s.mu * tracker)


def test_push_sum_splits_by_out_degree():
    (z, field), shares = dense(), ((A > 0) / (A > 0).sum(axis=1, keepdims=True)).T
    mass, weight = z, np.ones((5, 1))
    for _ in range(STEPS):
        mass, weight = shares @ (mass - MU * P[:, None] * field(z)), shares @ weight
        z = mass / weight
    assert_iterates(run(push_sum), z)


def test_push_pull_and_tracking_stay_exact_on_a_digraph_whose_links_fail():
    network, (_, field) = dm.Network(A, link_failure=0.3, sleep=0.1), dense()
    tracking = lambda s, z: dm.DOL(tracking=True).step(s, z)  # noqa: E731
    for rule, steps, error in ((push_pull, 900, 1e-3), (tracking, 500, 1e-6)):
        result = run(rule, network=network, steps=steps)
        assert np.linalg.norm(P @ field(np.tile(np.r_[result.x, result.y], (5, 1)))) < error


def test_each_neighbours_message_apart():
    def median(own, messages, weights):
        return np.median([own, *messages, weights @ messages], axis=0)

    z, field = dense()
    for _ in range(STEPS):
        sent, others = z - MU * field(z), A - np.diag(np.diag(A))
        z = np.array([median(sent[k], sent[w > 0], w[w > 0]) for k, w in enumerate(others.T)])
    assert_iterates(run(lambda s, z: s.aggregate(median, z - s.mu * s.field(z))), z)


def test_draws_and_skipped_samples_do_not_depend_on_the_ranks(alone):
    def rule(s, z):
        batch = lambda: s.repeat(3, lambda g: g + s.field(z) * s.random(), 0 * z)  # noqa: E731
        adapted = z - s.mu * s.when(s.random() < 0.5, batch, s.random("normal", like=z))
        return s.when(s.random(common=True) < 0.5, lambda: s.combine(adapted), adapted)

    together, single = (run(rule, noise=0.2, comm=comm) for comm in (None, alone))
    np.testing.assert_equal(together.iterates, single.iterates[together.hosted])
    np.testing.assert_equal(together.history, single.history)
    assert 0 < spent(together)[1] < STEPS


def test_the_monitor_follows_what_is_reported():
    def rule(s, z):
        mean, following = s.memory("mean"), s.combine(z - s.mu * s.field(z))
        s.keep(mean, mean + (following - mean) / (s.number + 2))
        s.report(mean)
        return following

    z, field = dense()
    seen = [z]
    for _ in range(STEPS):
        seen.append(A.T @ (seen[-1] - MU * field(seen[-1])))
    assert_iterates(result := run(rule), np.mean(seen, axis=0))
    np.testing.assert_allclose(np.r_[result.x, result.y], P @ np.mean(seen, axis=0), atol=1e-12)
