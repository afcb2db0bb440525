"""Stop signals in one process."""

import json
import signal
import threading

import numpy as np
import pytest
from jobs import assert_same_run, manifest

import dolmpi as dm
from dolmpi.cli.main import main
from dolmpi.supervision.signals import STOP_SIGNALS


def signalling(number=None, at_call=0, times=1):
    """A problem whose gradient sends this process a signal."""
    calls = []

    def grad_x(x, y, noise):
        calls.append(None)
        for _ in range(times * (len(calls) == at_call)):
            signal.raise_signal(number)
        return y + noise

    return dm.Custom(lambda k: dm.Local(grad_x, lambda x, y, _: x, lambda rng: rng.random()), 1, 1)


def solve(problem, steps=5000, **options):
    return dm.solve(problem, dm.DOL(0.1), steps=steps, every=1000, verbose=False, **options)


@pytest.mark.parametrize("number", STOP_SIGNALS)
def test_a_signal_saves_the_run_and_ends_the_script(number, tmp_path, capsys):
    handlers = list(map(signal.getsignal, STOP_SIGNALS))
    with pytest.raises(KeyboardInterrupt if number == signal.SIGINT else SystemExit) as stop:
        solve(signalling(number, 20), out=tmp_path / "run")
    assert list(map(signal.getsignal, STOP_SIGNALS)) == handlers
    assert f"dolmpi.resume('{tmp_path / 'run'}', problem=problem)" in capsys.readouterr().err
    result = stop.value.result
    assert result.status == manifest(tmp_path / "run")["status"] == "interrupted"
    assert 0 < result.steps < 1000  # between two records
    shorter = solve(signalling(), result.steps)
    np.testing.assert_equal(result.history, shorter.history)
    with np.load(tmp_path / "run/solution.npz") as solution:
        assert (solution["x"], solution["y"]) == (result.x, result.y) == (shorter.x, shorter.y)
    dm.resume(tmp_path / "run", signalling(), verbose=False)
    assert_same_run(tmp_path / "run", solve(signalling(), out=tmp_path / "whole").folder)


def test_the_scripts_own_handler_decides_and_no_folder_is_needed():
    heard = []
    before = signal.signal(signal.SIGUSR1, lambda number, _: heard.append(number))
    try:
        result = solve(signalling(signal.SIGUSR1, 20))
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert (result.status, heard) == ("interrupted", [signal.SIGUSR1])


def test_a_second_ctrl_c_does_not_wait():
    with pytest.raises(KeyboardInterrupt) as stop:
        solve(signalling(signal.SIGINT, 20, times=2))
    assert stop.type is KeyboardInterrupt


def test_other_threads_can_solve():
    results = []
    thread = threading.Thread(target=lambda: results.append(solve(signalling(), 5)))
    thread.start()
    thread.join()
    assert results[0].status == "finished"


def test_the_command_stops_while_loading_and_says_how_to_go_on(tmp_path, monkeypatch, capsys):
    def command(*words):
        monkeypatch.setattr("sys.argv", ["dolmpi", *words, "--json"])
        with pytest.raises(SystemExit) as end:
            main()
        out, errors = capsys.readouterr()
        return end.value.code, json.loads(out)["steps"], errors

    monkeypatch.chdir(tmp_path)
    (tmp_path / "spec.toml").write_text("steps = 25\nproblem.kind = 'own.py:game'")
    (tmp_path / "own.py").write_text(
        "import signal, dolmpi\nsignal.raise_signal(signal.SIGTERM)\ngame = dolmpi.Bilinear()"
    )
    code, steps, errors = command("run", "spec.toml", "--out", "my run")
    assert (code, steps) == (4, 0) and "to go on: dolmpi resume 'my run'" in errors
    assert command("resume", "my run")[:2] == (0, 25)
    code, steps, errors = command("resume", "my run")
    assert (code, steps) == (0, 25) and "nothing to do" in errors
    assert command("resume", "my run", "--steps", "40")[:2] == (0, 40)
