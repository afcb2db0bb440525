"""Rows to test or predict: each gives one row, and no cell goes missing unannounced."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dolmpi.data.encoding import Encoding, as_matrix
from dolmpi.errors import InputError, InputWarning

HEADER = "name,amount,day\n"
TRAINING = """name,amount,day,label
Alpha,10,20/01/1970,no
Total,20,02/01/1970,yes
Alpha,30,03/01/1970,yes
Beta,20,03/01/1970,no
"""
MEAN_AMOUNT = 20


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("rows")


@pytest.fixture(scope="module")
def encoded(folder, loaded):
    """The features of new rows, which start with amount and day, and what was announced."""

    def encode(rows, training=TRAINING, **keys):
        (folder / "train.csv").write_text(training)
        saved = loaded(folder / "train.csv", scale=False, **keys).encoding.to_json()
        if isinstance(rows, str):
            (folder / "new.csv").write_text(rows)
            rows = folder / "new.csv"
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", InputWarning)
            return Encoding.from_json(saved).matrix(rows), "\n".join(str(w.message) for w in caught)

    return encode


@pytest.mark.parametrize(
    ("dates", "days"),
    [(["01/02/1970", "01/13/1970"], [1, 12]), (["01/02/1970", "01/03/1970"], [31, 59])],
    ids=["its own", "training's"],
)
def test_dates_take_the_order_that_their_file_shows(encoded, folder, loaded, dates, days):
    rows = "".join(f"Alpha,5,{date},no\n" for date in dates)
    assert encoded("name,amount,day,label\n" + rows)[0][:, 1].tolist() == days
    test = loaded(folder / "train.csv", test=folder / "new.csv", scale=False).test
    assert as_matrix(test.features)[:, 1].tolist() == days


def test_agents_files_may_differ_in_the_order_of_dates(tmp_path, loaded):
    (tmp_path / "0.csv").write_text("d,y\n02/01/1970,0\n13/01/1970,1\n14/01/1970,1\n")
    (tmp_path / "1.csv").write_text("d,y\n01/02/1970,0\n01/13/1970,1\n")
    train = loaded(tmp_path / "{agent}.csv", 2, scale=False).train
    assert train.features.values.tolist() == [1, 12, 13, 1, 12]


@pytest.mark.parametrize(
    ("rows", "amounts", "note"),
    [
        ("Alpha,1,\nBeta,2,\nTotal,9,", [1, 2, 9], ""),
        ("Alpha,1,\nBeta,2,\nTotal,3,1970-01-01", [1, 2, 3], ""),
        ("Alpha,1,\nTotal,1,", [1, 1], ""),
        ("Alpha,1,\nBeta,2,\n,,\nTotal,3,", [1, 2], "left out the row of totals"),
        ("Alpha,unknown,\nBeta,2,\nBeta,3,", [MEAN_AMOUNT, 2, 3], "1 cell read as missing: 'unk"),
        ("Alpha,,\n,,\nBeta,2,\nNA,NA,NA\n", [MEAN_AMOUNT] * 2 + [2, MEAN_AMOUNT], "amount .3."),
        (
            "Alpha,inf,\nBeta,#DIV/0!,\nBeta,1,",
            [MEAN_AMOUNT] * 2 + [1],
            "missing values: amount .2.",
        ),
        ("Alpha,1,\n,,\n,,\n", [1], "left out 2 empty rows"),
        ("Alpha,1,\n" + HEADER + "Beta,2,", [1, 2], "left out repeats of the header"),
        ("Alpha,1,\nBeta,2,\nSource: us", [1, 2], "left out the footnotes .* line 5"),
        ("7,1,\n# 8,2,\n9,3,", [1, 3], "left out rows that start with # .* line 4"),
        ("Gamma,1,\nGamma,2,", [1, 2], "'name' has new .* 2 cells read as missing: 'Gamma'"),
        ("Alpha,1,1970-01-01\nBeta,2,31/02/1970", [1, 2], "read as missing: '31/02/1970'"),
    ],
)
def test_each_row_gives_a_row_or_a_note(encoded, rows, amounts, note):
    features, notes = encoded("A title\n" + HEADER + rows)
    assert features[:, 0].tolist() == amounts
    assert re.search(note, notes) and ("left out" in notes) == ("left out" in note)


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["Alpha", "Total", "# 1", "a b", "", "7b"]),
            st.sampled_from(["1.5", "20", "NA", "?", "lost"]),
        ),
        max_size=5,
    ),
    st.sampled_from(",;\t"),
)
def test_any_rows_keep_their_places(encoded, rows, separator):
    rows = [("name", "amount"), *rows, ("Beta", "4")]
    text = "".join(f"{name}{separator}{amount}\n" for name, amount in rows)
    features, notes = encoded(text, drop=["day"])
    known = {"1.5": 1.5, "4": 4}
    assert features[:, 0].tolist() == [known.get(amount, MEAN_AMOUNT) for _, amount in rows[1:]]
    assert ("'lost'" in notes) == ("lost" in text)


def test_clean_rows_need_no_note(encoded):
    assert encoded(TRAINING)[1] == ""


def test_a_row_of_units_is_left_out_if_training_had_it(encoded):
    rows = HEADER + ",EUR,\nAlpha,1,\nBeta,2,"
    assert len(encoded(rows, TRAINING.replace("\n", "\n,EUR,,\n", 1))[0]) == 2
    assert len(encoded(rows)[0]) == 3


@pytest.mark.parametrize(
    ("text", "amounts"),
    [
        ("amount\n1\n\n3\n\n", [1, MEAN_AMOUNT, 3]),
        ('amount\n""\n1,5\n""\n', [MEAN_AMOUNT, 1.5, MEAN_AMOUNT]),
        ("Sales, by day\namount\n1\n3", [1, 3]),
        ("amount\n\n1\n\n3\n\n", [1, 3]),
        ("1\n\n3\n4", [1, MEAN_AMOUNT, 3, 4]),
    ],
)
def test_a_single_column_keeps_its_empty_cells(encoded, text, amounts):
    assert encoded(text, drop=["name", "day"])[0][:, 0].tolist() == amounts


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (HEADER + "Alpha,1,13/01/1970\nAlpha,1,01/14/1970", "but the month in '01/14/1970'"),
        (HEADER + "Alpha,1,19700101\nAlpha,1,19700102", "date, not '19700101'"),
        (HEADER + "Alpha,5k,\nAlpha,300,", "is in k, but the model's has no unit"),
        (HEADER + "Alpha,1970-01-01,", "should hold a number, not dates"),
        (pd.DataFrame({"name": ["Beta"], "amount": [[1, 2]], "day": None}), "lacks .* amount"),
    ],
)
def test_a_column_of_another_type_is_refused(encoded, rows, cause):
    with pytest.raises(InputError, match=cause):
        encoded(rows)


def test_a_model_of_a_matrix_announces_what_it_cannot_use(encoded):
    training = "1 1:2 2:1\n0 1:4 2:5\n"
    features, notes = encoded("1,2\n3,lost\n5,6\n", training)
    assert features.tolist() == [[1, 2], [3, 3], [5, 6]] and "'lost'" in notes
    assert "has 1 missing value" in encoded(np.array([[1, np.inf]]), training)[1]
    assert "left out 1 value" in encoded("1:2 9:1\n", training)[1]


def test_an_unlabelled_libsvm_row_of_zeros_is_a_row(encoded):
    features, _ = encoded("1:2\n\n2:3\n\n", "1 1:2 2:1\n0 1:4 2:5\n")
    assert features.tolist() == [[2, 0], [0, 0], [0, 3]]


def test_a_test_files_gaps_are_in_the_runs_notes_on_every_rank(tmp_path, on_ranks):
    (tmp_path / "train.csv").write_text(TRAINING)
    (tmp_path / "test.csv").write_text(TRAINING.replace("30", "3O0"))
    for dataset in on_ranks(2, tmp_path / "train.csv", 2, test=tmp_path / "test.csv"):
        assert dataset.notes[-2].endswith("1 cell read as missing: '3O0'")
        assert np.isfinite(dataset.test.features.values).all()
