"""Compressed, merged and late exchanges reach the pooled solution, in fewer bytes."""

import cases
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jobs import checkpoints
from problems.monotone import draw_case
from reference import directed_matrix

import dolmpi as dm
from dolmpi.algorithms import ALGORITHMS
from dolmpi.comm.codecs.coder import Coder


def solve(*parts, **options):
    return dm.solve(*parts, verbose=False, **options)


def bilinear_game(agents, size, spread=0.25):
    """With exact gradients and unlike agents. Also gives its solution."""
    rng = np.random.default_rng(0)
    common = np.linalg.qr(rng.standard_normal((size, size)))[0]
    matrices = common + spread * rng.standard_normal((agents, size, size)) / size**0.5
    means = rng.standard_normal((2, agents))
    game = dm.Bilinear(
        matrices=matrices, mean_x=means[0], mean_y=means[1], var_a=0, var_x=0, var_y=0
    )
    pooled, (pull_x, pull_y) = matrices.mean(axis=0), np.outer(means.mean(axis=1), np.ones(size))
    return game, -np.r_[np.linalg.solve(pooled.T, pull_y), np.linalg.solve(pooled, pull_x)]


def error(result, solution):
    return abs(result.iterates - solution).max()


def round_trip(name, values):
    coder = Coder(name, [values.shape], values.dtype)
    row = values.reshape(1, -1)
    messages, (length,) = coder.encode(row, np.zeros((1, coder.remembers), row.dtype))
    (end,) = coder.add(messages, decoded := np.zeros_like(row), np.arange(1))
    assert end == length <= coder.capacity
    return decoded.reshape(values.shape), length


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(1, 700), st.sampled_from([16, 8, 4]), st.integers(-140, 140), st.integers(1, 7))
def test_rounding_is_within_half_a_level_at_any_scale(size, bits, exponent, power):
    values = np.random.default_rng(size).standard_normal(size) ** power * 10.0**exponent
    decoded, length = round_trip(f"{bits}bit", values)
    assert abs(decoded - values).max() <= 0.52 * abs(values).max() / (2 ** (bits - 1) - 1)
    assert length == np.ceil(size * bits / 8) + 2 * np.ceil(size / 128)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(20, 40_000), st.sampled_from([0.1, 1, 30]))
def test_the_largest_entries_are_sent(size, percent):
    values = np.random.default_rng(size).standard_normal(size)
    largest = np.argsort(-abs(values))[: int(np.ceil(size * (percent / 100)))]
    decoded, _ = round_trip(f"top{percent}%", values)
    assert set(np.flatnonzero(decoded)) == set(largest)
    np.testing.assert_allclose(decoded[largest], values[largest], atol=1e-4)
    decoded, _ = round_trip("sparse", spiky := values**7)
    assert np.linalg.norm(decoded - spiky) < 0.101 * np.linalg.norm(spiky)


@pytest.mark.parametrize("rank", [1, 3, 6])
def test_a_matrix_of_low_rank_is_sent_as_its_factors(rank):
    rng = np.random.default_rng(rank)
    tensor = (rng.standard_normal((70, rank)) @ rng.standard_normal((rank, 90))).reshape(70, 10, 9)
    decoded, length = round_trip("rank6", tensor * 1e-30)
    np.testing.assert_allclose(decoded * 1e30, tensor, atol=2e-3)
    assert length <= 6 * (2 * (70 + 90) + 4)


class Halves(dm.Codec):
    def encode(self, values):
        scale = abs(values).max()
        return np.float64(scale).tobytes() + (values / scale).astype(np.float16).tobytes()

    def decode(self, message, shape):
        return np.frombuffer(message[:8]) * np.frombuffer(message[8:], np.float16)


@pytest.mark.parametrize("delay", [0, 1])
def test_the_recursion_is_that_of_copies(delay):
    matrix, codec, pulls = directed_matrix(), Halves(), np.arange(40.0).reshape(5, 8)
    problem = dm.Custom(
        lambda k: dm.Local(lambda x, y, _: x - pulls[k], lambda x, y, _: -y), np.ones(8), 0.0
    )
    network = dm.Network(matrix, compression=codec, delay=delay, damping=0.7)
    result = solve(problem, dm.DGDA(0.1), network, steps=9, objective="perron")
    x, copies = np.ones((5, 8)), np.zeros((5, 8))
    for _ in range(9):
        x = x - 0.1 * (x - pulls) + delay * 0.7 * (matrix.T @ copies - copies)
        copies += [codec.decode(codec.encode(row), (8,)) for row in x - copies]
        x += (1 - delay) * 0.7 * (matrix.T @ copies - copies)
    np.testing.assert_allclose(result.iterates[:, :8], x, rtol=1e-12)
    assert result.history["bytes"][-1] == 9 * 7 * (4 + 8 + 2 * 8 + 4)  # links, and x's and y's


@pytest.mark.parametrize("algorithm", [dm.DOL(0.3, tracking=True), None])
def test_four_bits_solve_a_bilinear_game_on_a_directed_graph_in_a_tenth_of_the_bytes(algorithm):
    game, solution = bilinear_game(6, 256)
    plain, coded = (
        solve(game, algorithm, dm.Network("exponential", agents=6, compression=name), tol=1e-9)
        for name in ("none", "4bit")
    )
    assert coded.status == "converged" and error(coded, solution) < 1e-9
    assert coded.history["bytes"][-1] < plain.history["bytes"][-1] / 10
    assert coded.steps < 1.3 * plain.steps


@pytest.mark.parametrize("seed", [2, 4, 7])
@pytest.mark.parametrize("name", ["4bit", "top20%"])
def test_the_default_solver_bears_any_codec(seed, name):
    case = draw_case(seed)
    result = solve(case.problem(), None, case.network.changed(compression=name), budget=400)
    assert result.status == "converged" and case.error(result.x, result.y) < 1e-6


@pytest.mark.parametrize("kind", sorted(set(ALGORITHMS) - {"centralized"}))
def test_every_algorithm_follows_its_plain_course(kind):
    problem, algorithm = cases.problem(sets=cases.natural_sets(kind)), cases.algorithm(kind)
    plain, coded = (
        solve(problem, algorithm, dm.Network(directed_matrix(), compression=name), steps=20)
        for name in (None, "16bit")
    )
    np.testing.assert_allclose(coded.iterates, plain.iterates, atol=2e-3)
    assert coded.history["bytes"][-1] < plain.history["bytes"][-1] / 1.5


@pytest.mark.parametrize(
    ("graph", "correction", "keys"),
    [
        ("exponential", "tracking", {"compression": "1bit"}),
        ("exponential", "tracking", {"compression": "4bit", "delay": 1}),
        ("ring", "tracking", {"compression": "4bit", "link_failure": 0.2, "sleep": 0.1}),
        ("ring", "exact_diffusion", {"compression": "2bit"}),
        ("exponential", "exact_diffusion", {"one_peer": True, "compression": "8bit"}),
        ("complete", None, {"compression": "top30%"}),
    ],
    ids=str,
)
def test_a_step_that_plain_exchanges_bear_is_made_stable(graph, correction, keys):
    game, solution = bilinear_game(5, 16)
    algorithm = dm.DOL(0.2, **{correction: True} if correction else {})
    early, late = (
        error(solve(game, algorithm, dm.Network(graph, agents=5, **keys), steps=steps), solution)
        for steps in (200, 1200)
    )
    assert late < early / 3


@pytest.mark.parametrize("graph", ["ring", "exponential"])
def test_local_steps_with_exact_diffusion_hold_on_unlike_agents(graph):
    problem, network = cases.problem(noise=0), dm.Network(graph, agents=5, local_steps=8)
    pooled = solve(problem, None, network)
    plain, corrected = (
        solve(problem, dm.DOL(0.03, exact_diffusion=is_on), network, steps=1600)
        for is_on in (False, True)
    )
    solution = np.r_[pooled.x, pooled.y]
    assert error(corrected, solution) < 1e-6 < 1e-2 < error(plain, solution)
    assert corrected.history["bytes"][-1] == plain.history["bytes"][-1]


@pytest.mark.parametrize("keys", [{"merge": True}, {"delay": 1}])
def test_adam_with_tracking_sends_one_message_for_three(keys):
    algorithm = dm.OptimisticAdam(0.02, tracking=True)
    plain, merged = (
        solve(cases.problem(noise=0), algorithm, dm.Network("ring", agents=5, **own), steps=400)
        for own in ({}, keys)
    )
    assert (plain.history["rounds"][-1], merged.history["rounds"][-1]) == (1200, 400)
    assert merged.metrics["stationarity"] < 5 * plain.metrics["stationarity"] < 0.1


def test_a_sparse_model_sends_sparse_messages():
    def local(k):
        target = np.zeros(5000)
        target[100 * k : 100 * k + 5] = 8
        return dm.Local(lambda x, y, _: x - target, lambda x, y, _: -y)

    problem = dm.Custom(local, np.zeros(5000), 0.0, x_set=dm.L1(0.5))
    plain, sparse = (
        solve(problem, None, dm.Network("ring", agents=4, compression=name))
        for name in (None, "sparse")
    )
    np.testing.assert_allclose(sparse.x, plain.x, atol=1e-6)
    assert sparse.history["bytes"][-1] < plain.history["bytes"][-1] / 100


def test_the_largest_entries_serve_a_dual_with_a_weight_for_each_row():
    rng = np.random.default_rng(0)
    features = rng.standard_normal((2000, 5))
    labels = features.sum(axis=1) + rng.standard_normal(2000) > 0
    table = {f"f{at}": column for at, column in enumerate(features.T)} | {"label": labels}
    problem = dm.PerSampleLogistic(data=table, label="label", batch=8, penalty=2000)
    plain, sparse = (
        solve(problem, None, dm.Network("ring", agents=4, compression=name), steps=500)
        for name in (None, "top2%")
    )
    assert sparse.metrics["primal"] == pytest.approx(plain.metrics["primal"], rel=0.02)
    assert sparse.history["bytes"][-1] < plain.history["bytes"][-1] / 80


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(2, 12), st.integers(0, 100), st.booleans())
def test_one_peer_a_round_uses_every_link_and_keeps_the_mean(agents, seed, is_directed):
    links = np.random.default_rng(seed).random((agents, agents)) < 0.3
    links |= np.eye(agents, dtype=bool) | np.roll(np.eye(agents, dtype=bool), 1, axis=1)
    links |= links.T & (not is_directed)
    turns = dm.Network(links / links.sum(axis=0), one_peer=True).A.reshape(-1, agents, agents)
    np.testing.assert_array_equal(turns.sum(axis=0) > 0, links)
    assert (turns > 0).sum(axis=1).max() <= 2
    assert np.allclose(turns.sum(axis=1), 1) and np.allclose(turns.sum(axis=2), 1)


@pytest.mark.parametrize("algorithm", [dm.DOL(0.3, tracking=True), None])
def test_a_run_stops_between_its_records_and_a_resumed_one_at_the_same_step(algorithm, tmp_path):
    parts = bilinear_game(4, 100)[0], algorithm, dm.Network(agents=4, compression="4bit")
    whole = solve(*parts, tol=1e-5, budget=2000)
    assert whole.status == "converged" and whole.steps % 10
    solve(*parts, tol=1e-5, budget=whole.steps * 3 // 4, out=tmp_path / "run")
    resumed = dm.resume(tmp_path / "run", changes={"budget": 2000}, verbose=False)
    np.testing.assert_equal(resumed.history, whole.history)


def test_a_converged_run_saves_little_and_can_still_go_further(tmp_path):
    (game, solution), network = bilinear_game(4, 100), dm.Network(agents=4, compression="4bit")
    first = solve(game, None, network, tol=1e-5, out=tmp_path / "run")
    assert checkpoints(tmp_path / "run")[-1].stat().st_size < 25 * first.iterates.nbytes
    assert error(dm.resume(tmp_path / "run", tol=1e-10, verbose=False), solution) < 1e-9


def test_a_network_with_no_size_gets_that_of_its_run():
    game, network = bilinear_game(4, 8)[0], dm.Network("ring", compression="4bit")
    sized = solve(game, dm.DOL(0.1), dm.Network("ring", agents=4, compression="4bit"), steps=9)
    np.testing.assert_array_equal(solve(game, dm.DOL(0.1), network, steps=9).x, sized.x)
    spec = {"problem": game, "algorithm": dm.DOL(0.1), "network": network, "steps": 9}
    swept = dm.sweep(spec, {"network.compression": ["4bit", "none"]}, verbose=False)
    assert swept.results[0]["bytes"] == sized.history["bytes"][-1] < swept.results[1]["bytes"]
    with pytest.raises(dm.InputError, match="needs a number of agents"):
        print(network.spectral_gap)


@pytest.mark.parametrize("graph", ["ring", "complete", "one-peer-exponential"])
def test_a_start_at_the_solution_is_not_mistaken_for_divergence(graph):
    def local(k):
        return dm.Local(lambda x, y, _: x + y + k - 1.5, lambda x, y, _: x - y - k + 1.5)

    network = dm.Network(graph, agents=4, compression="4bit")
    result = solve(dm.Custom(local, np.zeros(3), np.zeros(3)), None, network, budget=300)
    assert result.status == "converged" and abs(result.iterates).max() < 1e-9


def test_a_codec_from_a_file_or_from_python_is_resumed(tmp_path):
    spec = '[problem]\nkind = "bilinear"\n[network]\nagents = 4\n[algorithm]\nmu_x = 0.1\n'
    spec = spec.replace("4\n", '4\ncompression = "mine.py:Halves"\n')
    (tmp_path / "spec.toml").write_text("steps = 5\n" + spec)
    (tmp_path / "mine.py").write_text("from core.test_compression import Halves")
    parts = dm.Bilinear(), dm.DOL(0.1), dm.Network(agents=4, compression=Halves())
    dm.run(tmp_path / "spec.toml", out=tmp_path / "file", verbose=False)
    solve(*parts, steps=5, out=tmp_path / "object")
    with pytest.raises(dm.InputError, match="came from Python"):
        dm.resume(tmp_path / "object", steps=9)
    for name, changes in ("file", {}), ("object", {"network.compression": Halves()}):
        resumed = dm.resume(tmp_path / name, steps=9, changes=changes, verbose=False)
        np.testing.assert_array_equal(resumed.iterates, solve(*parts, steps=9).iterates)


class Doubling(Halves):
    def decode(self, message, shape):
        return 2.5 * super().decode(message, shape)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"compression": "zip"}, "unknown compression 'zip'"),
        ({"compression": "3bit"}, "16, 8, 4, 2 or 1 bits"),
        ({"compression": "top0%"}, "share must be"),
        ({"compression": "rank0"}, "rank must be"),
        ({"compression": 4}, "must be a name"),
        ({"compression": Doubling()}, "never catch up"),
        ({"compression": dm.Codec()}, "needs a method encode"),
        ({"delay": 2}, "raise local_steps"),
        ({"merge": True, "gossip_rounds": 2}, "cannot delay or merge"),
    ],
)
def test_bad_settings_are_refused(keys, message):
    with pytest.raises(dm.InputError, match=message):
        solve(dm.Bilinear(), dm.DOL(0.1), dm.Network(agents=4, **keys), steps=1)
