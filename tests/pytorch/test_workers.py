"""DataLoader workers outlive the signals that stop a job, however they are started."""

import multiprocessing
import os
import signal
import sys

import pytest
from jobs import Job, manifest, saved_step
from torch_cases import data, load_file, torch

from dolmpi.supervision.failure import INTERRUPTED
from dolmpi.torch.workers import iterate, protected_workers

STOP_SIGNALS = signal.SIGINT, signal.SIGUSR1, signal.SIGTERM


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_workers_outlive_stop_signals_and_end_with_their_iterator(is_wrapped):
    def signalled(rows):
        for number in STOP_SIGNALS:
            os.kill(os.getpid(), number)
        return torch.tensor([*rows, os.umask(0o11), os.getpid()])

    options = {"multiprocessing_context": "fork", "worker_init_fn": lambda _: os.umask(0o11)}
    loader = data.DataLoader(range(99), num_workers=1, collate_fn=signalled, **options)
    with protected_workers():
        batches = iterate((batch for batch in loader) if is_wrapped else loader)
        rows, masks, processes = zip(*(next(batches).tolist() for _ in range(20)), strict=True)
    assert rows == tuple(range(20)) and masks[0] == 0o11
    assert not signal.pthread_sigmask(signal.SIG_BLOCK, [])
    (worker,) = (each for each in multiprocessing.active_children() if each.pid == processes[0])
    del batches
    worker.join(30)
    assert worker.exitcode == 0


SCRIPT = """
import itertools, multiprocessing, os, signal, sys, time
import torch
from torch.utils.data import DataLoader
import dolmpi as dm

def loader(agent):
    return DataLoader(torch.arange(24.0).view(-1, 1), 4, shuffle=True, num_workers=1)

def signal_the_job():
    workers = multiprocessing.active_children()
    os.killpg(os.getpid(), getattr(signal, sys.argv[2]))
    time.sleep(0.2)
    assert workers and all(worker.is_alive() for worker in workers)

def loss(rows):
    if next(calls) == 4:
        signal_the_job()
    return (point - rows).square().mean()

def metrics():
    batches = iter(loader(0))
    if next(evaluations):  # a worker that is still starting
        signal_the_job()
    return {"total": sum(batches).sum()}

if __name__ == "__main__":
    os.setpgid(0, 0)
    multiprocessing.set_start_method(sys.argv[1])
    vars(signal).pop("sigwaitinfo", None)  # as on macOS
    if sys.argv[2] == "SIGTERM":  # Python's fork server is then running already
        own = multiprocessing.Process(target=int)
        own.start(), own.join()
    point = torch.nn.Parameter(torch.zeros(1))
    calls, evaluations = itertools.count(), itertools.count()
    problem = dm.Torch(point, None, loss, loader, metrics=metrics)
    try:
        one_step_at_a_time = {"every": 1, "callback": id}
        dm.solve(problem, dm.DGDA(0.01), evaluate_every=100, out="run", **one_step_at_a_time)
    finally:
        own = multiprocessing.Process(target=time.sleep, args=[99])
        own.start(), own.terminate(), own.join()
        print(own.exitcode, point.item())
"""


@pytest.mark.system
@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1"])
@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_job_saves_when_all_its_processes_are_signalled(method, name, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    with Job(sys.executable, "train.py", method, name, cwd=tmp_path) as job:
        code, out, err = job.finish()
    run = manifest(tmp_path / "run")
    assert (code, run["status"]) == (INTERRUPTED, "interrupted") and "Traceback" not in err, err
    assert run["steps"] == saved_step(tmp_path / "run") > 0 and run["metrics"]["total"] == 276
    point = load_file(tmp_path / "run" / "minimiser.safetensors")["0"].item()
    assert out.split() == [str(-signal.SIGTERM), str(point)]  # other processes still heed TERM


LEFT_OPEN = """
import multiprocessing, os, signal, sys
from torch.utils.data import DataLoader
from dolmpi.torch.workers import iterate

batches = iterate(DataLoader(range(99), num_workers=2, multiprocessing_context=sys.argv[1]))
print(next(batches).item(), flush=True)
if sys.argv[2] == "killed":
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.system
@pytest.mark.parametrize(("ending", "code"), [("exits", 0), ("killed", -signal.SIGKILL)])
@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_workers_end_with_their_parent(method, ending, code, tmp_path):
    with Job(sys.executable, "-c", LEFT_OPEN, method, ending, cwd=tmp_path) as job:
        *outcome, err = job.finish()
    assert outcome == [code, "0\n"] and "Traceback" not in err, err
