"""The page in Chromium, by mouse, keyboard and touch. What it says is held to the CSV files."""

import json
import re
import shutil
from itertools import combinations
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from odd_names import ODD, odd_sweep

import dolmpi as dm

pytestmark = pytest.mark.system

PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
SPEC = {"problem": dm.Bilinear(size=4), "network": {"agents": 5}, "steps": 200}
METHODS = {"algorithm": ["dol", "extragradient"], "algorithm.mu_x": [0.05, 0.2]}


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="needs the browser extra")
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("neither chromium nor google-chrome is on PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser, tmp_path, monkeypatch):
    """Opens a folder's report. An error in its script, or a request that it makes, fails."""
    monkeypatch.chdir(tmp_path)
    troubles = []

    def visit(folder, **device):
        page = browser.new_context(offline=True, **device).new_page()
        page.on("pageerror", troubles.append)
        page.on("request", lambda own: own.url.startswith("file:") or troubles.append(own.url))
        page.goto(Path(folder, "report.html").absolute().as_uri())
        return page

    yield visit
    for context in browser.contexts:
        context.close()
    assert troubles == []


@pytest.fixture(scope="module")
def methods(tmp_path_factory):
    return dm.sweep(SPEC, METHODS, trials=4, out=tmp_path_factory.mktemp("methods")).folder


@pytest.fixture(scope="module")
def race(tmp_path_factory):
    """Its trials stop at `tol`, each after its own number of steps."""
    problem = dm.Bilinear(size=4, var_a=0.01)
    spec = SPEC | {"problem": problem, "steps": 5000, "tol": 0.05, "monitor": {"every": 1}}
    return dm.sweep(spec, METHODS, trials=4, out=tmp_path_factory.mktemp("race")).folder


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def value(text):
    return float(text.replace(",", ""))


def cursor(page):
    return value(page.text_content("#xTitle").partition(": ")[2])


def cell_order(page, selector="#ranking tbody tr"):
    return page.locator(selector).evaluate_all("rows => rows.map((row) => +row.dataset.cell)")


def ranking_column(page, key):
    """By cell, without the percentiles."""
    at = page.locator(f'th[data-key="{key}"]').evaluate("title => title.cellIndex")
    entries = page.locator(f"#ranking tbody tr > :nth-child({at + 1})")
    values = entries.evaluate_all("all => all.map((entry) => entry.firstChild.textContent)")
    return pd.Series(map(value, values), cell_order(page)).sort_index()


@pytest.mark.parametrize("again", ["back", "reload"])
def test_the_controls_name_what_is_drawn_after_coming_back(visit, methods, race, again):
    def seen():
        ticked = "#ranking tr:has(:checked) label > :last-child"
        assert sorted(texts(page, ticked)) == sorted(texts(page, "#legend span"))
        controls = [page.input_value("#metric"), *texts(page, "#against :checked")]
        assert controls == texts(page, "#yTitle") + texts(page, "#xTitle")
        return controls, page.is_checked("#logX"), cell_order(page), page.inner_html("#chart")

    page = visit(methods)
    page.select_option("#metric", "consensus")
    page.select_option("#against", "bytes")
    page.check("#logX")
    page.uncheck('tr[data-cell="1"] input')
    before = seen()
    assert before[:2] == (["consensus", "bytes sent"], True)
    assert len(texts(page, "#legend span")) == 3
    if again == "back":
        page.goto((race / "report.html").as_uri())
        page.go_back()
    else:
        page.reload()
    assert seen() == before


def test_the_keyboard_reads_the_histories(visit, methods):
    medians = pd.read_csv(methods / "histories.csv").groupby(["step", "cell"]).mse.median()
    page = visit(methods)
    page.focus("#logX")
    page.keyboard.press("Tab")
    moves = {"Home": 0, "ArrowRight": 10, "PageDown": 30, "End": 200, "ArrowLeft": 190}
    for key, step in moves.items():
        page.keyboard.press(key)
        assert cursor(page) == step
        readings = texts(page, "#legend b")
        np.testing.assert_allclose(list(map(value, readings)), medians[step], 1e-3)
        assert f"dol, mu_x = 0.05: {readings[0]}" in page.get_attribute("#chart", "aria-valuetext")
    page.keyboard.press("Escape")
    assert page.text_content("#xTitle") == "steps"


def test_a_tap_reads_the_histories_and_the_reading_stays(visit, methods):
    medians = pd.read_csv(methods / "histories.csv").groupby(["step", "cell"]).mse.median()
    page = visit(methods, **PHONE)
    page.tap("#chart", position={"x": 180, "y": 100})
    page.set_viewport_size({"width": 360, "height": 680})  # as when the address bar comes back
    page.evaluate("new Promise(requestAnimationFrame)")
    assert 50 < cursor(page) < 150
    readings = list(map(value, texts(page, "#legend b")))
    np.testing.assert_allclose(readings, medians[cursor(page)], 1e-3)


def test_no_value_is_read_at_a_cost_that_a_cell_never_reached(visit, methods):
    table = pd.read_csv(methods / "histories.csv")
    page = visit(methods)
    page.select_option("#against", "bytes")
    page.hover(
        "#chart", position={"x": page.locator("#chart").bounding_box()["width"] - 99, "y": 99}
    )
    dol_spent = table[table.algorithm == "dol"].bytes.max()
    assert cursor(page) > dol_spent
    assert texts(page, "#legend b")[:2] == ["", ""]
    assert texts(page, "#legend small")[:2] == [f"ended at {dol_spent:,}"] * 2
    medians = table[table.bytes == cursor(page)].groupby("cell").mse.median()
    np.testing.assert_allclose(list(map(value, texts(page, "#legend b")[2:])), medians, 1e-3)


def test_the_ranking_shows_true_medians_and_what_it_is_sorted_by(visit, race):
    results = pd.read_csv(race / "results.csv").groupby("cell")
    calls = results.gradient_calls.median()
    assert (calls != results.gradient_calls.quantile(0.5, interpolation="higher")).any()
    page = visit(race)
    assert page.text_content("#rule") == "by fewest gradient calls to converge"
    assert texts(page, "thead .sorted") == ["gradient calls", "stationarity ↓"]
    assert ranking_column(page, "gradient_calls").tolist() == calls.round().tolist()
    assert cell_order(page) == calls.sort_values(kind="stable").index.tolist()
    page.select_option("#metric", "consensus")
    assert page.text_content("#rule") == "by median consensus, lowest first"
    assert texts(page, "thead .sorted") == texts(page, "thead th")[1:2] == ["consensus ↓"]
    assert cell_order(page) == results.consensus.median().sort_values().index.tolist()
    np.testing.assert_allclose(ranking_column(page, "consensus"), results.consensus.median(), 1e-3)


@pytest.mark.parametrize("metric", ["stationarity", "consensus"])
def test_a_phone_shows_a_cells_name_beside_its_values(visit, race, metric):
    def are_in_view(selector):
        boxes = [each.bounding_box() for each in page.locator(selector).all()]
        return boxes and all(0 <= box["x"] <= 344.5 - box["width"] for box in boxes)

    page = visit(race, **PHONE)
    page.select_option("#metric", metric)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert are_in_view("#ranking :is(th:first-child, .sorted), #legend li > *")
    page.locator(".scroll").evaluate("box => (box.scrollLeft = box.scrollWidth)")
    assert are_in_view("#ranking :is(th:first-child, td:last-child)")


def test_a_run_that_blew_up_says_so(visit):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((400, 3))).assign(y=rng.integers(2, size=400))
    table.to_csv("table.csv", index=False)
    ring = dm.Network("ring", agents=4)
    problem = dm.AUC(data="table.csv", label="y", batch=2)
    result = dm.solve(problem, dm.DOL(30.0), ring, steps=500, out="diverged")
    page = visit("diverged")
    assert f"diverged at step {result.steps}, and has no result" in page.text_content(".warning")
    assert (texts(page, "#legend b"), texts(page, ".tiles")) == (["diverged"], [])
    assert page.locator(".cross").count() == 1
    result = dm.solve(dm.Bilinear(), dm.DGDA(0.3), ring, steps=150, out="growing")
    assert result.status == "finished"
    assert "stationarity grew from" in visit("growing").text_content(".warning")


def test_a_large_sweep_lists_every_cell_that_diverged(visit):
    sizes = [*np.linspace(0.01, 0.2, 305).round(5), *range(9, 21)]
    dm.sweep(SPEC | {"steps": 20}, {"algorithm.mu_x": sizes}, out="out")
    diverged = pd.read_csv("out/results.csv").query("status == 'diverged'").cell.tolist()
    page = visit("out")
    assert len(diverged) == 12
    assert page.text_content(".warning") == "Of 317 trials: 12 diverged."
    assert cell_order(page, "#ranking tr:has(.diverged)") == cell_order(page)[300:] == diverged
    page.check(f'tr[data-cell="{diverged[0]}"] input')
    assert texts(page, "#legend li")[-1] == "mu_x = 9 (diverged)diverged"
    assert page.locator(".cross").count() == 1


@pytest.mark.parametrize(("agents", "start"), [(6, "hospital-"), (12, "clinic "), (40, "ho/" * 9)])
def test_named_agents_can_be_told_apart(visit, agents, start):
    names = [f"{start}north{at}" for at in range(agents)]
    dm.solve(dm.Bilinear(size=2), dm.DOL(0.1), nx.cycle_graph(names), steps=1, out="run")
    page = visit("run", **PHONE)
    labels, frame = page.locator(".graph text"), page.locator(".graph").bounding_box()
    assert labels.all_text_contents() == [name.replace("ho/", "") for name in names]
    boxes = labels.evaluate_all("all => all.map((label) => label.getBoundingClientRect().toJSON())")
    assert all(0 <= box["left"] - frame["x"] <= frame["width"] - box["width"] for box in boxes)
    assert all(0 <= box["top"] - frame["y"] <= frame["height"] - box["height"] for box in boxes)
    for a, b in combinations(boxes, 2) if agents <= 12 else ():  # more stand aslant
        is_beside = a["right"] <= b["left"] or b["right"] <= a["left"]
        assert is_beside or abs(a["top"] - b["top"]) > 0.8 * a["height"]


def test_a_table_run_says_which_rows_its_numbers_are_of(visit):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((200, 2)), columns=["age", "dose"])
    table = table.assign(ward=["a", "b"] * 100, sick=table.age > rng.standard_normal(200))
    problem = dm.RobustLogistic(data=table, label="sick", group="ward", test=0.2)
    result = dm.solve(problem, network=dm.Network("ring", agents=2), out="run")
    page = visit("run")
    for rows, name in (("160 training", "loss"), ("40 test", "test_loss")):
        tile = f".tiles > :has(h3:text-is('on the {rows} rows')) dt:text-is('{name}') + dd"
        assert value(page.text_content(tile)) == pytest.approx(result.metrics[name], 1e-3)
    for title, columns in (("By site", result.sites), ("By group", result.groups)):
        section = f"section:has(h2:text('{title}'))"
        at = texts(page, f"{section} thead th").index("test_loss") + 1
        shown = texts(page, f"{section} td:nth-child({at})")
        np.testing.assert_allclose(list(map(value, shown)), columns["test_loss"], 1e-3)
    assert texts(page, "section:has(h2:text('Coefficients')) tbody th")[0] == "age"
    assert page.locator("#chart circle").count() > 2


def test_slow_and_missing_agents_are_named(visit):
    network = dm.Network(nx.cycle_graph(["a", "b", "c", "d"]), asynchronous=True, slow_agents=[2])
    spec = {"problem": dm.Bilinear(), "algorithm": dm.DOL(0.05), "network": network, "steps": 100}
    dm.solve(**spec, out="slow")
    rows = visit("slow").locator("section:has(h2:text('Who was slow')) tbody tr").all()
    gradients = {row.locator("th").inner_text(): value(texts(row, "td")[0]) for row in rows}
    assert min(gradients, key=gradients.get) == "c"

    for agent in range(4):
        np.savez(f"{agent}.npz", X=np.arange(8.0)[:, None], y=np.arange(8) % 2)
    Path("links.txt").write_text("a b\nb c\nc d\nd a\n")
    problem = 'problem = {kind = "auc", data = "{agent}.npz"}'
    Path("spec.toml").write_text(f"{problem}\nnetwork.graph = 'links.txt'")
    dm.run("spec.toml", {"without": [1]}, out="missing")
    page = visit("missing")
    assert page.text_content(".warning").startswith("The data of agent b is missing")
    assert texts(page, ".missing text") == ["b"]
    assert texts(page, "section:has(h2:text('By site')) tbody th") == ["a", "c", "d"]


def test_tables_take_odd_names_gaps_and_many_rows(visit):
    dm.solve(dm.Bilinear(), dm.DOL(0.1), nx.path_graph([ODD, "b"]), steps=1, out="run")
    manifest = json.loads(Path("run/run.json").read_text())
    manifest["sites"] = {"rows": [1200, 300], ODD: [0.25, None]}
    manifest["recoveries"] = {"step": [1500], "ranks": ["0, 2"], "seconds": [0.25]}
    manifest["groups"] = {"group": [f"g{at}" for at in range(1000)], "loss": [0.5] * 1000}
    Path("run/run.json").write_text(json.dumps(manifest))
    dm.write_report("run")
    page = visit("run", **PHONE)
    sites, groups = (f"section:has(h2:text('By {kind}'))" for kind in ("site", "group"))
    assert texts(page, f"{sites} :is(th, td)") == [
        *("site", "rows", ODD),
        *(ODD, "1,200", "0.25"),
        *("b", "300", ""),
    ]
    assert re.findall(r"width:(\d+)%", page.inner_html(sites)) == ["100", "25"]
    deaths = "section:has(h2:text('Deaths')) tbody :is(th, td)"
    assert texts(page, deaths) == ["1,500", "0, 2", "0.25"]
    assert "run.json has 700 more rows" in page.text_content(groups)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_users_text_stays_text(visit):
    page = visit(odd_sweep().folder, **PHONE)
    assert texts(page, "#legend span") == [ODD, "plain", "wild (2 of 2 diverged)"]
    assert texts(page, "#yTitle") == [ODD]
    assert texts(page, "thead .sorted") == [f"{ODD} ↓"]
    assert page.locator("#odd").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360
