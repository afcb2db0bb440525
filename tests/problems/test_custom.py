"""`Custom` with plain Python functions, as users write them."""

import numpy as np
import pytest

import dolmpi as dm

RING = dm.Network("ring", agents=3)


def solve(grad_x, grad_y=lambda x, y, _: 1 - y, x0=(3, 4), y0=(5, 6), steps=200, **options):
    """By default, each player is drawn to 1."""
    problem = dm.Custom(lambda k: dm.Local(grad_x, grad_y), x0, y0, **options)
    return dm.solve(problem, dm.DOL(0.2), RING, steps=steps, verbose=False)


class Foreign:
    """As jax's arrays are: not numpy's, but convertible."""

    def __init__(self, values):
        self.values, self.shape = values, values.shape

    def __array__(self, dtype=None, copy=None):
        return self.values


class Attached:
    """As a torch tensor that is part of a graph."""

    def __init__(self, values):
        self.cpu = lambda: Foreign(values)
        self.detach = lambda: self


@pytest.mark.parametrize("form", [list, tuple, np.float32, Foreign, Attached])
def test_a_gradient_may_be_anything_that_holds_numbers(form):
    np.testing.assert_allclose(solve(lambda x, y, _: form(x - 1)).x, 1, atol=1e-9)


@pytest.mark.parametrize("shape", [(), (1,), (2, 3)])
@pytest.mark.parametrize("dtype", [int, np.float32, float])
def test_shapes_and_precision_are_kept(shape, dtype):
    real, seen = np.float32 if dtype is np.float32 else np.float64, set()

    def grad_x(x, y, _):
        seen.add((x.shape, x.dtype.type, isinstance(x, np.ndarray)))
        return x - 1

    result = solve(grad_x, x0=np.full(shape, 3, dtype), y0=np.full(2, 3, dtype))
    assert seen == {(shape, real, shape != ())}
    assert (result.x.shape, result.x.dtype) == (shape, real)
    np.testing.assert_allclose(result.x, 1, atol=1e-5)


def test_returning_an_input_or_a_reused_buffer_is_safe():
    buffer = np.empty(2)
    expected = solve(lambda x, y, _: y.copy(), lambda x, y, _: x.copy())
    for gradients in (
        (lambda x, y, _: y, lambda x, y, _: x),
        (lambda x, y, _: np.positive(y, buffer), lambda x, y, _: np.positive(x, buffer)),
    ):
        np.testing.assert_array_equal(solve(*gradients).iterates, expected.iterates)


def test_inputs_cannot_be_changed():
    with pytest.raises(ValueError, match="read-only") as caught:
        solve(lambda x, y, _: np.subtract(x, 1, out=x))
    assert caught.value.__notes__ == ["raised by agent 0"]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (None, "None"),
        (1.0, r"shape \(\)"),
        (np.ones((2, 1)), r"shape \(2, 1\)"),
        (np.ones(2, complex), "complex128 entries"),
        ({"w": 1}, "'dict'"),
        ([np.ones(2), np.ones(3)], "parts of unequal sizes"),
    ],
)
def test_a_wrong_gradient_is_named(value, message):
    with pytest.raises(dm.InputError, match=f"agent 0: grad_x returned {message}"):
        solve(lambda x, y, _: value)


def test_nan_is_never_a_result():
    assert solve(lambda x, y, _: np.where(x > 2, x, np.nan)).status == "diverged"
    problem = dm.Custom(lambda k: dm.Local(*[lambda x, y, _: [0, np.nan, 0][k]] * 2), 1, 1)
    with pytest.raises(dm.InputError, match="agent 1's gradient is not finite"):
        dm.solve(problem, network=RING)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x0": [1, np.nan]}, "x0 must .* finite"),
        ({"solution": 1}, "solution must be a tuple"),
        ({"metrics": lambda x, y: 1.0}, "must return a dict"),
        ({"metrics": lambda x, y: {"norm": x}}, "one number each"),
        ({"metrics": lambda x, y: {"step": 1}}, "records step itself"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(dm.InputError, match=message):
        solve(lambda x, y, _: x, **options)


def test_a_gradient_must_be_a_function():
    with pytest.raises(dm.InputError, match="agent 0: grad_x must be a function, not ndarray"):
        solve(np.ones(2))


def test_metrics_and_solution():
    ones = np.ones(2)
    result = solve(lambda x, y, _: x - 1, solution=(ones, ones), metrics=lambda x, y: {"a": x[0]})
    assert result.history["mse"][0] == pytest.approx(4 + 9 + 16 + 25)
    assert result.history["a"][[0, -1]] == pytest.approx([3, 1])


def test_a_step_calls_no_more_than_a_plain_loop_would():
    """A plain loop makes two calls and one draw a player, with or without noise."""
    calls = []

    def gradient(x, y, batch):
        calls.append(batch)
        return 0.0

    def count(sample):
        problem = dm.Custom(lambda k: dm.Local(gradient, gradient, sample, data="own"), 1, 1)
        calls.clear()
        dm.solve(problem, dm.DOL(0.1), steps=100, evaluate_every=100, verbose=False)
        return len(calls), len(set(calls))

    assert count(None) == (2 * 100 + 4, 1)
    assert count(lambda rng, data: (data, rng.random())) == (4 * 100 + 2, 2 * 100)


def test_a_spec_names_a_function_or_a_ready_problem(tmp_path):
    (tmp_path / "targets.py").write_text("def grad_y(x, y, _): return -y\n")
    (tmp_path / "mine.py").write_text(
        "import dolmpi as dm\nfrom targets import grad_y\n"
        "def make(Goal=1):\n"
        "    return dm.Custom(lambda k: dm.Local(lambda x, y, _: x - Goal - k, grad_y), 0, 0)\n"
        "ready = make(5)\n"
    )

    def run(section, **options):
        spec = f"steps = 200\n[problem]\n{section}\n[network]\nagents = 3"
        (tmp_path / "spec.toml").write_text(spec)
        return dm.run(tmp_path / "spec.toml", verbose=False, **options)

    assert run('kind = "mine.py:ready"').x == pytest.approx(6)
    assert run('kind = "mine.py:make"\nGoal = 2', out=tmp_path / "run").x == pytest.approx(3)
    assert dm.run(tmp_path / "run" / "spec.toml", verbose=False).x == pytest.approx(3)
    with pytest.raises(dm.InputError, match="did you mean 'make'"):
        run('kind = "mine.py:maek"')
