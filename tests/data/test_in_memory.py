"""Tables in memory give what their files give, and `test = 0.2` holds rows out at each site."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from dolmpi.data.encoding import as_matrix
from dolmpi.data.holdout import held_out
from dolmpi.errors import InputError


def digests(datasets):
    return [digest for dataset in datasets for digest in dataset.digests]


def polars(frame):
    return pytest.importorskip("polars").from_arrow(pa.Table.from_pandas(frame))


FORMS = {
    "pandas": lambda frame: frame,
    "categories": lambda frame: frame.astype({"city": "category", "age": "Int64"}),
    "polars": polars,
    "arrow": pa.Table.from_pandas,
    "batch": pa.RecordBatch.from_pandas,
    "dict": lambda frame: frame.to_dict("list"),
    "pair": lambda frame: (frame.drop(columns="bought"), frame.bought),
    "further columns": lambda frame: (frame.iloc[:, :2], frame.iloc[:, 2:]),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_in_memory_is_encoded_and_split_as_its_file(form, people, on_ranks, tmp_path):
    people.loc[5, "city"] = people.loc[9, "bought"] = None
    people.to_csv(tmp_path / "people.csv", index=False)
    before, keys = people.copy(), {"label": "bought", "split": "dirichlet", "test": 0.2}
    expected = on_ranks(1, tmp_path / "people.csv", **keys)
    for ranks in (1, 3):
        found = on_ranks(ranks, FORMS[form](people), **keys)
        assert digests(found) == digests(expected)
        assert found[0].encoding.to_json() == expected[0].encoding.to_json()
    pd.testing.assert_frame_equal(people, before)


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.coo_array])
def test_a_matrix_in_memory_is_encoded_as_its_file(form, loaded, tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 6)) * (rng.random((40, 6)) < 0.3), rng.integers(2, size=40)
    if sparse.issparse(given := form(X)):
        parts = {name: getattr(given.tocsr(), name) for name in ("data", "indices", "indptr")}
        np.savez(tmp_path / "X.npz", **parts, shape=X.shape, y=y)
    else:
        np.savez(tmp_path / "X.npz", X=given, y=y)
    found = loaded((given, y), 3, test=(X[:5], pd.Series(y[:5], name="outcome")))
    assert found.test_rows == 5
    assert found.digests == loaded(tmp_path / "X.npz", 3).digests
    assert np.array_equal(sparse.coo_array(given).toarray(), X)


def test_a_list_of_tables_is_a_file_for_each_agent(people, on_ranks, tmp_path):
    parts = [people[:10], people[10:45], people[45:]]
    for agent, part in enumerate(parts):
        part.to_csv(tmp_path / f"{agent}.csv", index=False)
    keys = {"agents": 3, "label": "bought", "test": 0.25}
    expected = on_ranks(1, tmp_path / "{agent}.csv", **keys)
    assert expected[0].counts.tolist() == [7, 26, 11]
    for ranks in (1, 2, 3):
        assert digests(on_ranks(ranks, parts, **keys)) == digests(expected)


def test_held_out_rows_are_the_rest_and_leave_no_trace_in_the_encoding(people, loaded):
    people["age"] = np.arange(60.0) ** 2
    data = loaded(people, 3, label="bought", split="city", test=0.2)
    age = data.encoding.features.numeric[0]
    train, test = (
        np.rint(as_matrix(shard.features)[:, 0] * age.scale + age.centre)
        for shard in (data.train, data.test)
    )
    assert sorted([*train, *test]) == people.age.tolist()
    assert age.mean == pytest.approx(train.mean())
    sizes = people.city.value_counts()[data.site_names].to_numpy()
    assert np.diff(data.test.bounds).tolist() == np.rint(0.2 * sizes).tolist()
    cities = people.set_index("age").city[test].tolist()
    assert cities == np.repeat(data.site_names, np.diff(data.test.bounds)).tolist()


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=200),
    st.floats(0.01, 0.99),
)
@settings(max_examples=60, deadline=None, derandomize=True)
def test_each_class_at_each_site_gives_its_share_and_keeps_a_row(rows, share):
    owners, classes = np.array(rows).T
    is_held = held_out(share, [0], owners, classes)
    assert set(owners[~is_held]) == set(owners) and set(classes[~is_held]) == set(classes)
    for cell in set(rows):
        own = is_held[(owners == cell[0]) & (classes == cell[1])]
        assert abs(own.sum() - share * len(own)) < 2


TWO = pd.DataFrame({"a": [1, 2], "y": [0, 1]})


@pytest.mark.parametrize(
    ("data", "keys", "cause"),
    [
        (None, {}, "data must be a path, a table"),
        ([[1, 2], [3, 4]], {}, "data must be a path, a table"),
        (TWO, {"test": [0.2]}, "test must be a path, a table"),
        (TWO, {"test": 20}, "test must be below 1"),
        (TWO, {"test": 0.2}, "holds out none of the 2 rows"),
        (TWO[:0], {}, "the table has no rows"),
        (np.eye(3), {}, "holds features but no labels"),
        ((np.eye(3), [0, 1]), {}, "has 3 rows, but label has 2"),
        ((np.eye(2), np.eye(2)), {}, "one value for each row"),
        ((1j * np.eye(2), [0, 1]), {}, "real numbers"),
        ((TWO, TWO), {}, "several agents as a list"),
        ({"a": [1, 2], "y": [0]}, {}, "column 'y' must have one value for each row"),
        ([TWO, TWO], {}, "2 tables for 1 agent"),
    ],
)
def test_bad_tables_are_refused_by_cause(data, keys, cause, loaded):
    with pytest.raises(InputError, match=cause):
        loaded(data, **keys)
