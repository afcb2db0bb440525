"""Problems in named variables, with penalties, own sets, products of simplices and objectives."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import directed_matrix, onto_simplex

import dolmpi as dm

TARGETS = np.random.default_rng(0).standard_normal((5, 2, 3))
MEAN = TARGETS.mean(axis=0)


def solve(problem, algorithm=None, **options):
    algorithm = algorithm or dm.DOL(0.1, tracking=True)
    result = dm.solve(problem, algorithm, directed_matrix(), tol=1e-10, verbose=False, **options)
    assert result.status == "converged"
    return result


def nearest(rule, **keys):
    """The pooled problem is the proximal map of the targets' mean."""
    start = np.full((2, 3), 1 / 3)
    return dm.Custom(
        lambda k: dm.Local(gradients=lambda x, _: x - TARGETS[k]), start, x_set=rule, **keys
    )


def shrink_singular_values(matrix, step):
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    return left * np.maximum(values - 0.5 * step, 0) @ right


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (dm.L1(0.3), np.sign(MEAN) * np.maximum(abs(MEAN) - 0.3, 0)),
        (dm.Prox(shrink_singular_values), shrink_singular_values(MEAN, 1)),
        (dm.Prox(lambda v, _: v - v.mean()), MEAN - MEAN.mean()),
        (dm.Simplex(sizes=3), [onto_simplex(row) for row in MEAN]),
        (dm.Simplex(False, (2, 4)), [*map(onto_simplex, np.split(MEAN.ravel(), [2]))]),
    ],
    ids=["l1", "nuclear norm", "own set", "entropic product", "projected product"],
)
def test_penalties_and_sets(rule, expected):
    expected = np.concatenate(expected).reshape(2, 3)
    result = solve(nearest(rule, solution=expected, metrics=lambda x: {"corner": x[0, 0]}))
    np.testing.assert_allclose(result.x, expected, atol=1e-8)
    assert result.metrics["mse"] < 1e-15
    assert result.metrics["corner"] == result.x[0, 0]


@given(st.lists(st.integers(1, 4), min_size=2, max_size=5), st.integers(0, 99))
def test_a_product_of_simplices_is_projected_part_by_part(sizes, seed):
    row = 3 * np.random.default_rng(seed).standard_normal(sum(sizes))
    expected = np.concatenate([*map(onto_simplex, np.split(row, np.cumsum(sizes)[:-1]))])
    np.testing.assert_allclose(dm.Simplex(sizes=sizes).nearest(row[None])[0], expected, atol=1e-12)


def coupled(k):
    """min of the sum of q_k |own_k - target_k|^2 / 2, with the q-weighted sum of own_k at zero."""

    def gradients(own, price, batch):
        return own - TARGETS[k] + price, own

    return dm.Local(gradients=gradients, rows=k + 1, starts={"own": np.full((2, 3), k)})


COUPLED = {
    "own": dm.Variable(np.zeros((2, 3)), private=True),
    "price": dm.Variable(np.zeros((2, 3)), maximise=True, step=0.5),
}


@pytest.mark.parametrize("kind", [dm.DOL, dm.Extragradient, dm.DAGDA])
def test_private_variables_under_a_coupling_constraint(kind, tmp_path):
    problem, algorithm = dm.Custom(coupled, variables=COUPLED), kind(0.1, tracking=True)
    result = solve(problem, algorithm, out=tmp_path / "run")
    price = np.average(TARGETS, axis=0, weights=np.arange(1, 6))
    np.testing.assert_allclose(result.variables["price"], price, atol=1e-8)
    np.testing.assert_allclose(result.variables["own"], TARGETS - price, atol=1e-8)
    saved = np.load(tmp_path / "run" / "solution.npz")
    np.testing.assert_equal(saved["variables/own"], result.variables["own"])

    options = {"tol": 1e-10, "verbose": False}
    dm.solve(problem, algorithm, directed_matrix(), steps=7, out=tmp_path / "cut", **options)
    resumed = dm.resume(tmp_path / "cut", problem, steps=result.steps, verbose=False)
    np.testing.assert_equal(resumed.variables, result.variables)


def test_stationarity_counts_each_agents_private_residual():
    problem = dm.Custom(coupled, variables=COUPLED)
    found = dm.solve(problem, dm.DOL(0.1), directed_matrix(), steps=0, verbose=False).metrics
    shares, starts = np.arange(1, 6) / 15, np.arange(5.0)
    own = shares @ np.square(starts[:, None, None] - TARGETS).sum(axis=(1, 2))
    assert found["stationarity"] == pytest.approx(np.sqrt(own + 6 * (shares @ starts) ** 2))
    assert found["consensus"] == 0


def test_three_players_with_their_own_shapes():
    rng = np.random.default_rng(1)
    skew = rng.standard_normal((6, 6)) / 3
    matrix, offsets = np.eye(6) + skew - skew.T, TARGETS.reshape(5, 6)

    def agent(k):
        def gradients(a, b, c, batch):
            field = matrix @ np.r_[a, b.ravel(), c] - offsets[k]
            return field[0], -field[1:5].reshape(2, 2), field[5:]

        return dm.Local(gradients=gradients)

    players = dm.Variable(0.0), dm.Variable(np.zeros((2, 2)), maximise=True), dm.Variable([0.0])
    found = solve(dm.Custom(agent, variables=dict(zip("abc", players, strict=True)))).variables
    expected = np.linalg.solve(matrix, offsets.mean(axis=0))
    np.testing.assert_allclose(
        np.r_[found["a"], found["b"].ravel(), found["c"]], expected, atol=1e-8
    )


@pytest.mark.parametrize("executor", ["compiled", "torch"])
def test_an_objective_alone_takes_the_steps_of_its_gradients(executor, monkeypatch):
    torch = pytest.importorskip("torch")

    def problem(by_torch):
        def agent(k):
            def objective(x, y, shift):
                return torch.cosh(x - k - shift).sum() + x @ y - y @ y

            def gradients(x, y, shift):
                return np.sinh(x - k - shift) + y, x - 2 * y

            functions = {"objective": objective} if by_torch else {"gradients": gradients}
            return dm.Local(sample=lambda rng: rng.uniform(), **functions)

        return dm.Custom(agent, torch.zeros(2, dtype=torch.float64), np.ones(2), y_set=dm.Ball())

    options = {"network": directed_matrix(), "steps": 30, "verbose": False}
    expected = dm.solve(problem(False), dm.DOL(0.02), **options)
    monkeypatch.setenv("DOLMPI_EXECUTOR", executor)
    found = dm.solve(problem(True), dm.DOL(0.02), **options)
    np.testing.assert_allclose(found.iterates, expected.iterates, rtol=0, atol=1e-12)
    assert found.metrics == pytest.approx(expected.metrics)


PAIR = dm.Local(lambda x, y, _: x, lambda x, y, _: y)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: dm.Local(lambda x, _: x), "needs grad_x and grad_y, or else"),
        (lambda: dm.Custom(lambda k: PAIR, 0.0), "gradients=lambda x, batch"),
        (lambda: dm.Custom(coupled), "needs x0"),
        (lambda: dm.Custom(coupled, 0.0, variables=COUPLED), "takes the place of"),
        (lambda: dm.Custom(coupled, variables={"own": 1}), "must be a dict such as"),
        (lambda: dm.Custom(coupled, variables={"own": COUPLED["own"]}), "no variable is shared"),
        (lambda: dm.Custom(coupled, 0.0, 0.0), "unknown variable 'own'"),
        (lambda: dm.Custom(lambda k: dm.Local(gradients=lambda x, y, _: x), 0, 0), "a tuple, with"),
        (lambda: dm.Custom(lambda k: dm.Local(gradients=abs, sets={"x": "ball"}), 0), "private"),
        (lambda: nearest(dm.Simplex(sizes=(2, 3))), "add up to 6"),
        (lambda: nearest(dm.L1(-1)), "not negative"),
        (lambda: nearest(lambda v: v), "pass dolmpi.Prox"),
        (lambda: nearest(dm.Prox(lambda v, step: v[0])), r"returned shape \(3,\)"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(dm.InputError, match=message):
        solve(build())
