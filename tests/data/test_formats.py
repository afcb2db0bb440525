"""Workbooks, Parquet's types and folders, ARFF, and text that is not UTF-8."""

import gzip
import os
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dolmpi.data.encoding import as_matrix
from dolmpi.errors import InputError
from dolmpi.readers.formats import read_table
from dolmpi.spec.file import read_spec

SITES = pd.DataFrame(
    {"größe": [1.125, 2, 3, 4], "site": ["Köln", "Köln", "Málaga", "Málaga"], "label": [0, 0, 1, 1]}
)
ARFF = """% sizes
@RELATION r
@attribute größe integer
@attribute 'site' {Köln, 'Málaga'}
@attribute label {0,1}
@data
1.125, Köln, 0
2,Köln,0
% a comment
3,'Málaga',1
4,Málaga,1
"""
WRITERS = {
    "cp1252": lambda path: SITES.to_csv(path, index=False, encoding="cp1252"),
    "utf-16": lambda path: SITES.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "gzip": lambda path: path.write_bytes(gzip.compress(SITES.to_csv().encode("cp1252"))),
    "workbook": lambda path: SITES.to_excel(path, startrow=3, startcol=1, index=False),
    "folder": lambda path: SITES.to_parquet(path, partition_cols=["site"]),
    "arff": lambda path: path.write_text(ARFF, "utf-8"),
}


def features(dataset):
    return as_matrix(dataset.train.features).tolist()


@pytest.fixture
def from_parquet(tmp_path, loaded):
    def read(cells, options=None, **keys):
        table = pa.table({"v": cells, "y": np.arange(len(cells)) % 2})
        pq.write_table(table, tmp_path / "x.parquet", row_group_size=2, **options or {})
        return loaded(tmp_path / "x.parquet", scale=False, **keys)

    return read


@pytest.mark.parametrize("kind", WRITERS)
def test_ordinary_files_give_the_same_table(tmp_path, loaded, kind):
    WRITERS[kind](path := tmp_path / "sites.xlsx")
    dataset = loaded(path, scale=False)
    assert dataset.encoding.feature_names == ["größe", "site=Köln", "site=Málaga"]
    assert features(dataset) == [[1.125, 1, 0], [2, 1, 0], [3, 0, 1], [4, 0, 1]]
    assert dataset.train.target.tolist() == [-1, -1, 1, 1]
    assert dataset.encoding.matrix(path).tolist() == features(dataset)


@pytest.mark.parametrize("separator", [",", " "])
def test_one_late_cell_shows_the_encoding(tmp_path, loaded, separator):
    text = "x,y\n" + "a,0\nb,1\n" * 9000 + "é,1\n"
    (tmp_path / "x.csv").write_text(text.replace(",", separator), encoding="cp1252")
    assert loaded(tmp_path / "x.csv").encoding.feature_names == ["x=a", "x=b", "x=é"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_a_spec_is_decoded_like_a_table(tmp_path, encoding):
    (tmp_path / "spec.toml").write_text('[problem]\r\nlabel = "größe"', encoding)
    assert read_spec(tmp_path / "spec.toml") == {"problem": {"label": "größe"}}


def test_a_table_from_a_pipe():
    reader, writer = os.pipe()
    os.write(writer, b"x,y\n1,0\n2,1\n")
    os.close(writer)
    assert read_table(Path(f"/dev/fd/{reader}"))["x"].values.tolist() == [1, 2]
    os.close(reader)


def test_a_workbooks_own_numbers_and_dates_are_never_in_doubt(tmp_path, loaded):
    when = pd.to_datetime(["1970-01-02 00:00", "1970-02-01 12:00"])
    frame = pd.DataFrame({"typed": ["1,5", "2,5"], "x": [1.125, 2], "when": when, "y": [0, 1]})
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"Notes": ["Made in May"]}).to_excel(book, sheet_name="Cover", index=False)
        frame.to_excel(book, sheet_name="Data", index=False)
    dataset = loaded(tmp_path / "book.xlsx", scale=False, decimal=",")
    assert features(dataset) == [[1.5, 1.125, 1], [2.5, 2, 31.5]]
    assert f"read the sheet 'Data' of {tmp_path / 'book.xlsx'}, and not 'Cover'" in dataset.notes


def test_arff_dates_sparse_rows_and_numbered_categories(from_text):
    head = "@relation r\n@attribute d date 'yyyy-MM-dd'\n@attribute k {1,2,3}\n@attribute y {a,b}\n"
    dataset = from_text(head + "@data\n" + "1970-01-03,3,a\n{0 1970-01-05, 2 b}\n" * 2, scale=False)
    assert features(dataset) == [[2, 0, 1], [4, 1, 0]] * 2
    with pytest.raises(InputError, match=r"as ARFF: .* line 6"):
        from_text(head + "@data\n1970-01-03,4,a\n")


ROWS = [[1.0, 4.0], [3.0, 2.0], None]


@pytest.mark.parametrize(
    "cells",
    [
        pa.array(ROWS),
        pa.array(ROWS, pa.large_list(pa.float32())),
        pa.array([[[1], [4]], [[3], [2]], None]),
        pa.array([{"a": 1, "b": 4}, {"a": 3, "b": 2}, None]),
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.array([[[1, 4]], [[3, 2]], [[2, 3]]])),
    ],
    ids=["list", "large list", "nested list", "record", "tensor"],
)
def test_lists_records_and_tensors_become_columns(from_parquet, cells):
    assert features(from_parquet(cells)) == [[1, 4], [3, 2], [2, 3]]


def test_an_interval_is_its_two_ends(from_parquet):
    dataset = from_parquet(pa.array(pd.arrays.IntervalArray.from_breaks([0, 1, 5])))
    assert dataset.encoding.feature_names == ["v[left]", "v[right]"]
    assert features(dataset) == [[0, 1], [1, 5]]


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([b"\xff", b"\xfe"], "binary"),
        ([[1], [2, 3]], "lists of unequal lengths"),
        (pa.array([[("a", 1)], [("b", 2)]], pa.map_(pa.string(), pa.int8())), "map"),
    ],
)
def test_other_types_are_refused_until_they_are_dropped(tmp_path, loaded, cells, kind):
    columns = {"odd": cells, "pair": [[1, 2], [3, 4]], "x": [1, 2], "y": [0, 1]}
    pq.write_table(pa.table(columns), tmp_path / "x.parquet")
    with pytest.raises(InputError, match=f"column 'odd' holds {kind}"):
        loaded(tmp_path / "x.parquet")
    assert loaded(tmp_path / "x.parquet", drop=["odd", "pair"]).encoding.feature_names == ["x"]


def test_sparks_timestamps_reach_the_year_9999(tmp_path, from_parquet, loaded):
    moments = [datetime(2020, 1, 1), datetime(9999, 12, 31)]
    days = [[(moment - datetime(1970, 1, 1)).days] for moment in moments]
    assert features(from_parquet(moments, {"use_deprecated_int96_timestamps": True})) == days
    assert features(loaded(tmp_path, scale=False)) == days


def test_a_folders_files_may_differ_in_types_but_not_in_columns(tmp_path):
    with pytest.raises(InputError, match="without Parquet files"):
        read_table(tmp_path)
    (tmp_path / "_SUCCESS").touch()
    pq.write_table(pa.table({"x": [1], "s": [None]}), tmp_path / "0.parquet")
    pq.write_table(pa.table({"s": ["a"], "x": [2.5]}), tmp_path / "1.parquet")
    table = read_table(tmp_path)
    assert (table["x"].values.tolist(), table["s"].categories.names) == ([1, 2.5], ["a"])
    pq.write_table(pa.table({"s": ["a"], "x": [3], "z": [1]}), tmp_path / "2.parquet")
    with pytest.raises(InputError, match=r"2\.parquet has z"):
        read_table(tmp_path)
