from fractions import Fraction

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from dolmpi.data.moments import Moments

LARGEST = np.finfo(float).max


@given(st.lists(st.floats(-1e6, 1e6) | st.sampled_from([np.nan, np.inf]), max_size=300))
@example([1e9 + step for step in range(200)])
@example([1e306] + [1.0, 2.0] * 500)
@example([LARGEST, -LARGEST, 1.0, 2.0])
def test_a_columns_moments_match_exact_arithmetic(column):
    found = Moments.of([np.array(column, float)])
    known = [Fraction(value) for value in column if np.isfinite(value)]
    assert found.known[0] == len(known)
    if known:
        mean = sum(known) / len(known)
        squares = sum((value - mean) ** 2 for value in known)
        assert (found.low[0], found.high[0]) == (min(known), max(known))
        assert abs(Fraction(found.mean[0]) - mean) <= max(1, *map(abs, known)) / 10**13
        assert found.squares[0] == (pytest.approx(float(squares)) if squares < LARGEST else np.inf)
