import json
import sys

import numpy as np
import pytest
from scipy import io, sparse

import dolmpi as dm
from dolmpi.cli.main import main
from dolmpi.readers.games import read_game

PAYOFFS = [[2.5, -1, 0], [-3, 4, 1]]
NAMES = ["up", "down"], ["left", "middle", "right"]
NFG = 'NFG 1 R "a {title}" { "one" "two" }\n'
MARKET = "%%MatrixMarket matrix coordinate real general\n"


@pytest.fixture
def saved(tmp_path):
    def save(text, name="game.txt"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["dolmpi", "game", *map(str, words)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("2x2const.nfg", 2 / 3),
        ("const_sum_game.nfg", 1),
        ("csg2.nfg", 0),
        ("e07.nfg", 8.8),
        ("oneill.nfg", -0.2),
        ("zero.nfg", 0),
        ("soccer.txt", 0.5),
    ],
)
def test_public_games_have_their_known_values(public_data, command, name, value):
    code, out, _ = command(public_data / "games" / name, "--json")
    answer = json.loads(out)
    assert (code, answer["status"]) == (0, "converged")
    assert answer["value"] == pytest.approx(value, abs=1e-8)
    assert {"gap", "row", "column", "seconds"} <= set(answer)


@pytest.mark.parametrize(("name", "cause"), [("pd", "general-sum"), ("2x2x2", "three players")])
def test_other_public_games_are_refused(public_data, command, name, cause):
    code, out, err = command(public_data / "games" / f"{name}.nfg")
    assert (code, out, cause in err) == (2, "", True)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("2.5,-1,0\n-3,4,1\n", (None, None)),
        ("2.5  -1 0\n\n-3    4 1", (None, None)),
        (",left,middle,right\nup,2.5,-1,0\ndown,-3,4,1\n", NAMES),
        ("\ufeffMy game;;;\r\n;left;middle;right\r\nup;2,5;-1;0\r\ndown;-3;4;1\r\n", NAMES),
        ("Row \\ Column,left,middle,right\n1,2.5,-1,0\n2,-3,4,1", (["1", "2"], NAMES[1])),
        ("Date,2024\n\nup,2.5,-1,0\ndown,-3,4,1", (NAMES[0], None)),
        ("left\tmiddle\tright\n2.5\t-1\t0\n-3\t4\t1\n", (None, NAMES[1])),
        (NFG + "{ 2 3 } 5/2 -3/2 -3 4 -1 2 4 -3 0 1 1 0", (None, None)),
        (
            NFG + '{ { "up" "down" } { "left" "middle" "right" } } "say \\"hi\\""\n'
            '{ { "a }" 2.5, -2.5 } { "" -3 3 } { "" -1, 1 } { "" 4, -4 } { "" 1, -1 } }\n'
            "1 2 3 4 0 5",
            NAMES,
        ),
    ],
)
def test_text_forms_give_the_same_game(saved, text, names):
    payoffs, *found = read_game(saved(text))
    assert (payoffs.tolist(), tuple(found)) == (PAYOFFS, names)


@pytest.mark.parametrize("text", ["0,1\n1,0\n", "0.0,1\n1,0\n2,2\n"])
def test_a_first_row_may_count_from_zero(saved, text):
    assert read_game(saved(text)).payoffs[:2].tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("text", "payoffs"),
    [
        (MARKET + "% D\n\n2 2 2\n1 1 1.5D+02\n2 2 2.5d-1 \n\n", [[150, 0], [0, 0.25]]),
        ("\n" + MARKET[1:] + "1 2 1\n1 2 3", [[0, 3]]),
        ("0,50;1,05\n2,25;3,10", [[0.5, 1.05], [2.25, 3.1]]),
        ("0,5;1\n2,5;3,5", [[0.5, 1], [2.5, 3.5]]),
        ("0,125;1,5\n2,5;3,5", [[0.125, 1.5], [2.5, 3.5]]),
    ],
)
def test_numbers_are_read_to_their_ends(saved, text, payoffs):
    assert read_game(saved(text)).payoffs.tolist() == payoffs


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_game_in_a_workbook_or_in_windows_text(tmp_path, encoding):
    frame = pytest.importorskip("pandas").DataFrame(PAYOFFS, ["über", "down"], NAMES[1])
    frame.to_excel(tmp_path / "game.xlsx", startrow=2, startcol=1)
    frame.to_csv(tmp_path / "game.csv", encoding=encoding)
    for path in tmp_path.iterdir():
        payoffs, *names = read_game(path)
        assert (payoffs.tolist(), names) == (PAYOFFS, [["über", "down"], NAMES[1]])


def test_array_files_give_the_same_game(tmp_path):
    np.save(tmp_path / "game.npy", np.asfortranarray(PAYOFFS, np.float32))
    io.mmwrite(tmp_path / "sparse.mtx", sparse.coo_array(PAYOFFS))
    io.mmwrite(tmp_path / "dense.mtx", np.array(PAYOFFS))
    (tmp_path / "marked.mtx").write_text((tmp_path / "dense.mtx").read_text(), "utf-8-sig")
    assert [read_game(path).payoffs.tolist() for path in tmp_path.iterdir()] == [PAYOFFS] * 4


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2,3\n4,5\n6,7,8\n", "line 2"),
        ("1,2\nNaN,3\n", "NaN"),
        ("", "empty"),
        ("0,1,2\n0,-1,1\n1,0,-1\n-1,1,0\n", "column numbers or entries"),
        ("0,1,2\n0.5,1.0,2.0\n1.5,0.0,1.0\n", "column numbers or entries"),
        ("move,1,2\nup,5,0\ndown,0,7\n", "column numbers or entries"),
        ("move,left,right\n1,5,0\n2,0,7\n", "'move' could be row numbers or entries"),
        (",a,b,Total\nx,1,2,3\ny,3,0,3\n", "column of totals"),
        (",a,b\nx,1,2\ny,3,0\nTotal,4,2\n", "totals"),
        (NFG + "{ 2 2 } 1 -1 2 -2", "expected 8 payoffs"),
        (NFG + "{ 999999 999999 } 1 -1", "found 2"),
        (NFG + "{ 1 1 } nan 0", "'nan' is not a finite number"),
        (NFG + "{ 1 1 } 1/0 0", "'1/0' is not a finite number"),
        (NFG + '{ 1 1 } { { "" 1 -1 } } 2', "no outcome 2"),
        (NFG + "{ 1 2 } 1000000 -1000000 1000000 -999999.999", "general-sum"),
        ('EFG 2 R "tree"', "game tree"),
        ("%%MatrixMarket matrix coordinate real general\n2 2 2\n1 1 1\n", "Matrix Market"),
        ("%%MatrixMarket matrix coordinate real general\n9 9 1\n2 3 nan\n", "row 2, column 3"),
        ("%%MatrixMarket matrix array real general\n999999 999999\n", "16 TB of memory"),
        (MARKET + "3000000 2 1\n1 1 1", "limits"),
        (MARKET + "2 2 900\n1 1 1", "too short for the 900 entries"),
        (MARKET + "2 2 2\n1 1 1\n2 2 1,5", "line 4 is no real entry: '2 2 1,5'"),
        (MARKET + "2 2 1\n1 1 1/3", "line 3"),
        (MARKET + "2 2 1\n1 1 1.5+102", "line 3"),
        (MARKET + "2 2 1\n1 1 3 4", "line 3"),
        (MARKET.replace("real", "integer") + "2 2 1\n1 1 1.5", "no integer entry"),
        (MARKET.replace("general", "symmetric") + "2 2 2\n1 2 1\n2 1 1", "each pair"),
        (',C,D\nC,"3,3","0,5"\nD,"5,0","1,1"', "a pair of payoffs, or the number 3.3"),
        (',L,R\nL,"58,42","95,5"\nR,"93,7","70,30"', "a pair of payoffs, or the number 58.42"),
        ("3,3;0,5\n5,0;1,1", "a pair of payoffs, or"),
        ("(3,3)\t(0,5)\n(5,0)\t(1,1)", "a pair of payoffs, or"),
        ('"1, -1","-1, 1"\n"-1, 1","1, -1"', "is a pair of payoffs"),
    ],
)
def test_bad_files_are_refused_by_name(saved, text, cause):
    with pytest.raises(dm.InputError, match=cause):
        read_game(saved(text))


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        ([[1, 2], [3]], "row 2 has 1 entries"),
        ([[1, 2], [np.nan, 4]], "NaN at row 2, column 1"),
        ([[1, None]], "NaN at row 1, column 2"),
        (np.ma.masked_equal([[1, 2]], 2), "NaN at row 1, column 2"),
        ([[1, -np.inf]], "-inf at row 1"),
        ([["a"]], "only numbers"),
        ([[1j]], "real numbers"),
        ([[]], "at least one row"),
        (np.zeros((2, 2, 2)), r"shape \(2, 2, 2\)"),
        ("/dev/zero", "is a device"),
        ("absent.csv", "cannot read absent.csv"),
    ],
)
def test_bad_matrices_are_refused_by_name(matrix, cause):
    with pytest.raises(dm.InputError, match=cause):
        dm.solve_game(matrix)


def test_a_data_frame_keeps_its_names():
    pandas = pytest.importorskip("pandas")
    result = dm.solve_game(pandas.DataFrame(PAYOFFS, *NAMES))
    assert (result.row_names, result.column_names) == NAMES


def test_the_command_prints_names_beside_probabilities(saved, command):
    code, out, _ = command(saved(",left,right\nup,3,0\ndown,0,1\n"))
    lines = [line.split() for line in out.splitlines()]
    assert (code, lines[1][:2]) == (0, ["value", "0.75"])
    assert ["up", "0.25"] in lines and ["right", "0.75"] in lines


def test_a_missed_tolerance_fails_the_command(tmp_path, command):
    np.save(tmp_path / "game.npy", np.random.default_rng(0).normal(size=(70, 70)))
    code, out, err = command(tmp_path / "game.npy", "--tol", 1e-30)
    assert (code, "unconverged" in out, "above the tolerance" in err) == (6, True, True)
