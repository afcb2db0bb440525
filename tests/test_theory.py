import numpy as np
import pytest

from dolmpi.comm.world import World
from dolmpi.studies import theory

HORIZONS = np.array([1000, 4000, 16000])


def test_the_claims_hold_on_a_short_study(tmp_path):
    rows, figures = theory.reproduce(World(), tmp_path, HORIZONS.tolist(), trials=3)
    lemma, first, *second = (row["measured"] for row in rows)
    assert all(row["holds"] != "no" for row in rows)
    assert 1.5 < lemma < 2.1  # the true order is 2
    assert first == pytest.approx(-0.5, abs=0.01)
    assert 0 < max(second) < 0.1
    assert (tmp_path / f"{figures[0]}.png").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("powers", "share", "verdicts"),
    [((1.2, -0.6), 0.5, ["yes"] * 4), ((0.8, -0.4), 2.0, ["no", "no", "no", "yes"])],
)
def test_verdicts_follow_the_measurements(powers, share, verdicts):
    scatter = 1 + 0.01 * np.random.default_rng(0).standard_normal((4, 6, 3))
    mu_y, primal = np.tile(HORIZONS**-0.5, (6, 1)), HORIZONS ** powers[1]
    exact = mu_y[0] ** powers[0], primal, primal * [0.1, share, 0.1], primal / 4
    rows = theory.judge(HORIZONS, theory.Measures(mu_y, *(scatter * np.array(exact)[:, None])))
    assert [row["holds"] for row in rows] == verdicts
    assert [row["measured"] for row in rows] == pytest.approx([*powers, share, 0.25], rel=0.02)
    assert rows[0]["standard_error"] == pytest.approx(0.01 / 6**0.5 / 0.98, rel=0.7)
