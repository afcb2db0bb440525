import json

import numpy as np
import pytest
from launching import dolmpi

import dolmpi as dm

RING = dm.Network("ring", agents=4)
EXACT_GAME = dm.Bilinear(var_a=0, var_x=0, var_y=0)


def solve(problem, algorithm, **options):
    return dm.solve(problem, algorithm, RING, verbose=False, **options)


def pulled_apart(unit=1.0, strength=1.0):
    """Agent k wants x = k units, and all are alike otherwise: the centroid has no bias."""

    def agent(k):
        return dm.Local(lambda x, y, _: strength * (x - k * unit), lambda x, y, _: -strength * y)

    return dm.Custom(agent, 0.0, 0.0)


def test_a_step_size_alone_takes_3000_steps():
    result = solve(dm.Bilinear(), dm.DOL(0.1))
    assert (result.status, result.steps) == ("finished", 3000)


def test_a_step_size_with_tol_has_the_budget_and_a_short_history():
    result = solve(EXACT_GAME, dm.DOL(0.01), tol=1e-6)
    steps = result.history["step"]
    assert (result.status, result.steps > 200_000) == ("converged", True)
    assert len(steps) < 1000
    assert (np.diff(steps) <= np.maximum(steps[:-1] / 50, 1)).all()


def test_a_missed_tol_is_unconverged_and_the_summary_says_why(capsys):
    result = dm.solve(dm.Bilinear(), dm.DOL(0.1), RING, steps=10, tol=1e-9)
    assert result.status == "unconverged"
    assert "above tol = 1e-09; more steps" in result.reason
    assert result.reason in capsys.readouterr().err


@pytest.mark.parametrize(("unit", "strength"), [(1, 1), (1e-7, 1e7), (1e7, 1e-7)])
def test_converged_needs_the_agents_to_agree(unit, strength):
    problem, step = pulled_apart(unit, strength), 0.2 / strength
    apart = solve(problem, dm.DOL(step), steps=300, tol=1e-8)
    assert apart.metrics["stationarity"] < 1e-8
    assert (apart.status, "agents lie" in apart.reason) == ("unconverged", True)
    agreed = solve(problem, dm.DOL(step, exact_diffusion=True), tol=1e-8)
    assert agreed.status == "converged"
    np.testing.assert_allclose(agreed.iterates[:, 0], 1.5 * unit, rtol=1e-7)


def test_one_lucky_sample_does_not_meet_tol():
    local = dm.Local(
        lambda x, y, noise: x - 1 + noise, lambda x, y, _: -y, lambda rng: rng.normal()
    )
    problem = dm.Custom(lambda k: local, 0.0, 0.0)
    result = dm.solve(problem, dm.DOL(1e-6), steps=500, tol=0.1, verbose=False)
    assert np.nanmin(result.history["stationarity"]) < 0.1
    assert result.status == "unconverged"


def test_a_run_that_stalls_stops_early_unless_it_was_granted_the_steps():
    stalled = solve(dm.Bilinear(), dm.DOL(0.1), tol=1e-9)
    assert (stalled.status, stalled.steps < 30_000) == ("unconverged", True)
    assert "too slowly" in stalled.reason
    granted = solve(dm.Bilinear(), dm.DOL(0.1), tol=1e-9, budget=40_000)
    assert (granted.status, granted.steps) == ("unconverged", 40_000)


@pytest.mark.parametrize("every", [1, 10, 100, 1000])
def test_divergence_is_found_whatever_the_spacing(every):
    result = solve(dm.Bilinear(var_a=1), dm.DOL(0.3), steps=200, every=every)
    assert result.status == "diverged"


def test_a_sweep_with_tol_ranks_step_sizes_by_their_speed():
    sizes = [0.05, 0.07, 0.1, 0.14, 0.2]
    problem = dm.Custom(lambda k: dm.Local(lambda x, y, _: x, lambda x, y, _: -y), 1.0, 1.0)
    spec = {"problem": problem, "network": RING, "tol": 1e-3}
    sweep = dm.sweep(spec, {"algorithm.mu_x": sizes}, verbose=False)
    assert [row["algorithm.mu_x"] for row in sweep.ranking()] == sizes[::-1]


def test_steps_and_budget_are_not_both_given():
    with pytest.raises(dm.InputError, match="give one of them"):
        solve(EXACT_GAME, None, steps=5, budget=5)


def test_an_unconverged_run_exits_with_6_and_resumes_to_the_same_end(tmp_path):
    folder = tmp_path / "run"
    short = solve(EXACT_GAME, dm.DOL(0.2), tol=1e-9, budget=333, out=folder)
    assert (short.status, short.steps) == ("unconverged", 333)
    job = dolmpi("resume", folder, "--steps", 451, "--json", "-n", 2)
    told = json.loads(job.stdout)
    assert (job.returncode, told["status"], told["steps"]) == (6, "unconverged", 451)
    assert told["reason"] in job.stderr
    assert "--steps 4510" in job.stderr
    resumed = dm.resume(folder, steps=4510, verbose=False)
    whole = solve(EXACT_GAME, dm.DOL(0.2), tol=1e-9)
    assert resumed.status == whole.status == "converged"
    np.testing.assert_equal(resumed.history, whole.history)
