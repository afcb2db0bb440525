import gzip

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from sklearn.metrics import roc_auc_score

from dolmpi.data.encoding import Encoding, as_matrix
from dolmpi.errors import InputError, InputWarning


def features(dataset):
    return as_matrix(dataset.train.features)


def by_pandas(people):
    numbers = people[["age", "net income"]]
    scaled = ((numbers - numbers.mean()) / numbers.std(ddof=0)).fillna(0)
    return np.hstack([scaled, pd.get_dummies(people["city"])])


def best_auc(train, test):
    def design(shard):
        matrix = scipy.sparse.csr_array(as_matrix(shard.features))
        return scipy.sparse.hstack([matrix, np.ones((matrix.shape[0], 1))]).tocsr()

    a = design(train)
    balance = 1 / np.where(train.target > 0, sum(train.target > 0), sum(train.target < 0))
    b = a.multiply(balance[:, None])  # class-balanced least squares has the AUC loss's direction
    weights = np.linalg.lstsq((b.T @ a).toarray(), b.T @ train.target, rcond=1e-12)[0]
    return roc_auc_score(test.target, design(test) @ weights)


def test_public_tables_allow_their_best_auc(public_data, loaded):
    tables = public_data / "tables"
    penguins = loaded(tables / "penguins.csv", 4, label="sex")
    assert penguins.counts.sum() == 333
    assert best_auc(penguins.train, penguins.train) == pytest.approx(0.977, abs=1e-3)
    heart = loaded(tables / "heart_scale", 4)
    assert best_auc(heart.train, heart.train) == pytest.approx(0.9276, abs=1e-4)
    adult = loaded(tables / "a9a.train", 10, test=tables / "a9a.test")
    assert set(np.unique(adult.train.features.values)) == {1.0}
    assert best_auc(adult.train, adult.test) == pytest.approx(0.8998, abs=1e-4)


def csv(frame, **options):
    return frame.to_csv(**{"index": False} | options)


def restyled(frame, style):
    return csv(frame.assign(**{"net income": frame["net income"].map(style, na_action="ignore")}))


SAVED = {
    "plain": csv,
    "index": lambda f: csv(f, index=True),
    "german": lambda f: "\ufeffsep=;\r\n" + csv(f, sep=";", decimal=",", lineterminator="\r\n"),
    "tabs": lambda f: csv(f, sep="\t", na_rep="N/A"),
    "spaces": lambda f: csv(f, sep=" ", na_rep="NA"),
    "padded": lambda f: csv(f, quoting=2, na_rep="?").replace(",", ", "),
    "titles": lambda f: "Sales,,,\nExported,2024,,\n,,,\n" + csv(f) + ",,,\nTotal,9,,\n,,,\n",
    "comments": lambda f: "# a, b\n" + csv(f).replace("\n", "\n  \n# later\n", 2),
    "joined": lambda f: csv(f[:25]) + csv(f[25:]),
    "savetxt": lambda f: "# " + csv(f),
    "footnote": lambda f: "Exported,2024\nBy,me\n" + csv(f) + "\nSource: our shop\n",
    "R": lambda f: csv(f, sep="\t", index=True, index_label=False, na_rep="NA"),
    "margins": lambda f: "".join(f",{line},,\n" for line in csv(f).splitlines()),
    "units row": lambda f: csv(f).replace("\n", "\nyears,EUR,,\n", 1),
    "case": lambda f: csv(f).replace("Oslo", " OSLO", 3).replace("yes", "TRUE", 4).upper(),
    "money": lambda f: restyled(f, "${:,.2f}".format),
    "units": lambda f: restyled(f, "{} EUR".format),
    "quoted commas": lambda f: csv(f, decimal=","),
}


@pytest.mark.parametrize("style", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(from_text, people, style):
    dataset = from_text(SAVED[style](people), label="bought")
    np.testing.assert_allclose(features(dataset), by_pandas(people), atol=1e-12)
    assert np.array_equal(dataset.train.target > 0, people["bought"] == "yes")


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("kind", ["csv", "headerless", "parquet", "npz"])
def test_every_format_of_named_columns(tmp_path, loaded, people, kind, zipped):
    path = tmp_path / "table"
    with path.open("wb") as file:
        if kind == "npz":
            np.savez(file, **{name: np.array(cells.tolist()) for name, cells in people.items()})
        elif kind == "parquet":
            people.astype({"city": "category"}).to_parquet(file, row_group_size=25)
        else:
            people.to_csv(file, index=False, header=kind == "csv")
    if zipped:
        path.write_bytes(gzip.compress(path.read_bytes()))
    dataset = loaded(path, label=4 if kind == "headerless" else "bought")
    np.testing.assert_allclose(features(dataset), by_pandas(people), atol=1e-12)


@pytest.mark.parametrize("kind", ["npz", "csr", "libsvm from 0", "libsvm from 1"])
def test_every_format_of_matrices(tmp_path, loaded, kind):
    rng = np.random.default_rng(0)
    x, y, path = rng.normal(2000, 3, (30, 4)), rng.normal(7, 2, 30), tmp_path / "table.npz"
    if kind == "npz":
        np.savez(path, X=x, y=y)
    elif kind == "csr":
        c = scipy.sparse.csr_array(x)
        np.savez(path, data=c.data, indices=c.indices, indptr=c.indptr, shape=c.shape, y=y)
    else:
        dump_svmlight_file(x, y, str(path), zero_based=kind.endswith("0"))
    dataset = loaded(path)
    np.testing.assert_allclose(features(dataset), (x - x.mean(0)) / x.std(0), atol=1e-9)
    np.testing.assert_allclose(dataset.train.target, (y - y.mean()) / y.std(), atol=1e-9)
    assert (dataset.encoding.label.mean, dataset.encoding.label.scale) == pytest.approx(
        (y.mean(), y.std())
    )
    saved = Encoding.from_json(dataset.encoding.to_json())
    for rows in (path, x, pd.DataFrame(x), scipy.sparse.csr_array(x)):
        np.testing.assert_allclose(saved.matrix(rows), features(dataset), atol=1e-9)


def test_unscaled_sparse_data_stays_sparse_and_is_well_conditioned(tmp_path, loaded):
    rng = np.random.default_rng(0)
    x = (rng.random((400, 20)) < 0.1) * rng.random((400, 20)) * np.logspace(-4, 6, 20)
    x[:, 0], x[:, 1] = rng.normal(1990, 5, 400), rng.random(400) < 0.7
    dump_svmlight_file(x, rng.integers(0, 2, 400), str(tmp_path / "x"), zero_based=False)
    (tmp_path / "new").write_text("2:1 25:3\n1:1990\n")
    dataset = loaded(tmp_path / "x")
    found = features(dataset).toarray()
    assert features(dataset).nnz == load_svmlight_file(tmp_path / "x")[0].nnz
    assert np.array_equal(found[:, 1], x[:, 1])
    assert np.linalg.cond(np.column_stack([found, np.ones(400)])) < 10
    with pytest.warns(InputWarning, match="left out 1 value"):
        assert dataset.encoding.matrix(tmp_path / "new").toarray()[:, 1].tolist() == [1, 0]


def test_useless_columns_are_dropped_and_named(from_text, people):
    extra = people.assign(
        customer_id=range(60), email=[f"u{k}@x.org" for k in range(60)], one=0.1, no=None, land="NZ"
    )
    dataset = from_text(csv(extra), label="bought")
    np.testing.assert_allclose(features(dataset), by_pandas(people), atol=1e-12)
    assert {
        "dropped as empty: no",
        "dropped as constant: one, land",
        "dropped as an identifier: customer_id, email",
        "filled missing numbers with the mean: net income (2)",
    } <= set(dataset.notes)


@pytest.mark.parametrize(
    "style", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%y", "%d %b %Y", "%Y-%m-%d %H:%M"]
)
def test_dates_become_days(from_text, style):
    days = np.arange(20) ** 2
    dates = (pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")).strftime(style)
    dataset = from_text(csv(pd.DataFrame({"when": dates, "y": days % 2})))
    np.testing.assert_allclose(features(dataset)[:, 0], (days - days.mean()) / days.std())


def test_a_rare_word_is_a_category_among_flags_and_a_gap_among_measurements(from_text):
    frame = pd.DataFrame({"flag": ["no"] * 97 + ["maybe"] * 3, "x": [*range(90), *["lost"] * 10]})
    dataset = from_text(csv(frame.assign(y=[0, 1] * 50)))
    assert dataset.encoding.feature_names == ["x", "flag=no", "flag=maybe"]
    assert "filled missing numbers with the mean: x (10, text among them)" in dataset.notes


def test_an_outlier_is_bounded_without_bending_the_column(from_text):
    x = np.append(np.arange(999.0), 1e7)
    found = features(from_text(csv(pd.DataFrame({"x": x, "y": x % 2}))))[:, 0]
    assert found.max() == pytest.approx(10)
    assert np.corrcoef(found, x)[0, 1] == pytest.approx(1)


def test_many_categories_are_stored_sparse(from_text):
    frame = pd.DataFrame({"x": np.arange(200) % 2, "zip": np.arange(200) % 40, "y": [0, 1] * 100})
    found = features(from_text(csv(frame), categorical="zip"))
    expected = np.column_stack([2 * frame["x"] - 1, pd.get_dummies(frame["zip"])])
    assert np.array_equal(found.toarray(), expected)


@pytest.mark.parametrize(
    ("negative", "positive"),
    [("0", "1"), ("2", "10"), ("-", "+"), ("No", "Yes"), ("not fraud", "fraud"), ("B", "M")],
)
def test_which_class_is_positive(from_text, negative, positive):
    text = f"x,y\n1,{positive}\n2,{negative}\n3,{negative}\n4,\n"
    assert from_text(text).train.target.tolist() == [1, -1, -1]
    assert from_text(text, positive=negative).train.target.tolist() == [-1, 1, 1]


def test_one_class_against_the_rest(from_text, people):
    dataset = from_text(csv(people), label="City", positive="oslo")
    assert dataset.encoding.classes == ["not Oslo", "Oslo"]
    assert dataset.positive_share == (people["city"] == "Oslo").mean()


@pytest.mark.filterwarnings("ignore:.* has missing values")
def test_new_rows_get_the_training_encoding(tmp_path, from_text, people):
    encoding = Encoding.from_json(from_text(csv(people), label="bought").encoding.to_json())
    expected = by_pandas(people)[:5]
    new = people[:5].drop(columns="bought")
    new.loc[0, "city"], expected[0, 2:] = "Quito", 0
    new.iloc[:, ::-1].rename(columns=str.upper).to_csv(tmp_path / "named.csv", sep=";")
    new.to_csv(tmp_path / "bare.csv", index=False, header=False)
    for rows in (new, new.to_numpy(), tmp_path / "named.csv", tmp_path / "bare.csv"):
        with pytest.warns(InputWarning, match="1 cell read as missing: 'Quito'"):
            np.testing.assert_allclose(encoding.matrix(rows), expected, atol=1e-12)
    assert encoding.feature_names == [
        "age",
        "net income",
        "city=Lima",
        "city=New York",
        "city=Oslo",
    ]
    with pytest.raises(InputError, match="lacks columns that the model uses: age"):
        encoding.encode(new.drop(columns="age"))
    with pytest.raises(InputError, match="'age' should hold a number, not 'old'"):
        encoding.encode(new.assign(age="old"))


def test_text_that_looks_like_a_comment_is_kept(from_text):
    text = 'tag,y\n#1,0\n# 2,1\n# a note\n"a\n# b",0\n#1,1\n'
    dataset = from_text(text)
    assert dataset.counts.sum() == 4
    assert dataset.encoding.feature_names == ["tag=# 2", "tag=#1", "tag=a # b"]


def test_a_test_file_may_bring_new_categories_and_columns(tmp_path, from_text, people):
    (tmp_path / "test.csv").write_text(csv(people.assign(city="Quito", extra=1)))
    dataset = from_text(csv(people), label="bought", test=tmp_path / "test.csv")
    expected = by_pandas(people) * [1, 1, 0, 0, 0]
    np.testing.assert_allclose(as_matrix(dataset.test.features), expected, atol=1e-12)


@pytest.mark.parametrize(("train", "new"), [(0, 1), (1, 0)])
def test_new_rows_with_another_index_base_are_refused(tmp_path, from_text, train, new):
    encoding = from_text(f"1 {train}:1 {train + 1}:2\n0 {train}:3 {train + 1}:1\n").encoding
    (tmp_path / "new").write_text(f"1 {new}:1 {new + 1}:2\n")
    with pytest.raises(InputError, match=f"numbers its features from {new}"):
        encoding.encode(tmp_path / "new")


@pytest.mark.parametrize("kind", ["parquet", "npz"])
def test_a_table_of_many_blocks(tmp_path, loaded, kind):
    rng = np.random.default_rng(0)
    x, y = rng.normal(1e6, 2, (22_000, 100)), np.arange(22_000)
    x[5, 7] = np.nan
    if kind == "npz":
        np.savez(tmp_path / "x.npz", X=x, y=y)
    else:
        pd.DataFrame(x).add_prefix("x").assign(y=y).to_parquet(tmp_path / "x.parquet")
    dataset = loaded(tmp_path / f"x.{kind}", 7)
    rows = (dataset.train.target * y.std() + y.mean()).round().astype(int)
    expected = np.nan_to_num((x - np.nanmean(x, 0)) / np.nanstd(x, 0))
    assert abs(features(dataset) - expected[rows]).max() < 1e-7


def test_the_decimal_option_settles_doubt(from_text):
    text = 'x,y\n"1,250",0\n7,1\n'
    assert features(from_text(text, decimal=".", scale=False)).tolist() == [[1250], [7]]
    assert features(from_text(text, decimal=",", scale=False)).tolist() == [[1.25], [7]]


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("", {}, "is empty"),
        ("x,y\n", {}, "no rows"),
        ('[{"x": 1, "y": 0}]', {}, "is JSON"),
        ("a,b\n1,0\n2,1\n", {}, "say which column"),
        ("a,sex\n1,0\n2,1\n", {"label": "sx"}, "did you mean 'sex'"),
        ("x,y\n1,0\n2,1\n", {"drop": ["z"]}, "unknown drop column 'z'"),
        ("x,y\n1,a\n2,b\n3,c\n", {}, r"more than two classes: a \(1\), b"),
        ("x,y\n1,a\n2,a\n", {}, "only the value 'a'"),
        ("x,y\n1,2\n2,high\n3,4", {"target": "number"}, "must hold numbers, not 'high'"),
        ("x,y\n1,0\n1,1\n", {}, "no column to learn from"),
        ("x,y\n1,0\n2,1,5\n3,0\n4,1\n", {}, "line 3: 3 cells, not 2"),
        ("x,z,y\n1,1,0\n2,1\n3,3,0\n4,4,1\n", {}, "line 3: 2 cells, not 3"),
        ("x,y\n" + "1,a\n2,b\n" * 150 + '3,"a\n4,b\n', {}, "quote in line 302 is never closed"),
        ("x,y\n" + "".join(f"1,{k}.5\n" for k in range(30)), {"target": "binary"}, "many numbers"),
        ('x,y\n"1,250",0\n7,1\n', {}, "could mean 1.25 or 1250"),
        ("x;y\n1.250;0\n7;1\n", {}, "could mean 1.25 or 1250"),
        ("x,y\n01/02/2024,0\n01/03/2024,1\n", {}, "day or the month first"),
        ("x,y\n13/02/2024,0\n14/02/2024,0\n01/13/2024,1\n", {}, "but the month in '01/13/2024'"),
        ("x,y\n1 kg,0\n2 kg,1\n3 kg,0\n400 g,1\n500 g,0\n", {}, "mixes the units g, kg"),
        ("1 1:2\n0 1:3\n1 2:x\n0 2:1\n", {}, "line 3: not `LABEL"),
        ("1 1:2\n0 999999999:3\n", {}, "the limit is"),
        ("x,y\n1,0\n2,1\n", {"agents": 3}, "too few for 3 agents"),
        ("x,y\n1,0\n2,1\n", {"split": "dirichelt"}, "split must be"),
        ("x,y\n1,0\n2,1\n3,1\n", {"split": "y", "agents": 3}, "would have no rows"),
    ],
)
def test_bad_tables_are_refused_by_name(from_text, text, keys, message):
    with pytest.raises(InputError, match=message):
        from_text(text, **keys)
