"""Changed input is refused by name, and neither damage nor a full disk loses what was saved."""

import dataclasses
import io
import os
import resource
import shutil
import time
from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jobs import assert_same_run, checkpoints, manifest, saved_step

import dolmpi as dm
from dolmpi.store import checkpoint, files

QUIET = {"verbose": False}
RING = dm.Network("ring", agents=4)


def solve(folder, steps=30, problem=None, algorithm=None, network=RING, **options):
    parts = problem or dm.Bilinear(), algorithm or dm.DOL(0.1), network
    return dm.solve(*parts, steps=steps, out=folder, **QUIET, **options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refused(folder, message, *objects, **options):
    before = contents(folder)
    with pytest.raises(dm.InputError, match=message):
        dm.resume(folder, *objects, **options)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("seed", 1, "seed was 0, and is now 1"),
        ("algorithm.mu_x", 0.2, "algorithm.mu_x was 0.1, and is now 0.2"),
        ("algorithm.kind", "dgda", "algorithm.kind was 'dol'"),
        ("algorithm.hold_x_after", 5, "algorithm.hold_x_after was none"),
        ("problem.var_x", 0.5, "problem.var_x was"),
        ("network.graph", "complete", "the graph was 4 agents and 8 links"),
        ("network.sleep", 0.1, "network.sleep was 0.0"),
        ("monitor.every", 5, "monitor.every was 10"),
        ("steps", 29, "already taken 30"),
    ],
)
def test_an_incompatible_spec(key, value, message, tmp_path):
    solve(tmp_path)
    refused(tmp_path, message, changes={key: value})


def test_data_may_move_but_not_change(tmp_path):
    lines = ["a,b,label", *(f"{i % 7},{i % 5},{i % 2}" for i in range(60))]
    for name in ("data", "test"):
        (tmp_path / f"{name}.csv").write_text("\n".join(lines))
    problem = dm.AUC(data=tmp_path / "data.csv", test=tmp_path / "test.csv", label="label")
    solve(tmp_path / "run", problem=problem)
    moved = shutil.copy(tmp_path / "data.csv", tmp_path / "moved.csv")
    (tmp_path / "data.csv").write_text("\n".join([*lines[:-1], "1,1,1"]))
    refused(tmp_path / "run", r"the data of agents? \d.* in .*data.csv has changed", steps=40)
    assert dm.resume(tmp_path / "run", steps=40, changes={"problem.data": moved}).steps == 40
    (tmp_path / "test.csv").write_text("\n".join(lines[:-1]))
    refused(tmp_path / "run", "problem.test was a file with checksum")


def custom(shift=0.0, size=2):
    def local(k):
        def grad_x(x, y, noise):
            return (1 + shift * (k == 2)) * y + noise

        return dm.Local(grad_x, lambda x, y, _: x, lambda rng: rng.random())

    return dm.Custom(local, np.zeros(size), np.zeros(size))


def test_python_objects_are_asked_for_and_checked(tmp_path):
    @dataclasses.dataclass(frozen=True)
    class Own(dm.DOL):
        pass

    solve(tmp_path, problem=custom(), algorithm=Own(0.1))
    refused(tmp_path, r"problem and algorithm of .* came from Python")
    refused(tmp_path, "the data or gradient of agent 2 has changed", custom(1e-3), Own())
    refused(tmp_path, r"the shape of x was \(2,\), and is now \(3,\)", custom(size=3), Own())
    refused(tmp_path, "algorithm.kind was 'Own'", custom(), dm.DOL())
    refused(tmp_path, "needs a dolmpi.Problem", Own())
    assert dm.resume(tmp_path, custom(), Own(), steps=31, **QUIET).steps == 31


def test_folders_that_cannot_be_resumed(tmp_path):
    refused(tmp_path, "not a run folder: it has no run.json")
    refused(tmp_path / "absent", "does not exist")
    assert solve(tmp_path / "a", 2000, algorithm=dm.DGDA(0.5)).status == "diverged"
    refused(tmp_path / "a", "diverged by step")
    solve(tmp_path / "b")
    solve(tmp_path / "c", 20, seed=1)
    shutil.copy(checkpoints(tmp_path / "b")[-1], tmp_path / "c/checkpoint")
    refused(tmp_path / "c", "a checkpoint of another run")
    (tmp_path / "b/run.json").write_text('{"format_version": 3}')
    refused(tmp_path / "b", "has format version 3")
    (tmp_path / "b/run.json").write_text('{"format_v')
    refused(tmp_path / "b", "run.json is damaged")


def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path, capsys):
    solve(tmp_path / "whole", 50)
    solve(tmp_path / "run", 17)
    dm.resume(tmp_path / "run", steps=30, **QUIET)
    newest = checkpoints(tmp_path / "run")[-1]
    newest.write_bytes(newest.read_bytes()[:-100])
    dm.resume(tmp_path / "run", steps=50, **QUIET)
    assert f"{newest} is damaged, so the run goes on from step 17" in capsys.readouterr().err
    assert_same_run(tmp_path / "run", tmp_path / "whole")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return checkpoints(solve(tmp_path_factory.mktemp("saved")).folder)[-1]


@given(place=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7))
def test_a_flipped_bit_is_found_or_harmless(saved, place, bit):
    data, harmed = bytearray(saved.read_bytes()), saved.with_name("harmed.npz")
    data[int(place * len(data))] ^= 1 << bit
    harmed.write_bytes(data)
    if checkpoint.inspect(io.BytesIO(data)):
        with np.load(saved) as wanted, np.load(harmed) as found:
            np.testing.assert_equal(dict(found), dict(wanted))


@contextmanager
def files_up_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_loses_neither_checkpoints_nor_the_result(tmp_path, capsys):
    whole = solve(tmp_path / "whole", 600, checkpoint_seconds=0)
    solve(tmp_path / "run", 30, checkpoint_seconds=0)
    before = contents(tmp_path / "run/checkpoint")
    with files_up_to(2500):
        result = dm.resume(tmp_path / "run", steps=600, **QUIET)
    assert "cannot write the checkpoint" in result.unsaved
    assert capsys.readouterr().err.count("cannot write the checkpoint") == 1
    np.testing.assert_array_equal(result.x, whole.x)
    assert contents(tmp_path / "run/checkpoint") == before
    assert (tmp_path / "run/history.csv").read_text().endswith("\n")
    assert manifest(tmp_path / "run")["status"] == "running"
    assert dm.resume(tmp_path / "run", **QUIET).unsaved is None
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_two_jobs_cannot_write_one_folder(tmp_path, monkeypatch):
    def intrude(_):
        refused(tmp_path, rf"another job \(process {os.getpid()} on .*\) is writing")
        with pytest.raises(dm.InputError, match="another job"):
            solve(tmp_path, overwrite=True)

    monkeypatch.setattr(files, "_LOCK_SECONDS", 0)
    assert solve(tmp_path, 10, callback=intrude).status == "finished"
    assert saved_step(tmp_path) == 10


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_worker_does_not_keep_the_lock(tmp_path):
    with files.locked(tmp_path):
        if not (worker := os.fork()):
            time.sleep(60)
            os._exit(0)
    try:
        assert solve(tmp_path).status == "finished"
    finally:
        os.kill(worker, 9)
        os.waitpid(worker, 0)


def test_overwriting_leaves_nothing_of_the_old_run(tmp_path):
    def look(_):
        names.update(path.name for path in tmp_path.rglob("*"))

    names = set()
    solve(tmp_path, 50)
    assert (tmp_path / "report.html").is_file()
    solve(tmp_path, 10, overwrite=True, callback=look)
    assert not names & {"report.html", "solution.npz", "checkpoint"}
    assert saved_step(tmp_path) == 10
