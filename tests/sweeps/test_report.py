"""The page and the figures."""

import json
import os
import re
import shutil
import sys
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from launching import dolmpi, launch

import dolmpi as dm
from dolmpi.report import summary
from dolmpi.report.drawings import network_panel, rank_bars
from dolmpi.store.reading import Cell, read_study
from dolmpi.store.trials import Trial

ODD = '_</script><b id="odd">$\\nope$ & <!--'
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


def odd_sweep():
    local = dm.Local(lambda x, y, _: y, lambda x, y, _: x)
    problem = dm.Custom(lambda k: local, [1.0], [1.0], metrics=lambda x, y: {ODD: x[0] ** 2})
    spec = {"problem": problem, "network": nx.path_graph([ODD, "b"]), "steps": 60}
    methods = {ODD: dm.DOL(0.3), "plain": dm.DOL(0.1), "wild": dm.DOL(9)}
    return dm.sweep(spec, {"algorithm": methods}, trials=2, out="<i>&out")


@given(st.integers(1, 12), st.integers(0, 2**31))
def test_bands_are_numpys_percentiles(trials, seed):
    values = np.random.default_rng(seed).standard_normal((trials, 6))
    own = cell(*(("finished", row) for row in values))
    expected = np.percentile(values, [10, 50, 90], axis=0)
    np.testing.assert_allclose(summary.curve(own, "mse")[1:], expected, atol=1e-12)
    np.testing.assert_allclose(summary.final(own, "mse"), expected[:, -1], atol=1e-12)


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
    again = dolmpi("report", "out", "--figures", "--metric", "accuracy", "--against", "bytes")
    paths = (done.stdout + again.stdout).split()
    assert len(paths) == 5
    assert all(Path(path).stat().st_size > 5000 for path in paths)


ACTIONS = """<script>
const seen = () => ({
  lines: [...document.querySelectorAll("#chart polyline")].map((line) => line.points.length),
  legend: [...document.querySelectorAll("#legend span")].map((item) => item.textContent),
  titles: [...document.querySelectorAll("#chart text")].slice(-2).map((item) => item.textContent),
  fits: document.documentElement.scrollWidth <= innerWidth && !document.getElementById("odd"),
});
const views = [seen()];
for (const id of ["metric", "against"]) {
  document.getElementById(id).selectedIndex = 1;
  document.getElementById(id).dispatchEvent(new Event("change"));
}
document.querySelector('tr[data-cell="0"] input').click();
document.body.textContent = "SEEN" + encodeURIComponent(JSON.stringify([...views, seen()])) + "END";
</script>"""


@pytest.mark.system
def test_the_page_in_a_browser(game, tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("neither chromium nor google-chrome is on PATH")
    page = tmp_path / "driven.html"
    page.write_text((odd_sweep().folder / "report.html").read_text() + ACTIONS)
    off = "gpu", "quic", "background-networking", "component-update", "sync"
    flags = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in off)]
    flags += ["--no-sandbox"] * (os.geteuid() == 0) + [f"--user-data-dir={tmp_path / 'profile'}"]
    done = launch(browser, *flags, "--window-size=500,900", "--dump-dom", page.as_uri())
    before, after = json.loads(unquote(re.search(r"SEEN(%.*?)END", done.stdout)[1]))
    assert before["legend"] == [ODD, "plain", "wild (2 of 2 diverged)"]
    assert before["lines"][:2] == [7, 7]
    assert before["titles"] == [ODD, "steps"]
    assert after["legend"] == before["legend"][1:]
    assert after["titles"] == ["stationarity", "gradient calls"]
    assert before["fits"]


@pytest.mark.parametrize(("axis", "metric"), [("algorithm", "stationarity"), ("problem.l2", "auc")])
def test_converged_cells_rank_by_cost_only_if_they_solve_one_problem(axis, metric):
    trial = Trial("", 0, "converged", {}, {"auc": 0.9, "stationarity": 1e-9}, {})
    assert summary.main_metric([Cell({axis: at}, [trial]) for at in range(2)]) == metric
