"""With no tuning, each problem reaches the centralized solution of the pooled rows."""

import sys

import numpy as np
import pandas as pd
import pytest
from launching import launch, mpirun
from problems import optima
from problems.tables import IRREGULAR, customers, saved, solve, walk
from scipy.optimize import minimize_scalar
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import dolmpi as dm

BOUGHT = {"label": "bought", "drop": "spent"}
SAMPLED = dm.DOL(schedule="cosine")  # with a schedule, batches stay as they are
UNEQUAL = {"split": "region"}  # the largest shard lands on an agent with little Perron weight


def algorithm_for(batch):
    return None if batch == "all" else SAMPLED


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return saved(customers(), tmp_path_factory.mktemp("customers"))


@pytest.mark.parametrize(
    ("name", "label", "best"), [("penguins.csv", "sex", 0.977), ("heart_scale", None, 0.9276)]
)
def test_auc_on_public_tables(name, label, best, public_data):
    result = solve(dm.AUC(data=public_data / "tables" / name, label=label))
    assert result.metrics["auc"] == pytest.approx(best, abs=0.005)


def other_table(name):
    rng = np.random.default_rng(0)
    if name == "nearly equal columns":
        numbers = rng.normal(size=(1000, 1)) + 0.003 * rng.normal(size=(1000, 6))
        return numbers, 300 * (numbers[:, 0] - numbers[:, 1]) > rng.normal(size=1000)
    if name == "rare class":
        numbers = rng.normal(size=(5000, 8))
        return numbers, numbers[:, :3].sum(axis=1) + rng.normal(size=5000) > 4.6
    numbers, classes = getattr(datasets, f"load_{name}")(return_X_y=True)
    return numbers, classes == 1


@pytest.mark.parametrize("name", ["breast_cancer", "wine", "nearly equal columns", "rare class"])
def test_auc_on_other_tables(name, tmp_path):
    numbers, classes = other_table(name)
    np.savez(tmp_path / "table.npz", X=numbers, y=classes)
    result = solve(dm.AUC(data=tmp_path / "table.npz"))
    best = optima.best_auc(numbers / numbers.std(axis=0), np.where(classes, 1, -1))
    assert result.metrics["auc"] == pytest.approx(best, abs=0.005)


def test_auc_with_many_rare_categories(tmp_path):
    rng, chances = np.random.default_rng(0), 1 / np.arange(1, 201)
    shop, price = rng.choice(200, 2000, p=chances / chances.sum()), rng.normal(size=2000)
    label = price / 2 + rng.normal(size=200)[shop] > rng.normal(size=2000)
    frame = pd.DataFrame({"shop": shop, "price": price, "label": label})
    problem = dm.AUC(data=saved(frame, tmp_path), categorical="shop")
    best = optima.best_auc(*optima.pooled(problem, 4)[:2])
    assert solve(problem).metrics["auc"] == pytest.approx(best, abs=0.005)


@pytest.mark.parametrize(("batch", "error"), [("all", 1e-6), (32, 0.03), (1, 0.2)])
def test_unequal_shards_on_an_irregular_graph_give_the_pooled_answer(batch, error, table):
    problem = dm.AUC(data=table, test=table, batch=batch, **BOUGHT, **UNEQUAL)
    result = solve(problem, IRREGULAR, algorithm_for(batch))
    features, target, _ = optima.pooled(problem, 4)
    best = features @ optima.auc_weights(features, target)
    scores = features @ result.x[:-2]
    assert np.std(scores - best) < error * np.std(best)
    assert result.metrics["test_auc"] == pytest.approx(roc_auc_score(target, scores))

    unscaled = solve(problem, IRREGULAR, objective="perron")
    assert np.std(features @ unscaled.x[:-2] - best) > 0.4 * np.std(best)


@pytest.mark.parametrize(("batch", "error"), [("all", 1e-3), (32, 0.01)])
@pytest.mark.parametrize("groups", [{"group": "region"}, UNEQUAL], ids=["column", "agents"])
def test_robust_logistic_is_the_epigraph_solution(groups, batch, error, table):
    problem = dm.RobustLogistic(data=table, test=table, batch=batch, **BOUGHT, **groups)
    result = solve(problem, 4, algorithm_for(batch))
    rows = optima.pooled(problem, 4, intercept=True)
    best = optima.robust_value(optima.robust_weights(*rows, problem.l2), *rows, problem.l2)
    assert optima.robust_value(result.x, *rows, problem.l2) == pytest.approx(best, abs=error)

    features, target, group = rows
    worst = optima.group_losses(result.x, *rows).max()
    accuracies = pd.Series(target * (features @ result.x) > 0).groupby(group).mean()
    for prefix in ("", "test_"):
        assert result.metrics[f"{prefix}worst_group_loss"] == pytest.approx(worst)
        assert result.metrics[f"{prefix}worst_group_accuracy"] == pytest.approx(accuracies.min())
    plain = LogisticRegression(C=1 / (problem.l2 * len(target))).fit(features[:, :-1], target)
    assert worst < optima.group_losses(np.append(plain.coef_, plain.intercept_), *rows).max() - 0.05


@pytest.mark.parametrize(("batch", "error"), [("all", 1e-3), (32, 0.005)])
@pytest.mark.parametrize("group", ["region", None])
def test_robust_logistic_settles_when_one_group_takes_nearly_all_the_weight(
    group, batch, error, tmp_path
):
    rng = np.random.default_rng(1)
    region, age = rng.choice(4, 1000, p=[0.5, 0.3, 0.15, 0.05]), rng.normal(size=1000)
    label = age + 1.5 * (region == 1) - 1 > rng.logistic(size=1000)
    frame = pd.DataFrame({"age": age, "region": np.array(list("abcd"))[region], "label": label})
    problem = dm.RobustLogistic(data=saved(frame, tmp_path), group=group, batch=batch)
    rows = *optima.pooled(problem, 8, intercept=True), problem.l2
    best = optima.robust_value(optima.robust_weights(*rows), *rows)
    result = solve(problem, 8, algorithm_for(batch))
    assert optima.robust_value(result.x, *rows) == pytest.approx(best, abs=error)


@pytest.mark.parametrize(("batch", "error"), [("all", 0.01), (32, 0.1)])
@pytest.mark.parametrize("penalty", [1, 400])
def test_per_sample_logistic_minimises_its_primal(penalty, batch, error, table):
    drop = ["spent", "tenure", "town", "region"]
    problem = dm.PerSampleLogistic(
        data=table, label="bought", drop=drop, penalty=penalty, batch=batch
    )
    result = solve(problem, 4, algorithm_for(batch))
    arguments = *optima.pooled(problem, 4)[:2], problem.lam, penalty
    primal = optima.per_sample_primal(result.x, *arguments)
    best = optima.least(optima.per_sample_primal, len(result.x), *arguments)
    assert result.metrics["primal"] == pytest.approx(primal, rel=1e-9)
    assert primal - best < error * (np.log(2) - best)


@pytest.mark.parametrize(("attack", "dual_norm"), [("l2", 2), ("linf", 1)])
@pytest.mark.parametrize(("label", "drop"), [("bought", "spent"), ("spent", "bought")])
@pytest.mark.parametrize("algorithm", [None, SAMPLED], ids=["default", "sampled"])
def test_the_adversarial_saddle_point_is_the_robust_model(
    algorithm, label, drop, attack, dual_norm, table
):
    keys = {"label": label, "drop": [drop, "town", "region"], "attack": attack, "radius": 0.2}
    problem = dm.Adversarial(data=table, **keys, **UNEQUAL)
    result = solve(problem, IRREGULAR, algorithm)
    arguments = *optima.pooled(problem, 4, intercept=True)[:2], 0.2, dual_norm
    loss = optima.attacked_loss(result.x, *arguments)
    assert result.metrics["attacked_loss"] == pytest.approx(loss)
    assert loss < optima.least(optima.attacked_loss, len(result.x), *arguments) + 2e-3
    weights = result.x[:-1]
    assert weights @ result.y == pytest.approx(0.2 * np.linalg.norm(weights, dual_norm), rel=0.05)


def test_a_radius_of_zero_is_plain_training(table):
    problem = dm.Adversarial(data=table, label="bought", drop=["spent", "town", "region"], radius=0)
    result = solve(problem)
    arguments = *optima.pooled(problem, 4, intercept=True)[:2], 0.0
    best = optima.least(optima.attacked_loss, len(result.x), *arguments)
    assert result.metrics["attacked_loss"] == result.metrics["loss"] < best + 2e-3


def test_the_shared_attack_minimises_its_primal(table):
    keys = {"label": "spent", "drop": ["bought", "tenure", "town", "region"], "batch": "all"}
    problem = dm.Adversarial(data=table, attack="shared", **keys)
    result, (features, target, _) = solve(problem), optima.pooled(problem, 4)

    def primal(x):
        def lost(t):
            return t * t * x @ x / 2 - np.log1p((target - (features + t * x) @ x) ** 2 / 2).mean()

        return -minimize_scalar(lost, bounds=(-1, 1), options={"xatol": 1e-9}).fun

    assert result.metrics["primal"] == pytest.approx(primal(result.x), rel=1e-9)
    assert primal(result.x) == pytest.approx(optima.least(primal, 2), rel=1e-6)


@pytest.mark.parametrize(("batch", "error"), [("all", 1e-4), (32, 0.03)])
def test_discrete_values_are_those_of_lstd(batch, error, tmp_path):
    log = walk()
    path = saved(log, tmp_path)
    problem = dm.PolicyEvaluation(data=path, test=path, ratio="rho", batch=batch)
    result = solve(problem, IRREGULAR, algorithm_for(batch), out=tmp_path / "run")
    states, following = (np.eye(6)[s.fillna(0).astype(int)] for s in (log.state, log.next_state))
    discounts = 0.99 * ~log.done.values
    values, mspbe = optima.lstd_values(states, following, log.reward, discounts, log.rho.values)
    assert dm.predict(result, log[["state"]])["prediction"] == pytest.approx(values, rel=error)
    expected = pytest.approx(mspbe(result.x[:-1] + result.x[-1]), rel=1e-4, abs=1e-16)
    assert result.metrics["mspbe"] == expected
    assert result.metrics["test_mspbe"] == expected


def test_continuous_values_are_those_of_lstd(tmp_path):
    rng = np.random.default_rng(0)
    states = rng.normal(size=(500, 2)) * [1, 50]
    following = states * [0.95, 0.5] + rng.normal(size=(500, 2)) * [0.3, 40] + [0.1, 0]
    rewards = 1 + states @ [1, 0.01]
    np.savez(tmp_path / "log.npz", obs=states, next_obs=following, rewards=rewards)
    problem = dm.PolicyEvaluation(data=tmp_path / "log.npz", batch="all")
    result = solve(problem, out=tmp_path / "run")
    with_constant = (np.column_stack([part, np.ones(500)]) for part in (states, following))
    values, _ = optima.lstd_values(*with_constant, rewards, 0.99)
    assert dm.predict(result, states)["prediction"] == pytest.approx(values, rel=1e-3)


@pytest.mark.parametrize(
    ("change", "keys", "cause"),
    [
        (lambda log: log.drop(columns="next_state"), {}, "hold the next state"),
        (lambda log: log.drop(columns="reward"), {}, "holds the reward"),
        (lambda log: log.assign(done=2), {}, "'done' must be true or false"),
        (lambda log: log.assign(rho=-1), {"ratio": "rho"}, "'rho' must be a number, at least 0"),
        (lambda log: log, {"next_state": "episode"}, "equally many"),
        (lambda log: log, {"terminal": "dome"}, "did you mean 'done'"),
    ],
)
def test_a_faulty_log_is_refused_by_its_cause(change, keys, cause, tmp_path):
    with pytest.raises(dm.InputError, match=cause):
        solve(dm.PolicyEvaluation(data=saved(change(walk(40)), tmp_path), **keys))


EVERY_PROBLEM = """
import hashlib, dolmpi as dm
keys = {"data": "c{agent}.csv", "test": "few.csv", "label": "bought"}
for problem in (
    dm.AUC(**keys), dm.RobustLogistic(**keys), dm.RobustLogistic(**keys, group="region"),
    dm.PerSampleLogistic(**keys), dm.Adversarial(**keys), dm.Adversarial(**keys, attack="shared"),
    dm.Adversarial(**keys | {"label": "spent"}, attack="linf"),
    *(dm.PolicyEvaluation(data="w{agent}.csv", test="step.csv", scale=s) for s in (True, False)),
):
    for algorithm in (dm.DOL(), dm.DOL(schedule="cosine")):
        result = dm.solve(problem, algorithm, steps=25, verbose=False)
        history = [v for name, v in result.history.items() if "sent" not in name]
        if 0 in result.hosted:
            bits = b"".join(v.tobytes() for v in (result.x, result.y, *history))
            print(hashlib.sha1(bits).hexdigest(), result.metrics.get("duality_gap"))
"""


@pytest.mark.launches
@pytest.mark.system
def test_agents_own_files_give_the_same_bits_on_any_ranks(tmp_path, monkeypatch, capsys):
    for agent, rows in enumerate((30, 90, 200)):
        saved(customers(rows, agent, towns=26), tmp_path, f"c{agent}.csv")
        saved(walk(rows, agent), tmp_path, f"w{agent}.csv")
    saved(customers().query("bought == 'no'")[:1], tmp_path, "few.csv")  # one rank gets none
    saved(walk(1), tmp_path, "step.csv")
    monkeypatch.chdir(tmp_path)
    exec(EVERY_PROBLEM, {})
    done = launch(*mpirun(2), sys.executable, "-c", EVERY_PROBLEM, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == capsys.readouterr().out.split()


def test_a_log_as_people_save_it_gives_the_same_values(tmp_path):
    log = walk(100).round(2)
    clean = solve(dm.PolicyEvaluation(data=saved(log, tmp_path)), out=tmp_path / "run", steps=50)
    messy = log.drop(columns="done").rename(columns={"next_state": "Next State"})
    messy["reward"] = [f"{-reward}-" for reward in log.reward]
    assert (solve(dm.PolicyEvaluation(data=saved(messy, tmp_path)), steps=50).x == clean.x).all()
    (tmp_path / "states.csv").write_text('Site report\n""\nState\n2\n0\n')
    found = dm.predict(clean, tmp_path / "states.csv")["prediction"]
    assert found == pytest.approx(clean.x[[2, 0]] + clean.x[-1])
