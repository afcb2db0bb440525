"""Going on without agents whose data is gone, and taking them back."""

from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jobs import assert_same_run, manifest

import dolmpi as dm
from dolmpi.network import spectrum
from dolmpi.network.mending import mended

RING = dm.Network("ring", agents=4)
QUIET = {"verbose": False}


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.booleans(), st.sets(st.integers(0, 6), min_size=1, max_size=6))
def test_a_mended_graph_is_the_chain_that_is_watched_only_on_the_survivors(seed, directed, absent):
    graph = nx.gnp_random_graph(7, 0.2, seed, directed)
    nx.add_cycle(graph, range(7))
    network, kept, gone = dm.Network(graph), sorted({*range(7)} - absent), sorted(absent)
    smaller, A = mended(network, gone), network.A
    through = np.linalg.solve(np.eye(len(gone)) - A[np.ix_(gone, gone)], A[np.ix_(gone, kept)])
    wanted = A[np.ix_(kept, kept)] + A[np.ix_(kept, gone)] @ through
    np.testing.assert_allclose(smaller.A, wanted, atol=1e-12)
    np.testing.assert_allclose(smaller.perron, network.perron[kept] / network.perron[kept].sum())


def test_a_schedule_stays_connected_without_the_agent_that_joined_its_turns():
    pairs = np.array([[1, 1, 0], [1, 1, 0], [0, 0, 2]]) / 2
    smaller = mended(dm.Network([pairs, pairs[::-1, ::-1]]), [1])
    assert smaller.agents == 2 and not len(spectrum.cut_off(smaller.turns))


def sites(gone=()):
    """Agent k pulls x towards k squared, with k + 1 rows, and has a private variable."""

    def agent(k):
        if k in gone:
            raise FileNotFoundError(f"site-{k}.csv")
        return dm.Local(gradients=lambda x, own, _: (x - k * k, own - k), rows=k + 1)

    variables = {"x": dm.Variable(0.0), "own": dm.Variable(0.0, private=True)}
    return dm.Custom(agent, variables=variables)


def test_a_site_is_named_or_left_out_and_rejoins(tmp_path):
    run, algorithm = tmp_path / "run", dm.DOL(0.1, tracking=True)
    dm.solve(sites(), algorithm, RING, steps=20, out=run, **QUIET)
    with pytest.raises(dm.InputError, match=r"(?s)data of agent 3 is gone.*site-3.csv.*step 20 in"):
        dm.resume(run, sites(gone=[3]), steps=400, **QUIET)

    choice = {"checkpoint.lost_data": "continue"}
    result = dm.resume(run, sites([3]), steps=400, changes=choice, **QUIET)
    assert (result.missing, result.steps, manifest(run)["missing"]) == ((3,), 380, [3])
    assert result.x == pytest.approx(14 / 6)
    assert "the data of agent 3 is missing" in (run / "report.html").read_text()

    result = dm.resume(run, sites(), steps=780, changes={"without": []}, **QUIET)
    assert result.missing == () and result.x == pytest.approx(50 / 10)
    assert result.variables["own"] == pytest.approx(range(4))

    dm.resume(run / "part-1", sites(), steps=50, **QUIET)
    dm.solve(sites(), algorithm, RING, steps=50, out=tmp_path / "whole", **QUIET)
    assert_same_run(run / "part-1", tmp_path / "whole")


@pytest.mark.parametrize(("first", "lost"), [(0, 0), (1, 3)])
def test_the_other_sites_files_are_solved_as_if_they_were_all(first, lost, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tables = np.random.default_rng(0).normal(size=(4, 30, 3))
    for agent, rows in enumerate(tables):
        np.savetxt(f"s{first + agent}.csv", rows, delimiter=",", header="a,b,y", comments="")
    Path("spec.toml").write_text('problem = {kind = "ridge", data = "s{agent}.csv", label = "y"}')
    dm.run("spec.toml", {"checkpoint.lost_data": "continue", "budget": 2}, out="run", **QUIET)
    Path(f"s{first + lost}.csv").unlink()
    result = dm.resume("run", steps=1000, **QUIET)
    assert result.missing == (lost,) and str(lost) not in result.sites["site"]
    rest = np.delete(tables, lost, axis=0).reshape(-1, 3)
    np.savetxt("rest.csv", rest, delimiter=",", header="a,b,y", comments="")
    wanted = dm.run("spec.toml", {"problem.data": "rest.csv"}, **QUIET)
    assert result.status == "converged" and result.x == pytest.approx(wanted.x, abs=5e-3)
    assert dm.resume("run", **QUIET).missing == (lost,)


def test_a_pytorch_model_and_its_buffers_go_on_without_a_site(tmp_path):
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(2), torch.nn.Linear(2, 1))
    asked = []

    def loader(k):
        asked.append(k)
        return [k + torch.arange(8.0).reshape(4, 2)]

    problem = dm.Torch(model, None, lambda batch: model(batch).square().mean(), loader)
    first = dm.solve(problem, dm.DOL(0.01), RING, steps=10, out=tmp_path / "run", **QUIET)
    asked.clear()
    torch.nn.init.zeros_(model[1].weight)
    result = dm.resume(tmp_path / "run", problem, steps=10, changes={"without": [1]}, **QUIET)
    assert set(asked) == {0, 2, 3} and result.x == pytest.approx(first.x, abs=1e-6)
    assert model[0].num_batches_tracked == 10


@pytest.mark.parametrize(
    ("without", "cause"), [([4], "agents 0 to 3"), ([0, 1, 2, 3], "not all"), ([1], "of its own")]
)
def test_refusals(without, cause, tmp_path):
    (spec := tmp_path / "spec.toml").write_text('problem.kind = "bilinear"\nnetwork.agents = 4')
    with pytest.raises(dm.InputError, match=cause):
        dm.run(spec, {"without": without})


def test_no_agent_is_said_to_be_left_out_of_a_table_that_all_share(tmp_path):
    rows = np.random.default_rng(0).normal(size=(40, 2))
    problem = dm.Ridge(data={"a": rows[:, 0], "y": rows[:, 1]}, label="y")
    dm.solve(problem, network=RING, out=tmp_path / "run", **QUIET)
    with pytest.raises(dm.InputError, match="data of its own"):
        dm.resume(tmp_path / "run", problem, changes={"without": [1]}, **QUIET)
    assert dm.resume(tmp_path / "run", problem, **QUIET).missing == ()
