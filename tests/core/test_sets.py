import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import onto_simplex

import dolmpi as dm
from dolmpi.sets import as_set

vectors = st.lists(st.floats(-1e3, 1e3), min_size=1, max_size=30).map(np.array)


@given(vectors)
def test_simplex_projection_matches_root_finding(vector):
    expected = onto_simplex(vector) if len(vector) > 1 else [1.0]
    np.testing.assert_allclose(dm.Simplex().nearest([vector])[0], expected, atol=1e-10)


@given(vectors, st.sampled_from([dm.Box(-1, 2), dm.Box(lower=0), dm.Ball(3), dm.Simplex()]))
def test_no_point_of_the_set_is_nearer_than_the_projection(vector, rule):
    (nearest,) = rule.nearest([vector])
    others = rule.nearest(5 * np.random.default_rng(0).standard_normal((50, len(vector))))
    assert ((others - nearest) @ (vector - nearest)).max() <= 1e-8


def test_a_constrained_saddle_point_is_found():
    """(x - 2)^2 / 2 + x y - (y - 3)^2 / 2 has its free saddle point at (-0.5, 2.5)."""
    local = dm.Local(lambda x, y, _: x - 2 + y, lambda x, y, _: x - y + 3)
    problem = dm.Custom(lambda k: local, 0.0, 0.0, x_set=dm.Box(0, 0.75), y_set=dm.Ball(1))
    result = dm.solve(problem, tol=1e-10, verbose=False)
    assert result.status == "converged"
    assert (result.x, result.y) == pytest.approx((0.75, 1))


def test_sets_in_a_spec():
    assert as_set({"kind": "Box", "lower": 0}, "x_set") == dm.Box(0)
    assert as_set(dm.Ball(2).to_table(), "x_set") == dm.Ball(2)
    assert as_set("free", "x_set") is None
    with pytest.raises(dm.InputError, match="did you mean 'simplex'"):
        as_set("simplx", "x_set")


@pytest.mark.parametrize(
    ("rule", "cause"),
    [(dm.Simplex(), "positive"), (dm.Box(1, 0), "empty"), (dm.Box([0, 0, 0]), "one number or 2")],
)
def test_refusals(rule, cause):
    with pytest.raises(dm.InputError, match=cause):
        dm.solve(dm.Bilinear(size=2, x0=[0, 1], x_set=rule))
