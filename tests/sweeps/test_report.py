"""The page and the figures."""

import json
import re
import shutil
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from launching import dolmpi, launch
from odd_names import ODD, odd_sweep

import dolmpi as dm
from dolmpi.report import summary
from dolmpi.report.drawings import network_panel, rank_bars, short_names
from dolmpi.store.reading import Cell, read_study
from dolmpi.store.trials import Trial

EXAMPLE = Path(__file__).parents[2] / "examples" / "compare_methods.py"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)
        self.data = json.loads(next(own for own in self.texts if own.startswith('{"metric"')))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


def cell(*trials, metric="mse", **labels):
    """From each trial's status and values."""
    made = []
    for at, (status, values) in enumerate(trials):
        steps = np.arange(len(values), dtype=float)
        history = {"step": steps, metric: np.array(values, float), "gradient_calls": 2 * steps}
        made.append(Trial("", at, status, {}, {metric: values[-1]}, history))
    return Cell(labels, made)


@given(st.integers(1, 12), st.integers(0, 2**31))
def test_bands_are_numpys_percentiles(trials, seed):
    values = np.random.default_rng(seed).standard_normal((trials, 6))
    own = cell(*(("finished", row) for row in values))
    expected = np.percentile(values, [10, 50, 90], axis=0)
    np.testing.assert_allclose(summary.curve(own, "mse")[1:], expected, atol=1e-12)
    np.testing.assert_allclose(summary.final(own, "mse"), expected[:, -1], atol=1e-12)


@given(st.lists(st.integers(1, 50), min_size=1, max_size=6))
def test_costs_are_numpys_medians(paces):
    own = cell(*[("finished", [3, 2, 1])] * len(paces))
    for trial, pace in zip(own.trials, paces, strict=True):
        trial.history["gradient_calls"] *= pace
    expected = np.median(paces) * np.array([0, 2, 4])
    assert summary.spent(own, "gradient_calls") == expected[-1]
    np.testing.assert_array_equal(summary.curve(own, "mse").against["gradient_calls"], expected)


def test_a_curve_ends_diverged_though_its_last_evaluation_was_healthy():
    curve = summary.curve(cell(("diverged", [0.5, 0.9, np.nan, np.nan]), metric="auc"), "auc")
    assert curve.against["step"].tolist() == [0, 1, 3]
    assert curve.median.tolist() == [0.5, 0.9, -np.inf]


@given(st.text(max_size=25), st.lists(st.text(min_size=1, max_size=25), min_size=1, unique=True))
def test_short_names_fit_and_differ(start, ends):
    short = short_names([start + end for end in ends])
    assert len(set(short)) == len(ends)
    assert max(map(len, short)) <= 21


def test_trials_that_end_early_stay_in_the_curve():
    own = cell(("converged", [4, 1]), ("diverged", [4, 0, 0]), ("finished", [4, 3, np.nan, 2, 2]))
    curve = summary.curve(own, "mse")
    assert curve.against["gradient_calls"].tolist() == [0, 2, 6, 8]
    assert curve.median.tolist() == [4, 1, 2, 2]
    assert np.isinf(curve.high).tolist() == [False, False, True, True]


@pytest.mark.parametrize(
    ("metric", "order"),
    [("mse", [0, 1]), ("test_auc", [1, 0]), ("worst_accuracy", [1, 0]), ("auc_loss", [0, 1])],
)
def test_ranking_knows_the_direction_and_puts_divergence_last(metric, order):
    cells = [cell(*[("finished", [value])] * 3, metric=metric) for value in (0.4, 0.6)]
    for lucky in (0.1, 0.9):
        risky = cell(*[("finished", [lucky])] * 2, ("diverged", [lucky]), metric=metric)
        assert summary.ranking([*cells, Cell({}, []), risky], metric) == [*order, 3, 2]


def test_the_best_cell_of_each_method_is_drawn():
    cells = [
        cell(("finished", [abs(step - best)]), method=method, step=step)
        for method, best in (("a", 3), ("b", 1))
        for step in range(5)
    ]
    assert summary.shown(cells, "mse") == summary.shown(cells, "mse", "method") == [3, 6]
    with pytest.raises(dm.InputError, match="did you mean 'method'"):
        summary.shown(cells, "mse", "metod")


def test_a_runs_page_holds_its_history_however_much_is_written(game):
    result = dm.run(game, out="run")
    (curve,) = Page(dm.write_report("run").read_text()).data["metrics"][0]["curves"].values()
    np.testing.assert_allclose(
        np.array(curve["median"].split(), float), result.history["mse"], 1e-5
    )
    np.testing.assert_array_equal(
        np.array(curve["against"]["bytes"].split(), float), result.history["bytes"]
    )
    manifest = json.loads(Path("run/run.json").read_text())
    Path("run/run.json").write_text(json.dumps(manifest | {"wire_bytes": 1_500_000}))
    facts = " ".join(Page(dm.write_report("run").read_text()).texts)
    assert (
        f"exchanged {result.history['bytes'][-1] / 1000:g} kB" in facts and "sent 1.5 MB" in facts
    )
    Path("run/run.json").write_text(json.dumps(manifest | {"status": "running", "timeline": []}))
    for name in ("history.csv", "network.npz", "spec.toml"):
        whole = Path("run", name).read_bytes()
        for size in (len(whole) - 3, len(whole) // 2, 70, 9, 0):
            Path("run", name).write_bytes(whole[:size])
            assert "running" in Page(dm.write_report("run").read_text()).texts
        Path("run", name).unlink()
        assert "running" in Page(dm.write_report("run").read_text()).texts


def test_a_long_history_is_thinned_and_keeps_its_rare_rows(game):
    dm.run(game, out="run")
    rows = (f"{at},{1 / (at + 1)},{at if at % 9973 == 0 else 'nan'}\n" for at in range(150_001))
    Path("run/history.csv").write_text("step,mse,auc\n" + "".join(rows))
    (trial,) = read_study(Path("run")).cells[0].trials
    assert len(trial.history["step"]) < 3000
    assert trial.metrics["mse"] == 1 / 150_001
    assert np.count_nonzero(~np.isnan(trial.history["auc"])) == 16
    assert dm.write_report("run").stat().st_size < 50_000


def test_other_folders_are_refused(game):
    with pytest.raises(dm.InputError, match="neither a run nor a sweep"):
        dm.write_report(".")
    dm.run(game, out="run")
    with pytest.raises(dm.InputError, match="did you mean 'mse'"):
        dm.write_report("run", "mes")
    Path("run/run.json").write_text('{"format_version": 99}')
    with pytest.raises(dm.InputError, match="newer dolmpi"):
        dm.write_report("run")


def test_pictures_follow_the_weights_and_stay_small(tmp_path):
    path = tmp_path / "network.npz"
    dm.Network(np.array([[0.5, 0, 0.1], [0.5, 0.75, 0], [0, 0.25, 0.9]])).save(path)
    titles = set(re.findall(r"<title>(\d to \d: .*?)</title></path>", network_panel(path, "")))
    assert titles == {"1 to 0: 0.5", "2 to 1: 0.25", "0 to 2: 0.1"}
    dm.Network("ring", agents=100_000).save(path)
    assert "100,000 agents; each hears 2 of" in (panel := network_panel(path, ""))
    assert len(panel) < 30_000
    assert re.findall(r"width:(.*?)%", rank_bars(4, [1, 3])) == ["75.0", "25.0"]
    assert len(rank_bars(4, [1] * 5000)) < 10_000


def test_users_text_stays_text(game):
    result = odd_sweep()
    page = Page((result.folder / "report.html").read_text())
    assert [tag for tag, _ in page.tags].count("script") == 2
    assert not any(own.get("id") == "odd" or {"src", "href"} & set(own) for _, own in page.tags)
    assert page.data["names"]["0"] == page.data["metric"] == ODD
    assert {ODD, "<i>&out"} <= set(page.texts)
    png, pdf = result.figure(against="time")
    assert png.parent == result.folder / "figures"
    assert png.read_bytes().startswith(b"\x89PNG")
    assert b"/Type3" not in pdf.read_bytes()
    if shutil.which("pdftotext"):
        assert ODD[:-2] in launch("pdftotext", pdf.absolute(), "-").stdout


def test_a_figure_takes_limits_formulas_and_names(game, monkeypatch):
    figures = []
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda own, _: figures.append(own))
    methods = {r"DOL, $\beta = 1$": dm.DOL(), "$5 or $6": dm.DOL(tracking=True)}
    result = dm.sweep(game, {"algorithm": methods, "algorithm.mu_x": [0.2, 9]})

    def drawn(**options):
        result.figure(**options)
        (axes,), (legend,) = figures[-1].axes, figures[-1].legends
        return axes, [text.get_text() for text in legend.get_texts()]

    whole, names = drawn()
    assert names[0] == r"DOL, $\beta = 1$, $\mu_x$ = 0.2"
    assert names[3] == r"\$5 or \$6, $\mu_x$ = 9 (diverged)"
    assert len(whole.collections) == 2  # the crosses
    part, names = drawn(by="algorithm", xlim=(0, 50), legend=["ours", "$x^2$"], ylabel=r"$\no$")
    assert (names, part.get_xlim(), part.get_ylabel()) == (["ours", "$x^2$"], (0, 50), r"\$\no\$")
    assert part.get_ylim()[0] > 10 * whole.get_ylim()[0]
    with pytest.raises(dm.InputError, match="list of 4 names, one a curve: DOL"):
        result.figure(legend=["one"])
    for xlim in (5, (2, 1), (0, np.nan), (1, 2, 3)):
        with pytest.raises(dm.InputError, match="xlim must be a lower and then a higher"):
            result.figure(xlim=xlim)


def test_the_page_needs_no_heavy_library(game):
    dm.sweep(game, out="out")
    code = "import sys, dolmpi; dolmpi.write_report('out'); print(*sys.modules)"
    loaded = set(launch(sys.executable, "-c", code).stdout.split())
    assert "dolmpi.report.page" in loaded
    assert not loaded & {"matplotlib", "networkx", "pandas", "numba", "scipy", "pyarrow"}


@pytest.mark.system
def test_the_example_and_the_command_draw_their_figures(game):
    done = launch(sys.executable, EXAMPLE, "--trials", 2, "--steps", 300, "--out", "out")
    assert done.returncode == 0, done.stderr
    cells = read_study(Path("out")).cells
    best = [cells[at] for at in summary.shown(cells, "primal", "algorithm")]
    assert len({own.labels["algorithm"] for own in best}) == 4
    assert all(summary.final(own, "primal")[2] < np.log(2) / 2 for own in best)
    flags = "--metric accuracy --against bytes --xlim 0 1e6 --by algorithm --legend a b c $d^2$"
    again = dolmpi("report", "out", *flags.split())
    paths = (done.stdout + again.stdout).split()
    assert len(paths) == 5
    assert all(Path(path).stat().st_size > 5000 for path in paths)


@pytest.mark.parametrize(("axis", "metric"), [("algorithm", "stationarity"), ("problem.l2", "auc")])
def test_converged_cells_rank_by_cost_only_if_they_solve_one_problem(axis, metric):
    trial = Trial("", 0, "converged", {}, {"auc": 0.9, "stationarity": 1e-9}, {})
    assert summary.main_metric([Cell({axis: at}, [trial]) for at in range(2)]) == metric
