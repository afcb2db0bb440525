"""A run that is stopped and resumed is the unbroken run."""

import tomllib

import cases
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jobs import assert_same_run, checkpoints, saved_step
from reference import balanced_matrix, directed_matrix

import dolmpi as dm
from dolmpi.algorithms import ALGORITHMS
from dolmpi.store import checkpoint

QUIET = {"verbose": False}


def stop_at(step):
    return lambda progress: progress.step >= step


@pytest.mark.parametrize("kind", ALGORITHMS)
def test_every_algorithm_with_failing_links_and_sleep(kind, tmp_path):
    problem, algorithm = cases.problem(sets=cases.natural_sets(kind)), cases.algorithm(kind)
    parts = problem, algorithm, dm.Network(balanced_matrix(), link_failure=0.3, sleep=0.2)
    whole = dm.solve(*parts, steps=47, out=tmp_path / "whole", **QUIET)
    dm.solve(*parts, steps=13, out=tmp_path / "run", **QUIET)
    first = dm.resume(tmp_path / "run", problem, steps=47, callback=stop_at(30), **QUIET)
    assert (first.status, first.steps) == ("interrupted", 30)
    resumed = dm.resume(tmp_path / "run", problem, algorithm, **QUIET)
    assert_same_run(tmp_path / "run", tmp_path / "whole")
    np.testing.assert_equal(resumed.history, whole.history)
    np.testing.assert_array_equal(resumed.iterates, whole.iterates)


def _table(folder):
    rows = np.random.default_rng(0).standard_normal((200, 3))
    lines = [f"{a},{b},{c},{int(a > c)}" for a, b, c in rows]
    (folder / "table.csv").write_text("\n".join(["a,b,c,label", *lines]))
    return {"data": folder / "table.csv", "label": "label"}


def _arrays(*shape):
    return np.random.default_rng(0).standard_normal(shape)


PROBLEMS = {
    "bilinear": lambda _: dm.Bilinear(matrices=_arrays(5, 15, 15), x0=_arrays(15).astype("f")),
    "game": lambda _: dm.MatrixGame(list(_arrays(5, 40, 30)), noise=0.1),
    "auc": lambda folder: dm.AUC(**_table(folder)),
    "robust-logistic": lambda folder: dm.RobustLogistic(**_table(folder)),
    "fair-logistic": lambda folder: dm.FairLogistic(**_table(folder), gap=0.05),
    "per-sample-logistic": lambda folder: dm.PerSampleLogistic(**_table(folder)),
    "adversarial": lambda folder: dm.Adversarial(**_table(folder)),
    "policy-evaluation": lambda folder: dm.PolicyEvaluation(
        **_table(folder), state="a", next_state="b", drop="c"
    ),
    "nonconvex-pl": lambda _: dm.NonconvexPL(),
}


@pytest.mark.parametrize("kind", PROBLEMS)
def test_every_problem_resumes_from_its_folder_alone(kind, tmp_path):
    parts = PROBLEMS[kind](tmp_path), None, directed_matrix()
    whole = dm.solve(*parts, steps=205, seed=2, out=tmp_path / "whole", **QUIET)
    dm.solve(*parts, steps=205, seed=2, out=tmp_path / "run", callback=stop_at(70), **QUIET)
    assert dm.resume(tmp_path / "run", **QUIET).algorithm == whole.algorithm
    assert_same_run(tmp_path / "run", tmp_path / "whole")


@settings(max_examples=15)
@given(ends=st.lists(st.integers(0, 90), min_size=2, max_size=4), every=st.sampled_from([1, 7, 10]))
def test_extending_leaves_no_trace_of_earlier_ends(ends, every, tmp_path_factory):
    folder, (first, *later) = tmp_path_factory.mktemp("ends"), sorted(ends)
    problem = cases.problem()
    parts = problem, dm.DOL(0.04, tracking=True), directed_matrix()
    dm.solve(*parts, steps=later[-1], every=every, out=folder / "whole", **QUIET)
    dm.solve(*parts, steps=first, every=every, out=folder / "run", **QUIET)
    for steps in later:
        dm.resume(folder / "run", problem, steps=steps, **QUIET)
    assert_same_run(folder / "run", folder / "whole")


def test_an_extension_keeps_the_chosen_steps_and_horizon(tmp_path):
    parts = dm.Bilinear(), dm.Extragradient()
    first = dm.solve(*parts, directed_matrix(), steps=50, out=tmp_path, **QUIET)
    longer = dm.resume(tmp_path, *parts, steps=80, **QUIET)
    assert longer.algorithm == first.algorithm and first.algorithm.horizon == 50
    assert tomllib.loads((tmp_path / "spec.toml").read_text())["steps"] == 80
    whole = dm.solve(dm.Bilinear(), first.algorithm, directed_matrix(), steps=80, **QUIET)
    np.testing.assert_equal(longer.history, whole.history)


def test_a_converged_run_goes_on_only_for_a_smaller_tol(tmp_path, capsys):
    parts = dm.MatrixGame(_arrays(3, 3)), dm.OMWU(0.2), directed_matrix()
    dm.solve(*parts, steps=10**5, tol=1e-3, out=tmp_path / "whole", **QUIET)
    first = dm.solve(*parts, steps=10**5, tol=0.05, out=tmp_path / "run", **QUIET)
    again = dm.resume(tmp_path / "run")
    assert (again.status, again.steps, again.metrics) == ("converged", first.steps, first.metrics)
    np.testing.assert_array_equal(again.x_average, first.x_average)
    assert "nothing to do" in capsys.readouterr().err
    assert dm.resume(tmp_path / "run", tol=1e-3, **QUIET).steps > first.steps
    assert_same_run(tmp_path / "run", tmp_path / "whole")


@pytest.mark.parametrize("lost", ["checkpoint/*", "solution.npz", "history.csv"])
def test_what_a_kill_left_unwritten_is_made_again(lost, tmp_path):
    for name in ("whole", "run"):
        dm.solve(dm.Bilinear(), None, directed_matrix(), steps=33, out=tmp_path / name, **QUIET)
    for path in (tmp_path / "run").glob(lost):
        path.unlink()
    dm.resume(tmp_path / "run", **QUIET)
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_checkpoints_go_by_time_and_two_are_kept(tmp_path):
    def count(progress):
        seen.append((progress.step, saved_step(tmp_path), len(checkpoints(tmp_path))))

    options = {"steps": 60, "out": tmp_path, "overwrite": True, "callback": count, **QUIET}
    seen = []
    dm.solve(dm.Bilinear(), dm.DOL(0.1), checkpoint_seconds=0, **options)
    assert all(step - 10 <= saved < step and kept <= 2 for step, saved, kept in seen[1:])
    seen = []
    dm.solve(dm.Bilinear(), dm.DOL(0.1), **options)
    assert {saved for _, saved, _ in seen} == {-1}  # nor has the replaced run left any
    assert saved_step(tmp_path) == 60


def test_a_checkpoint_is_plain_arrays_by_agent(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_CHUNK_BYTES", 100)
    result = dm.solve(dm.Bilinear(), dm.DOL(0.1), directed_matrix(), steps=5, out=tmp_path, **QUIET)
    with np.load(checkpoints(tmp_path)[-1], allow_pickle=False) as saved:
        np.testing.assert_array_equal(saved["algorithm/z"], result.iterates)
    np.testing.assert_array_equal(dm.resume(tmp_path, **QUIET).iterates, result.iterates)
