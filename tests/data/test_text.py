import bz2
import gzip
import lzma

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dolmpi.errors import InputError
from dolmpi.readers.numerals import parse_number
from dolmpi.readers.opening import read
from dolmpi.readers.text_matrix import read_matrix


def matrix_of(folder, text):
    (folder / "m.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read(folder / "m.csv", read_matrix)


@pytest.mark.parametrize(
    ("text", "rows", "columns"),
    [
        ("1.5,-2\n3,4000\n", None, None),
        ("\ufeff1,5;-2\r\n3;4.000\r\n;\r\n", None, None),
        ("1,5 -2\n3 4000,0", None, None),
        ('sep=|\n"1.5"|\N{MINUS SIGN}2\n\n3|"4,000"', None, None),
        ("# note\n#another\n 3/2   -2 # first\n 3\t4e3\n", None, None),
        ("My game\nas of today\nlast words\n\n1.5, -2\n3, 4000", None, None),
        ("Payoffs 2024,,,\n,,,\n,1.5,,(2)\n,3,,4000\n", None, None),
        ("a,b\n1.5,-2\n3,4000", None, ["a", "b"]),
        ("Title\n,a,b\nu,1.5,-2\nv,3,4000", ["u", "v"], ["a", "b"]),
        ("who\ta\tb\nu u\t1.5\t-2\nv v\t3\t4000", ["u u", "v v"], ["a", "b"]),
        ('"a" "b"\n"u" 1.5 -2\n"v" 3 4000', ["u", "v"], ["a", "b"]),
        ("u,1.5,-2\nv,3,4000", ["u", "v"], None),
        (",0,1\n0,1.5,-2\n1,3,4000", ["0", "1"], ["0", "1"]),
        (",a,b\n0,1.5,-2\n1,3,4000", ["0", "1"], ["a", "b"]),
        (",0,1\nu,1.5,-2\nv,3,4000", ["u", "v"], ["0", "1"]),
        (",a,b\nwho,,\nu,1.5,-2\nv,3,4000", ["u", "v"], ["a", "b"]),
        ("1.5\t-2\r\n3\t4000".encode("utf-16"), None, None),
        ("```csv\n1.5,-2\n3,4000\n```", None, None),
        (bz2.compress(b"1.5,-2\n3,4000\n"), None, None),
        (lzma.compress(b"1.5,-2\n3,4000\n"), None, None),
        (gzip.compress(b"1.5,-2\n3,4000\n", mtime=0), None, None),
    ],
)
def test_a_matrix_reads_the_same_however_it_was_saved(tmp_path, text, rows, columns):
    matrix = matrix_of(tmp_path, text)
    assert matrix.values.tolist() == [[1.5, -2], [3, 4000]]
    assert (matrix.row_names, matrix.column_names) == (rows, columns)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3\n4,5\n6,7,8", "line 2: 2 entries"),
        ("1,2\n3,4,5\n6,7,8", "line 2: 3 entries, but line 1 has 2"),
        ("1,2\n\n3,nan", "line 3: entry 2 is 'nan'"),
        ("nan,1,2\n1,0,1\n2,1,0", "line 1: entry 1 is 'nan'"),
        (",1,0,1\n1,0,1,0\n0,1,0,1\n1,0,1,0", "line 1: entry 1 is empty"),
        ("nan,2\n3,4", "line 1: entry 1"),
        ("1,x,y\n3,4,5\n1,2,3", "line 1: entry 2 is 'x'"),
        ("x,2\n3,4\n5,6", "line 1: entry 1 is 'x'"),
        ("1,,3\n4,5,6", "line 1: entry 2 is empty"),
        ("1,234;2\n3;4", "line 1: '1,234' could mean 1.234 or 1234"),
        ("u,1,2\nv,3,4\nTotal,4,6", "line 3 is a row of totals"),
        ("", "is empty"),
        ("a,b\nc,d", "no matrix"),
        (b"1,2\x81\x8d", "not UTF-8, UTF-16 or Windows-1252"),
        ("1 2\n3 4 5\n6 7 8", "line 2: 3 entries"),
    ],
)
def test_a_faulty_matrix_is_refused_by_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        matrix_of(tmp_path, text)


@given(
    st.integers(1, 4),
    st.integers(1, 4),
    st.sampled_from([",", ";", "\t", "  "]),
    st.integers(0, 99),
)
def test_any_shape_survives_saving(tmp_path_factory, rows, columns, separator, seed):
    values = np.random.default_rng(seed).normal(size=(rows, columns))
    path = tmp_path_factory.getbasetemp() / "any.txt"
    np.savetxt(path, values, delimiter=separator)
    assert np.array_equal(read(path, read_matrix).values, values)


@pytest.mark.parametrize(
    ("text", "decimal", "value"),
    [
        ("$1,234.50", ".", 1234.5),
        ("1 234,5 €", ",", 1234.5),
        ("12,34,567", ".", 1234567),
        ("50%", ".", 0.5),
        ("0,123", ".", None),
        ("1.2.3", ".", None),
        ("1/0", ".", None),
        ("1e999", ".", None),
    ],
)
def test_numbers_as_people_write_them(text, decimal, value):
    assert parse_number(text, decimal) == value
