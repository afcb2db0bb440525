"""Under a launcher, ranks pass the same table, or each its own rows."""

import numpy as np
import pytest
from problems.tables import customers

import dolmpi as dm

pytestmark = pytest.mark.mpi


def test_the_same_table_is_shared_out_and_different_ones_are_the_agents(world, alone):
    frame, network = customers().drop(columns="spent"), dm.Network("ring", agents=world.size)
    parts = [frame[rank :: world.size] for rank in range(world.size)]
    keys = {"label": "bought", "group": "region", "test": 0.2}
    for given, whole in [(frame, frame), (parts[world.rank], parts if world.size > 1 else frame)]:
        spread = dm.solve(dm.RobustLogistic(data=given, **keys), verbose=False)
        single = dm.solve(
            dm.RobustLogistic(data=whole, **keys), None, network, verbose=False, comm=alone
        )
        assert spread.model.coefficients == single.model.coefficients
        np.testing.assert_equal([spread.sites, spread.groups], [single.sites, single.groups])


def test_an_estimator_pools_ranks_that_each_lack_a_class(world, alone):
    if world.size != 2:
        pytest.skip("scikit-learn is slow to load on many ranks, and one has nothing to pool")
    frame = customers().sort_values("region")
    X, y, groups = frame[["age", "income", "town"]], frame.region, frame.bought
    own = np.array_split(np.arange(len(X)), world.size)[world.rank]
    spread = dm.RobustClassifier(tol=1e-6).fit(X.iloc[own], y.iloc[own], groups.iloc[own])
    single = dm.RobustClassifier(tol=1e-6, comm=alone).fit(X, y, groups)
    assert spread.predict_proba(X) == pytest.approx(single.predict_proba(X), abs=1e-3)
    with pytest.raises(ValueError, match="y contains NaN"):
        dm.RobustRegressor().fit(X, frame.spent * (np.nan if world.rank == world.size - 1 else 1))
