import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dolmpi.data.agent_files import count_files
from dolmpi.data.encoding import as_matrix
from dolmpi.errors import InputError


def write(folder, texts):
    for agent, text in enumerate(texts):
        (folder / f"{agent}.csv").write_text(text)
    return folder / "{agent}.csv"


@pytest.fixture
def shards(tmp_path, people):
    """Unequal files that each hold one city or less, and differ in order, case and separator."""
    people = people.sort_values(["city", "bought"], ignore_index=True)
    people.to_csv(tmp_path / "all.csv", index=False)
    a, b, c, d = (people.iloc[rows] for rows in np.split(np.arange(60), [1, 8, 45]))
    texts = [
        a.to_csv(index=False),
        b.iloc[:, ::-1].to_csv(index=False).upper(),
        c.to_csv(sep=";", decimal=","),
        d.assign(bought=d["bought"] == "yes").to_csv(index=False, sep="\t"),
    ]
    return write(tmp_path, texts)


def test_own_files_are_encoded_like_the_pooled_table(shards, loaded):
    own = loaded(shards, 4, label="bought", group="city")
    pooled = loaded(shards.with_name("all.csv"), label="bought", group="city")
    np.testing.assert_allclose(own.train.features.values, pooled.train.features.values, atol=1e-12)
    assert np.array_equal(own.train.target, pooled.train.target)
    assert np.array_equal(own.train.groups, pooled.train.groups)
    assert own.counts.tolist() == [1, 7, 37, 15]
    assert own.positive_share == pooled.positive_share
    assert own.group_counts.tolist() == pooled.group_counts.tolist()


@pytest.mark.parametrize(
    ("data", "test", "split"),
    [
        ("{agent}.csv", "all.csv", "random"),
        ("{agent}.csv", "{agent}.csv", "random"),
        ("all.csv", "{agent}.csv", "random"),
        ("all.csv", "all.csv", "dirichlet"),
        ("all.csv", "all.csv", "age"),
    ],
)
def test_the_number_of_ranks_changes_no_bit(shards, on_ranks, data, test, split):
    def outcome(ranks):
        paths = {"data": shards.with_name(data), "test": shards.with_name(test)}
        found = on_ranks(ranks, **paths, label="bought", group="city", split=split)
        shared = {(d.encoding.to_json(), *d.notes, *d.counts, *d.group_counts) for d in found}
        tests = b"".join(d.test.features.values.tobytes() for d in found)
        return shared, [digest for d in found for digest in d.digests], tests

    assert outcome(1) == outcome(3) == outcome(4)


def test_no_row_leaves_its_rank(tmp_path, on_ranks):
    rng = np.random.default_rng(0)
    for agent in range(2):
        names = [f"secret{agent}-{row}" for row in range(5000)]
        frame = pd.DataFrame({"who": names, "x": rng.random(5000), "y": rng.integers(0, 2, 5000)})
        frame.to_csv(tmp_path / f"{agent}.csv", index=False)
    sent = []
    found = on_ranks(2, tmp_path / "{agent}.csv", 2, sent=sent, max_categories=10)
    assert found[0].encoding.feature_names == ["x"]
    assert b"secret" not in b"".join(sent)
    assert sum(map(len, sent)) < 10_000


def test_agents_agree_on_types_and_labels(tmp_path, on_ranks):
    texts = ["size,x,y\n1,,0\n2,,1\n", "size,x,y\n2.0,3,-1\nbig,5,+1\n"]
    first, second = on_ranks(2, write(tmp_path, texts), 2)
    assert first.encoding.feature_names == ["x", "size=1", "size=2", "size=big"]
    assert as_matrix(first.train.features).tolist() == [[0, 1, 0, 0], [0, 0, 1, 0]]
    assert as_matrix(second.train.features).tolist() == [[-1, 0, 1, 0], [1, 0, 0, 1]]
    assert first.train.target.tolist() == second.train.target.tolist() == [-1, 1]


def test_agents_agree_on_the_index_base(tmp_path, on_ranks):
    found = on_ranks(2, write(tmp_path, ["1 1:1\n1 4:1\n", "0 0:1\n0 1:1\n"]), 2)
    rows = np.vstack([as_matrix(dataset.train.features).toarray() for dataset in found])
    assert np.array_equal(rows, np.eye(5)[[1, 4, 0, 1]])


def test_files_may_be_numbered_from_one(tmp_path, on_ranks):
    for number in (1, 2):
        (tmp_path / f"site{number:02}.csv").write_text("x,y\n" + "1,0\n2,1\n" * number)
    assert on_ranks(2, tmp_path / "site{agent:02}.csv", 2)[0].counts.tolist() == [2, 4]
    assert count_files(tmp_path / "site{agent:02}.csv") == 2
    assert count_files(tmp_path / "site01.csv") == 0


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["x,y\n1,0\n2,1"], r"cannot read .*1\.csv"),
        (["x,y\n1,0\n2,1"] * 3, r"2\.csv would be left out"),
        (["x,y\n1,0\n2,1", "x,y\n1,\n"], r"1\.csv has no row with a value"),
        (["x,z,y\n1,1,0\n2,3,1", "x,y\n1,0\n"], r"1\.csv lacks columns .* has: z"),
        (["x,y\n1,0\n2,1", "x,y\n1,1\n2,2"], "more than two classes"),
        (["1 0:1 1:2\n0 0:2 1:1\n" * 9, "1 1:1 2:2\n" * 18], "from 0 and .* from 1"),
    ],
)
def test_files_that_disagree_are_named(tmp_path, on_ranks, texts, message):
    with pytest.raises(InputError, match=message):
        on_ranks(2, write(tmp_path, texts), 2, target="binary")


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    path = tmp_path_factory.mktemp("numbered") / "rows.csv"
    x = np.arange(120)
    pd.DataFrame({"x": x, "site": x % 12, "y": x % 3 == 0}).to_csv(path, index=False)
    return path


@settings(max_examples=20)
@given(st.integers(1, 12), st.sampled_from(["random", "dirichlet", "site"]), st.integers(0, 9))
def test_each_row_goes_to_one_agent_and_each_agent_has_rows(numbered, loaded, agents, split, seed):
    dataset = loaded(numbered, agents, split=split, seed=seed, concentration=0.01, scale=False)
    x, site = as_matrix(dataset.train.features).T
    assert sorted(x) == list(range(120))
    assert np.array_equal(dataset.train.target > 0, x % 3 == 0)
    assert dataset.counts.min() > 0
    if split == "site":
        assert sum(len(set(own)) for own in np.split(site, dataset.train.bounds[1:-1])) == 12


def test_a_smaller_concentration_skews_the_classes_more(numbered, loaded):
    def skew(concentration):
        dataset = loaded(numbered, 4, split="dirichlet", concentration=concentration)
        return np.std(dataset.positives / dataset.counts)

    assert skew(1000) < 0.05 < 0.2 < skew(0.1)


def test_a_rank_keeps_only_its_own_rows(numbered, on_ranks):
    for dataset in on_ranks(4, numbered):
        values = dataset.train.features.values
        assert values.size == 30 * 2
        assert not isinstance(values.base, np.ndarray) or values.base.size == values.size


def test_a_digest_changes_with_its_agents_rows_alone(tmp_path, loaded):
    before = loaded(write(tmp_path, ["x,y\n1,0\n2,1", "x,y\n1,0\n2,1"]), 2).digests
    after = loaded(write(tmp_path, ["x,y\n1,0\n2,1", "x,y\n1,1\n2,0"]), 2).digests
    assert [old == new for old, new in zip(before, after, strict=True)] == [True, False]


def test_ranks_that_read_nothing_import_no_reader():
    script = (
        "import sys, dolmpi.readers.text; assert 'numba' not in sys.modules;"
        "import dolmpi.data.dataset;"
        "assert not {'pandas', 'pyarrow', 'sklearn', 'scipy.sparse'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 0
