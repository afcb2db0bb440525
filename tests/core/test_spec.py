import tomllib

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import dolmpi as dm
from dolmpi.spec.file import parse_assignments

SPEC = """
steps = 40
[problem]
kind = "bilinear"
[network]
agents = 4
[algorithm]
mu_x = 0.1
"""


@pytest.fixture
def spec(tmp_path):
    (tmp_path / "spec.toml").write_text(SPEC)
    return tmp_path / "spec.toml"


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("stpes=3", "did you mean 'steps'"),
        ("netwrok.agents=3", "did you mean 'network'"),
        ("mu_x=0.1", "did you mean 'algorithm.mu_x'"),
        ("algorithm.mux=1", "did you mean 'mu_x'"),
        ("algorithm.knd=dol", "did you mean 'kind'"),
        ("network.grpah=ring", "did you mean 'graph'"),
        ("monitor.evry=1", "did you mean 'every'"),
        ("problem.kind=bilnear", "did you mean 'bilinear'"),
        ("problem.kind=auc", "needs 'data'"),
        ("problem.steps=3", "belongs at the top"),
        ("algorithm.mu_x=-1", r"\[algorithm\] mu_x must be at least 0"),
        ("algorithm.mu_x=nan", "a finite number"),
        ("algorithm.tracking=1", "true or false"),
        ("steps=2.5", "a whole number"),
        ("algorithm=dol", "must be a section"),
        ("problem.kind=absent.py:problem", "does not exist"),
        ("steps", "KEY=VALUE"),
    ],
)
def test_refusals(spec, assignment, message):
    with pytest.raises(dm.InputError, match=message):
        dm.run(spec, parse_assignments([assignment]))


def test_letter_case_and_a_byte_order_mark_change_nothing(spec):
    expected = dm.run(spec).x
    spec.write_text("\ufeff" + SPEC.upper().replace("40", "4e1"), newline="\r\n")
    np.testing.assert_array_equal(dm.run(spec).x, expected)


def test_a_run_folder_holds_the_run_and_a_spec_that_repeats_it(tmp_path):
    matrices = np.eye(20) + 0.1 * np.random.default_rng(0).standard_normal((4, 20, 20))
    game = dm.Bilinear(matrices=matrices, mean_x=np.arange(4), x_set=dm.Box(-np.ones(20), 1))
    graph = nx.DiGraph([(0, 1), (1, 2), (2, 3), (3, 0), (0, 2)])
    result = dm.solve(game, dm.DAGDAM(), graph, steps=25, seed=4, out=tmp_path / "a")
    history = pd.read_csv(tmp_path / "a" / "history.csv")
    pd.testing.assert_frame_equal(
        history, pd.DataFrame(result.history), check_dtype=False, rtol=1e-13, atol=0
    )
    np.testing.assert_array_equal(np.load(tmp_path / "a" / "solution.npz")["y"], result.y)
    resolved = tomllib.loads((tmp_path / "a" / "spec.toml").read_text())
    assert resolved["algorithm"]["mu_x"] == result.algorithm.mu_x > 0
    np.testing.assert_array_equal(dm.run(tmp_path / "a" / "spec.toml").iterates, result.iterates)


def test_nothing_is_overwritten_unasked(spec, tmp_path):
    out = tmp_path / "run"
    first = dm.run(spec, out=out)
    with pytest.raises(dm.InputError, match="already holds a run"):
        dm.run(spec, out=out)
    with pytest.raises(dm.InputError, match="not a run's"):
        dm.run(spec, out=tmp_path, overwrite=True)
    with pytest.raises(dm.InputError, match="negative"):
        dm.run(spec, {"problem.var_x": -1}, out=out, overwrite=True)
    np.testing.assert_array_equal(np.load(out / "solution.npz")["x"], first.x)
    dm.run(spec, {"steps": 10}, out=out, overwrite=True)
    assert pd.read_csv(out / "history.csv")["step"].tolist() == [0, 10]


@pytest.mark.parametrize("keyword", ["out", "callback"])
def test_a_keyword_of_the_wrong_type_is_refused_by_name(keyword):
    with pytest.raises(dm.InputError, match=f"{keyword} must be"):
        dm.solve(dm.Bilinear(), **{keyword: 3})
