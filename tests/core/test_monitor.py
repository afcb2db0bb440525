import cases
import numpy as np
import pytest
from reference import directed_matrix

import dolmpi as dm

RING = dm.Network("ring", agents=4)


def test_records_fall_on_every_nth_step_and_on_the_last():
    result = dm.solve(dm.Bilinear(), dm.DOL(0.1), RING, steps=20_003, every=4, verbose=False)
    assert result.history["step"].tolist() == [*range(0, 20_003, 4), 20_003]
    assert result.metrics["mse"] == pytest.approx(result.x @ result.x + result.y @ result.y)


def test_monitoring_changes_nothing():
    runs = [
        dm.solve(
            cases.problem(), dm.DOL(0.03), directed_matrix(), steps=50, verbose=False, **options
        )
        for options in ({}, {"every": 1, "evaluate_every": 1}, {"callback": lambda _: None})
    ]
    for other in runs[1:]:
        np.testing.assert_array_equal(other.iterates, runs[0].iterates)


def test_stationarity_is_the_norm_of_the_pooled_gradient():
    problem = dm.Custom(lambda k: dm.Local(lambda x, y, _: x + k, lambda x, y, _: -y), 1.0, 2.0)
    result = dm.solve(problem, dm.DOL(0.1), RING, steps=0, verbose=False)
    assert result.metrics["stationarity"] == pytest.approx(np.hypot(2.5, 2))


def test_tol_stops_the_run_soon_after_it_is_met():
    game = dm.Bilinear(var_a=0, var_x=0, var_y=0)
    whole = dm.solve(game, dm.DOL(0.1), RING, steps=5000, verbose=False).history
    result = dm.solve(game, dm.DOL(0.1), RING, steps=5000, tol=1e-6, verbose=False)
    met = whole["step"][np.argmax(whole["stationarity"] <= 1e-6)]
    assert result.status == "converged"
    assert met <= result.steps <= 1.06 * met


@pytest.mark.parametrize("gradient", [lambda x, y, _: -x, lambda x, y, _: x * np.nan])
def test_divergence_stops_the_run(gradient):
    problem = dm.Custom(lambda k: dm.Local(gradient, lambda x, y, _: -y), [1.0], [1.0])
    result = dm.solve(problem, dm.DOL(0.3), RING, steps=10**6, every=10, verbose=False)
    assert (result.status, result.steps < 100) == ("diverged", True)
    assert np.isnan(result.iterates).all()


def test_a_distant_solution_is_not_divergence():
    problem = dm.Custom(lambda k: dm.Local(lambda x, y, _: x - 1e13, lambda x, y, _: -y), 0.0, 0.0)
    result = dm.solve(problem, dm.DOL(0.1), RING, steps=400, verbose=False)
    assert (result.status, result.x) == ("finished", pytest.approx(1e13))


def test_a_callback_sees_each_record_and_can_stop_the_run():
    seen = []

    def callback(progress):
        seen.append(progress.step)
        return progress.x @ progress.x + progress.y @ progress.y < 1

    result = dm.solve(dm.Bilinear(), dm.DOL(0.2), RING, callback=callback, verbose=False)
    assert result.status == "interrupted"
    assert seen == list(range(0, result.steps + 1, 10))
    assert result.history["mse"][-1] < 1 <= result.history["mse"][-2]


@pytest.mark.parametrize(("steps", "every"), [(25_000, 10), (25_001, 20), (200_000, 100)])
def test_a_long_run_records_less_often(steps, every):
    result = dm.solve(dm.Bilinear(size=1), dm.DOL(0.1), steps=steps, verbose=False)
    assert result.history["step"][1] == every


@pytest.mark.parametrize(
    ("keys", "steps", "first"), [({}, None, [0, 1, 3]), ({"batch": 1}, 100, [0, 100])]
)
def test_a_short_run_on_a_table_is_evaluated_along_the_way(keys, steps, first, tmp_path):
    features = np.random.default_rng(0).standard_normal((400, 3))
    np.savez(tmp_path / "rows.npz", X=features, y=np.arange(400) % 2)
    problem = dm.AUC(data=tmp_path / "rows.npz", **keys)
    history = dm.solve(problem, network=RING, steps=steps, verbose=False).history
    assert history["step"][~np.isnan(history["auc"])].tolist()[: len(first)] == first
