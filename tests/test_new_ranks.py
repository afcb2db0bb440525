"""`ranks=`: a script or a notebook starts the ranks, and gets the result or the error back."""

import io
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra import numpy as arrays
from jobs import Job, manifest, saved_step
from problems.tables import customers

import dolmpi as dm
from dolmpi.runtime import pickling

pytestmark = pytest.mark.launches
RING = dm.Network("ring", agents=4)


def problem(shift):
    def agent(k):
        print(f"agent {k} is in process {os.getpid()}")
        return dm.Local(gradients=lambda x, y, batch: (x - k * shift + y, x - y))

    return dm.Custom(agent, x0=0.0, y0=0.0)


def test_closures_run_on_other_processes_and_the_callback_here():
    """As in a notebook, whose streams have no bytes and no descriptor."""
    seen, handler, shift = [], signal.getsignal(signal.SIGINT), np.full((), 2.0)
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        spread = dm.solve(
            problem(shift), dm.DOL(0.2), RING, steps=30, ranks=2, callback=seen.append
        )
    single = dm.solve(problem(shift), dm.DOL(0.2), RING, steps=30, verbose=False)
    np.testing.assert_equal([spread.iterates, spread.history], [single.iterates, single.history])
    assert [progress.step for progress in seen] == [0, 10, 20, 30]
    assert len({line.split()[-1] for line in out.getvalue().splitlines()} - {str(os.getpid())}) == 2
    assert err.getvalue().count("finished after 30 steps") == 1
    assert signal.getsignal(signal.SIGINT) is handler


@given(arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)))
@settings(max_examples=30, deadline=None, derandomize=True)
def test_arrays_reach_the_ranks_whole_aligned_and_writable(tmp_path_factory, array):
    pickling.save([b"x", array, array.T], path := tmp_path_factory.mktemp("call") / "call")
    for found, sent in zip(pickling.load(path)[0][1:], [array, array.T], strict=True):
        assert (found.shape, found.astype(sent.dtype).tobytes()) == (sent.shape, sent.tobytes())
        assert found.flags.aligned and found.flags.writeable


def test_what_cannot_be_sent_is_refused_by_name():
    with pytest.raises(dm.InputError, match=r"cannot send the problem.*lock"):
        dm.solve(problem(threading.Lock()), ranks=2)


@pytest.mark.system
def test_an_estimator_fits_on_ranks_from_a_thread():
    frame = customers()
    rows = frame[["age", "income", "town"]], frame.bought, frame.region
    with ThreadPoolExecutor(1) as pool:
        spread = pool.submit(dm.RobustClassifier(ranks=2, network=RING).fit, *rows).result()
    assert spread.coefficients_ == dm.RobustClassifier(network=RING).fit(*rows).coefficients_


@pytest.mark.system
def test_a_spec_runs_with_an_algorithm_that_only_the_ranks_have_imported(tmp_path):
    code = "import dolmpi\nclass Own(dolmpi.Algorithm):\n    def step(self, s, z): return 0.5 * z"
    (tmp_path / "halving.py").write_text(code)
    (spec := tmp_path / "spec.toml").write_text(
        'steps = 3\nproblem.kind = "bilinear"\nalgorithm = {kind = "halving.py:Own", mu_x = 1}'
    )
    result = dm.run(spec, ranks=2, verbose=False)
    assert (type(result.algorithm).__name__, len(result.iterates)) == ("Own", 2)


@pytest.mark.system
def test_errors_are_raised_once_as_what_they_were(capfd):
    class OwnError(Exception):
        pass

    def fail(x, y, batch):
        raise OwnError("no such row")

    def agent(k):
        return dm.Local(gradients=fail if k == 3 else lambda x, y, batch: (x, -y))

    with pytest.raises(OwnError, match="no such row") as raised:
        dm.solve(dm.Custom(agent, 1.0, 1.0), network=RING, ranks=2, verbose=False)
    assert "On rank 1" in raised.value.__notes__[-1] and "in fail" in raised.value.__notes__[-1]
    with pytest.raises(dm.InputError, match="did you mean 'bought'"):
        dm.solve(dm.AUC(data=customers(), label="boght"), ranks=2)
    with pytest.raises(ZeroDivisionError):
        dm.solve(dm.Bilinear(), ranks=2, verbose=False, callback=lambda progress: 1 / 0)
    assert capfd.readouterr() == ("", "")


@pytest.mark.system
def test_trained_weights_and_buffers_come_back():
    torch = pytest.importorskip("torch")

    def trained(**keys):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
        rows, objective = torch.randn(4, 3, 8, 2), dm.WorstGroup(2)

        def loss(batch):
            return objective((model(batch) - batch).square().sum(1), (batch[:, 0] > 0).long())

        problem = dm.Torch(model, objective, loss, lambda k: list(rows[k]))
        dm.solve(problem, network=RING, steps=5, verbose=False, **keys)
        return model.state_dict(), objective.state_dict()

    torch.testing.assert_close(trained(ranks=2), trained(), rtol=0, atol=0)


SCRIPT = """
import os, time
import dolmpi as dm

def gradients(x, y, batch):
    time.sleep(0.01 * (not os.path.exists("hurry")))
    return x - 1 + y, x - y

problem = dm.Custom(lambda k: dm.Local(gradients=gradients), 0.0, 0.0)
try:
    result = dm.solve(problem, dm.DOL(0.01), steps=5000, ranks=2, out="run", checkpoint_seconds=0)
except KeyboardInterrupt as stop:
    result = stop.result
print(result.status, result.steps, os.listdir(os.environ["TMPDIR"]))
"""


@pytest.mark.system
@pytest.mark.parametrize("event", ["ctrl-c", "rank killed", "caller killed"])
def test_a_script_that_is_stopped_leaves_nothing_and_outlives_a_rank(event, tmp_path):
    with Job(sys.executable, "-c", SCRIPT, cwd=tmp_path) as job:
        job.until(lambda: saved_step(tmp_path / "run") > 0)
        victim = job.rank(0) if event == "rank killed" else job.process.pid
        job.send(victim, signal.SIGINT if event == "ctrl-c" else signal.SIGKILL)
        if event == "rank killed":
            (tmp_path / "hurry").touch()
        code, out, err = job.finish()
        assert list(Path(job._litter.name).iterdir()) == []
    steps = manifest(tmp_path / "run").get("steps")
    expected = {"ctrl-c": f"interrupted {steps} []\n", "rank killed": "finished 5000 []\n"}
    assert (code, out.lstrip()) == ((0, expected[event]) if event in expected else (-9, "")), err
