"""Only dolmpi's own files are ever removed, and a damaged folder gets a message."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jobs import command

import dolmpi as dm

SPEC = {"problem": dm.Bilinear(size=2), "algorithm": dm.DOL(0.1), "network": {"agents": 3}}
FIXTURES = Path(__file__).parent


def run(folder, problem=SPEC["problem"], **options):
    network = dm.Network(agents=3)
    return dm.solve(problem, dm.DOL(0.1), network, steps=20, out=folder, verbose=False, **options)


def sweep(folder, **options):
    return dm.sweep(SPEC | {"steps": 20}, out=folder, verbose=False, **options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def put(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(f"the user's {name}")
    return {folder / name: (folder / name).read_bytes() for name in names}


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("write", [run, sweep])
@pytest.mark.parametrize(
    "manifest",
    [
        "{}",
        "not JSON",
        '{"status": "starting"}',
        '{"format_version": 1, "status": "starting"}',
        '{"format_version": 1, "status": "finished", "steps": 5}',
        '{"format_version": 2, "status": "starting", "files": ["history.csv"]}',
        '{"writer": "dolmpi", "format_version": 2, "first_format": 2, "files": ["../beside"]}',
    ],
)
def test_another_tools_folder_is_refused_and_untouched(write, manifest, overwrite, tmp_path):
    folder = tmp_path / "out"
    put(tmp_path, "beside", "out/history.csv", "out/checkpoint/model.pt", "out/trials/000001.npz")
    (folder / f"{write.__name__}.json").write_text(manifest)
    before = contents(tmp_path)
    with pytest.raises(dm.InputError, match=f"not a {write.__name__}'s"):
        write(folder, overwrite=overwrite)
    assert contents(tmp_path) == before


USERS = (
    *("notes.txt", "model.json", "minimiser.safetensors", "problem.own.npy", "network-9.npz"),
    *("checkpoint/model.pt", "checkpoint/step-20.npz", "checkpoint/best.npz.partial"),
    *("checkpoint/step-0000000000020.npz.copy", "trials/1st.npz"),
)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("write", [run, sweep])
def test_the_users_files_outlive_overwriting_and_going_on(write, version, tmp_path):
    folder = tmp_path / "out"
    if version == 1:
        shutil.copytree(FIXTURES / "version-1" / ("game" if write is run else "sweep"), folder)
    else:
        write(folder)
    own = put(folder, *USERS, "sweep.json" if write is run else "run.json")
    write(folder, overwrite=True)
    assert command("resume", folder, *["--steps", 30] * (write is run)) == 0
    assert own.items() <= contents(folder).items()
    write(tmp_path / "fresh")
    left = {path.name for path in contents(folder).keys() - own.keys()}
    assert left - {"step-0000000000030.npz"} == {path.name for path in contents(tmp_path / "fresh")}


def test_a_file_in_the_way_is_not_replaced_but_an_old_runs_goes(tmp_path):
    table = dm.AUC(data=FIXTURES / "version-1/rows.csv", label="label")
    run(tmp_path, dm.MatrixGame(np.ones((40, 40))))
    assert (tmp_path / "problem.payoffs.npy").exists()
    put(tmp_path, "model.json")
    before = contents(tmp_path)
    with pytest.raises(dm.InputError, match=r"did not write its model\.json"):
        run(tmp_path, table, overwrite=True)
    assert contents(tmp_path) == before
    (tmp_path / "model.json").unlink()
    run(tmp_path, table, overwrite=True)
    assert not (tmp_path / "problem.payoffs.npy").exists()
    run(tmp_path, overwrite=True)
    assert not (tmp_path / "model.json").exists()


@pytest.mark.parametrize("write", [run, sweep])
def test_a_job_that_died_while_starting_leaves_its_folder_to_the_next(write, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(dm.Network, "save", lambda *_: 1 / 0)
        write(tmp_path)
    own = put(tmp_path, "checkpoint/model.pt")
    assert command("resume", tmp_path) == 2
    assert write(tmp_path).status == "finished"
    assert own.items() <= contents(tmp_path).items()


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 2)):
            yield from places(value[key], (*path, key))


ABSENT = "absent"
WRONG = (ABSENT, None, "text", -1, 0, 10**400, 1e308, float("nan"), True, [], {}, [[]], {"a": None})
FILES = [
    *(("table", name) for name in ("run.json", "identity.json", "model.json")),
    ("chosen", "run.json"),
    *(("sweep", name) for name in ("sweep.json", "cells.json")),
]


def harm_and_use(scratch, version, folder, name, choose, wrong):
    """Every command either works or says what is wrong."""
    folder = shutil.copytree(FIXTURES / f"version-{version}", scratch / "copy") / folder
    top = {"": json.loads((folder / name).read_text())}
    if name == "model.json":  # which holds more JSON as text
        top[""]["encoding"] = json.loads(top[""]["encoding"])
    *outer, key = "", *choose(list(places(top[""])))
    holder = top
    for each in outer:
        holder = holder[each]
    holder[key] = wrong
    if wrong == ABSENT and outer:
        del holder[key]
    if isinstance(top[""], dict) and "encoding" in top[""]:
        top[""]["encoding"] = json.dumps(top[""]["encoding"])
    (folder / name).write_text(json.dumps(top[""]))
    assert command("report", folder) in (0, 2)
    assert command("predict", folder, folder / "../rows.csv", "--out", scratch / "p.csv") in (0, 2)
    assert command("resume", folder) in (0, 2)


@pytest.mark.parametrize("version", [1, 2])
@settings(max_examples=15)
@given(file=st.sampled_from(FILES), wrong=st.sampled_from(WRONG), data=st.data())
def test_json_with_a_key_missing_or_wrong(tmp_path_factory, version, file, wrong, data):
    def choose(paths):
        return data.draw(st.sampled_from(paths))

    harm_and_use(tmp_path_factory.mktemp("harmed"), version, *file, choose, wrong)
