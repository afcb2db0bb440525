import json
import re
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from launching import dolmpi, outcome

import dolmpi as dm
from dolmpi.cli.main import main
from dolmpi.cli.template import _entry, _toml
from dolmpi.problems import PROBLEMS

LABELLED = ["--data", "table.csv", "--label", "sick"]
FLAGS = {
    "bilinear": [],
    "game": [],
    "nonconvex-pl": [],
    "policy-evaluation": ["--data", "transitions.csv"],
}


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs in this process, in a folder with some tables, and gives the exit code and output."""
    monkeypatch.chdir(tmp_path)
    a, b = np.random.default_rng(0).standard_normal((2, 42))
    rows = np.c_[a, b, np.arange(42) % 3 == 0]
    np.savetxt("table.csv", rows, "%g", ",", header="a,b,sick", comments="")
    np.savetxt("transitions.csv", rows, "%g", ",", header="a,next_a,reward", comments="")

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["dolmpi", *words])
        with pytest.raises(SystemExit) as ending:
            main()
        out, err = capsys.readouterr()
        return ending.value.code, err if ending.value.code else out

    return run


@pytest.mark.parametrize("kind", PROBLEMS)
def test_every_kind_runs_as_written_and_shows_its_true_defaults(command, kind):
    code, said = command("init", "specs/a.toml", "--kind", kind, *FLAGS.get(kind, LABELLED))
    assert code == 0, said
    text = Path("specs/a.toml").read_text()
    assert max(map(len, text.splitlines())) <= 100
    Path("specs/b.toml").write_text(re.sub(r"(?m)^# (\w+ = (?!\.\.\.))", r"\1", text))
    assert len(tomllib.loads(Path("specs/b.toml").read_text())["network"]) > 5
    first, second = (dm.run(f"specs/{name}.toml", {"steps": 20}, verbose=False) for name in "ab")
    assert (first.status, len(first.iterates)) == ("finished", 4)
    np.testing.assert_array_equal(first.iterates, second.iterates)


VALUES = st.recursive(
    st.text() | st.integers(-99, 99) | st.booleans(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


@given(VALUES)
def test_users_values_stay_as_they_are(value):
    assert tomllib.loads("\n".join(_entry(f"key = {_toml(value)}", "help"))) == {"key": value}


def test_odd_names_and_agents_own_files(command):
    text = Path("table.csv").read_text().replace("sick", "x = 1 # \\n")
    for agent in range(3):
        Path(f'a "b" {agent}.csv').write_text(text)
    assert command("init", "--data", 'a "b" {agent}.csv', "--label", "x = 1 # \\n")[0] == 0
    assert json.loads(command("check", "spec.toml", "--json")[1])["rows"] == [42] * 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["kept.toml"], "kept.toml exists"),
        (["table.csv", "--overwrite"], "must end in .toml"),
        (["kept.toml", "--overwrite", "--data", "absent.csv"], "absent.csv"),
        (["--kind", "auc"], "auc needs --data"),
        (["--kind", "bilinaer"], "did you mean 'bilinear'"),
        (["--label", "sick"], "bilinear has no label"),
        (["--kind", "nonconvex-pl", "--data", "table.csv"], "reads no file"),
        (["--data", "table.csv", "--label", "sik"], "sick"),
    ],
)
def test_a_refusal_writes_nothing(command, words, message):
    Path("kept.toml").write_text("mine")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    code, said = command("init", *words)
    assert code == 2
    assert message in said
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_check_says_what_a_run_would_use(command):
    command("init", *LABELLED, "--set", "network.graph=star", "--set", "network.rule=averaging")
    before = sorted(Path().rglob("*"))
    sampled = "--set", "steps=20", "--set", "algorithm.schedule=cosine"
    facts = json.loads(command("check", "spec.toml", "--json", *sampled)[1])
    text = command("check", "spec.toml")[1]
    assert sorted(Path().rglob("*")) == before

    assert (sorted(facts["rows"]), sum(facts["positives"])) == ([10, 10, 11, 11], 14)
    assert facts["perron"] == pytest.approx([0.4, 0.2, 0.2, 0.2])
    assert facts["weights"] == pytest.approx(np.array(facts["rows"]) / 42)
    assert facts["spectral_gap"] == pytest.approx(0.5)
    used = dm.run(
        "spec.toml", {"steps": 20, "algorithm.schedule": "cosine"}, verbose=False
    ).algorithm
    assert facts["first_step"] == [used.mu_x, used.mu_y]
    assert "read 42 rows from table.csv" in text
    assert re.search(rf"\n0 +{facts['rows'][0]} +{facts['positives'][0]} +0.400 +0.2\d\d\n", text)


def test_check_stays_short_for_many_agents(command):
    command("init", "--kind", "nonconvex-pl")
    star = ["--set", "network.graph=star", "--set", "network.rule=averaging"]
    lines = command("check", "spec.toml", "--set", "network.agents=100000", *star)[1].splitlines()
    assert len(lines) < 25
    assert lines[-2].split() == ["most", "0.333", "1.00e-05"]


def test_check_tries_the_users_gradients(command):
    Path("mine.py").write_text(
        "import dolmpi as dm\nprint('loading')\n"
        "def make(slopes):\n"
        "    agent = lambda k: dm.Local(*[lambda x, y, _: slopes[k]] * 2, rows=k + 1)\n"
        "    return dm.Custom(agent, 0, 0)"
    )
    Path("spec.toml").write_text(
        'problem = {kind = "mine.py:make", slopes = [1, 2]}\nnetwork.agents = 2\nalgorithm.mu_x = 1'
    )
    assert json.loads(command("check", "spec.toml", "--json")[1])["rows"] == [1, 2]
    code, said = command("check", "spec.toml", "--set", "problem.slopes=[1, nan]")
    assert code == 2
    assert "agent 1's gradient is not finite" in said


@pytest.mark.launches
def test_check_on_ranks_says_the_same(command):
    command("init", *LABELLED)
    alone = json.loads(command("check", "spec.toml", "--json")[1])
    assert outcome(dolmpi("check", "spec.toml", "--json", "-n", 2)) == alone
