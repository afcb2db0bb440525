"""What a grid means, and that each trial is the single run."""

import dataclasses
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dolmpi as dm
from dolmpi.data import sources
from dolmpi.sweeps.grid import parse_grid
from dolmpi.sweeps.scheduler import share_out
from dolmpi.sweeps.sweep import plan

STEP = "algorithm.mu_x"

pytestmark = pytest.mark.filterwarnings("ignore:.*float_precision")  # older pandas needs it


def read(path):
    return pd.read_csv(path, float_precision="round_trip")


def assert_is_the_run(histories, row, single):
    own = histories[(histories.cell == row["cell"]) & (histories.trial == row["trial"])]
    assert (row["status"], row["steps"]) == (single.status, single.steps)
    assert (row["mu_x"], row["mu_y"]) == (single.algorithm.mu_x, single.algorithm.mu_y)
    np.testing.assert_equal({name: row[name] for name in single.metrics}, single.metrics)
    for name, column in single.history.items():
        np.testing.assert_array_equal(own[name], column, err_msg=name)


def test_the_files_hold_each_single_run_exactly(game):
    grid = {STEP: [0.3, 5.0, 0.01], "network.link_failure": [0, 0.3]}
    common = {"seed": 7, "tol": 0.05, "steps": 205}
    result = dm.sweep(game, grid, trials=2, changes=common, out="out")
    results, histories = read("out/results.csv"), read("out/histories.csv")
    assert set(results.status) == {"converged", "diverged", "unconverged"}
    assert list(results.seed) == [7, 8] * 6
    for row in results.to_dict("records"):
        changes = common | {key: row[key] for key in (*grid, "seed")}
        assert_is_the_run(histories, row, dm.run(game, changes))
    pd.testing.assert_frame_equal(pd.DataFrame(result.results), results)
    pd.testing.assert_frame_equal(pd.DataFrame(result.histories), histories)
    assert [row[STEP] for row in result.ranking()] == [0.3, 0.3, 0.01, 0.01, 5, 5]


@pytest.fixture
def reads(game, monkeypatch):
    """Writes rows.npz. The list gains an entry each time that a table is read."""
    features = np.random.default_rng(0).standard_normal((60, 3))
    np.savez("rows.npz", X=features, y=features[:, 0] > 0.2)
    reads, read_table = [], sources.read_table
    monkeypatch.setattr(sources, "read_table", lambda *args: reads.append(1) or read_table(*args))
    return reads


@pytest.mark.parametrize("kind", ["auc", "per-sample-logistic"])
def test_cells_share_a_loaded_table_and_stay_exact(game, kind, reads):
    game.write_text(f'steps = 40\n[problem]\nkind = "{kind}"\ndata = "rows.npz"\nbatch = 4\n')
    common = {"network.agents": 3}
    result = dm.sweep(game, {"algorithm": ["dol", "dgda", "dm-hsgd"]}, trials=2, changes=common)
    assert len(reads) == 2
    for row in result.results:
        single = dm.run(game, common | {"algorithm.kind": row["algorithm"], "seed": row["seed"]})
        assert_is_the_run(pd.DataFrame(result.histories), row, single)


def test_the_order_of_axes_does_not_change_how_often_a_table_is_read(game, reads):
    game.write_text('steps = 5\n[problem]\nkind = "auc"\ndata = "rows.npz"\n')
    dm.sweep(game, {"algorithm.mu_x": [0.01, 0.02, 0.03], "network.agents": [2, 3]})
    assert len(reads) == 4  # for each number of agents, a dry run and the trials


@dataclasses.dataclass(frozen=True)
class Damped(dm.Algorithm):
    pull: float = 0.5

    def step(self, s, z):
        return self.descend(s, z, self.estimate(s, z) + self.pull * z)


def test_a_built_network_can_vary_how_it_is_used():
    spec = {"problem": dm.Bilinear(), "network": dm.Network(agents=3), "steps": 2}
    cells, _ = plan(spec, {"network.asynchronous": [False, True]}, 1, {}, 1)
    assert [cell.spec.network.options.asynchronous for cell in cells] == [False, True]


def test_python_objects(game):
    def agent(k):
        return dm.Local(
            lambda x, y, noise: y + k + noise, lambda x, y, noise: x, lambda rng: rng.normal()
        )

    problem = dm.Custom(agent, x0=np.ones(2), y0=np.ones(2))
    methods = {"mine": Damped, "theirs": dm.DOL(tracking=True)}
    networks = {"path": dm.Network(nx.path_graph(3)), "star": nx.star_graph(2)}
    grid = {
        "algorithm": methods,
        "network": networks,
        STEP: np.array([0.1]),
        "network.sleep": [0.2],
    }
    result = dm.sweep({"problem": problem, "steps": 30}, grid, trials=2, out="out")
    graphs = {"path": nx.path_graph(3), "star": nx.star_graph(2)}
    for row in result.results:
        method = Damped(0.1) if row["algorithm"] == "mine" else dm.DOL(0.1, tracking=True)
        network = dm.Network(graphs[row["network"]], sleep=0.2)
        single = dm.solve(problem, method, network, steps=30, seed=row["seed"])
        assert_is_the_run(pd.DataFrame(result.histories), row, single)
    assert len(result.results) == 8


def test_pytorch_modules_start_every_trial_afresh():
    from torch_cases import gan, solve

    spec = {"problem": gan(), "network": {"agents": 3}, "steps": 8, "monitor": {"every": 2}}
    result = dm.sweep(spec, {"algorithm": [dm.DOL(0.02, 0.03)]}, trials=2)
    for row in result.results:
        assert_is_the_run(pd.DataFrame(result.histories), row, solve(gan(), seed=row["seed"]))


def test_a_sweep_section_with_whole_methods(game):
    game.write_text(
        game.read_text()
        + """tracking = true
        [Sweep]
        Trials = 3
        network.graph = ["ring", "star"]
        [[Sweep.algorithm]]
        label = "Plain DOL"
        mu_x = [0.1, 0.2]
        [[Sweep.algorithm]]
        kind = "extragradient"
        """
    )
    cells, trials = plan(game, {}, None, {"network.graph": "path", "algorithm.mu_y": 0.3}, ranks=1)
    assert trials == 3
    assert [cell.labels for cell in cells] == [
        {"algorithm": "Plain DOL", STEP: 0.1},
        {"algorithm": "Plain DOL", STEP: 0.2},
        {"algorithm": "extragradient"},
    ]
    expected = [dm.DOL(0.1, 0.3), dm.DOL(0.2, 0.3), dm.Extragradient(mu_y=0.3)]
    assert [cell.spec.algorithm for cell in cells] == expected
    assert len({id(cell.spec.network) for cell in cells}) == 1
    assert cells[0].spec.network.sources == ["path"]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0.1,2e-1", [0.1, 0.2]),
        (" .1, .2,", [0.1, 0.2]),
        ("[0.1, 0.2]", [0.1, 0.2]),
        ("ring, star", ["ring", "star"]),
        ("8,all", [8, "all"]),
        ("True,false", [True, False]),
        ('["a","b"],[]', [["a", "b"], []]),
        ('{kind="dol", mu_x=1},{kind="dgda"}', [{"kind": "dol", "mu_x": 1}, {"kind": "dgda"}]),
    ],
)
def test_values_as_typed(text, values):
    assert parse_grid([f"Key={text}"]) == {"key": values}


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"algorithm.mu": [1]}, {}, "did you mean 'mu_"),
        ({STEP: [0.1, -1]}, {}, "in the cell algorithm.mu_x = -1: .* at least 0"),
        ({STEP: []}, {}, "no values"),
        ({STEP: [0.1, 0.1]}, {}, "0.1 twice"),
        ({STEP: [0.1]}, {"changes": {STEP: 0.2}}, "both set and in the grid"),
        ({STEP: [0.1]}, {"trials": 0}, "trials must be at least 1"),
        ({STEP: [0.1]}, {"trials": 10**7}, "the limit is 1,000,000"),
        ({"steps": [10**7]}, {"trials": 10**5}, "raise monitor.every"),
        ({"seed": range(10**12)}, {}, "limit is 10,000"),
        ({"seed": range(101), "steps": range(100)}, {}, "10,100 cells"),
        ({"seed": [0, 1]}, {"trials": 2}, "consecutive seeds"),
        ({"algorithm": [3]}, {}, "must be a section or a dolmpi.Algorithm"),
        ({"network": [dm.Network(agents=3)], "network.agents": [4]}, {}, "already built"),
        (
            {"algorithm.exact_diffusion": [False, True], "algorithm.tracking": [True]},
            {},
            "exact_diffusion = True.*choose one",
        ),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(game, grid, options, message):
    with pytest.raises(dm.InputError, match=message):
        dm.sweep(game, grid, out="out", **options)
    assert not Path("out").exists()


def test_ranks_do_not_stand_in_for_agents():
    with pytest.raises(dm.InputError, match=r"set network\.agents"):
        plan({"problem": {"kind": "bilinear"}}, {}, 1, {}, ranks=2)


def test_labels_stay_text_in_the_tables(game):
    labels = ["=1+1", 'a,"b"\nc', "-x"]
    dm.sweep(
        game,
        {STEP: dict(zip(labels, [0.1, 0.2, 0.3], strict=True)), "problem.mean_x": [-1]},
        out="out",
    )
    for name in ("results", "histories"):
        table = read(f"out/{name}.csv")
        assert list(table[STEP].unique()) == ["'=1+1", labels[1], "'-x"]
        assert set(table["problem.mean_x"]) == {-1}


@given(st.integers(0, 40), st.lists(st.booleans(), min_size=1, max_size=9))
def test_each_trial_is_assigned_once_and_no_idle_rank_is_passed_over(count, is_busy):
    trials = [("", trial) for trial in range(count)]
    shares = share_out(trials, [("busy", 0) if busy else None for busy in is_busy])
    assert sorted(trial for share in shares for trial in share) == trials
    served = sum(bool(share) for share, busy in zip(shares, is_busy, strict=True) if not busy)
    assert served == min(count, is_busy.count(False))
