"""Jobs that are too large for memory, and numbers that are too large for anything."""

import re
import tracemalloc

import numpy as np
import pytest
from launching import DOLMPI, launch

import dolmpi as dm
from dolmpi import memory
from dolmpi.errors import InputError
from dolmpi.problems import base
from dolmpi.spec.file import parse_assignments

GB = 10**9
JOB = {"SLURM_MEM_PER_NODE": "1000"}  # MiB
SPEC = "steps = 2\nalgorithm.mu_x = 0.1\nproblem.kind = 'bilinear'\n"
GREEDY = """
import numpy as np, dolmpi as dm
def grad_x(x, y, _):
    return np.empty(10**15)
problem = dm.Custom(lambda k: dm.Local(grad_x, grad_x), 1.0, 1.0)
"""


@pytest.fixture
def capped(tmp_path):
    """Runs the command with 3 GB of address space."""
    (tmp_path / "spec.toml").write_text(SPEC)
    (tmp_path / "greedy.py").write_text(GREEDY)
    (tmp_path / "rows.csv").write_text("a,b\n" + "1,0\n2,1\n" * 10_000)
    np.save(tmp_path / "payoffs.npy", np.eye(300))

    def run(changes, *words, env=None):
        sets = [f"--set={change}" for change in changes.split()]
        command = *DOLMPI, "run", "spec.toml", *sets, *words
        return launch("bash", "-c", 'ulimit -v 3000000; "$@"', "-", *command, cwd=tmp_path, env=env)

    return run


TABLE = "problem.data=rows.csv problem.label=b network.agents=20000 problem.kind="


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ("problem.size=100000000", "1 agent with 200,000,000 unknowns"),
        ("network.graph=complete network.agents=7000", "48,993,000 links"),
        pytest.param(f"{TABLE}robust-logistic", "20,000 agents", marks=pytest.mark.system),
        pytest.param(f"{TABLE}per-sample-logistic", "20,000 agents", marks=pytest.mark.system),
        pytest.param(
            "problem.kind=game problem.payoffs=payoffs.npy network.agents=20000",
            "payoffs of 20,000 agents",
            marks=pytest.mark.system,
        ),
    ],
)
def test_a_job_that_cannot_fit_is_refused_with_its_need(changes, cause, capped, tmp_path):
    done = capped(changes)
    assert done.returncode == 2, done.stderr
    assert re.fullmatch(f"dolmpi: .*{cause}.* would need .* GB of memory, and .*\n", done.stderr)
    assert not (tmp_path / "runs").exists()


@pytest.mark.system
@pytest.mark.launches
def test_the_ranks_of_a_node_share_its_memory(capped):
    done = capped("problem.size=4500000 network.agents=2", "-n", 2, env=JOB)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert "on each of this node's 2 ranks, and the SLURM job's limit" in done.stderr


def test_more_ranks_than_fit_are_not_started(capped):
    done = capped("network.agents=20", "-n", 20, env=JOB)
    assert done.returncode == 2 and "each of this node's 20 ranks" in done.stderr


@pytest.mark.system
@pytest.mark.launches
@pytest.mark.parametrize("ranks", [1, 2])
def test_an_allocation_that_fails_gets_one_message(ranks, capped):
    done = capped("problem.kind=greedy.py:problem network.agents=2", "-n", ranks)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert done.stderr.count("ran out of memory (Unable to allocate") == 1


@pytest.mark.parametrize("agents", [1, 10])
def test_the_estimate_is_close_below_what_a_run_takes(agents, monkeypatch):
    def solve(size):
        network = dm.Network("ring", agents=agents)
        dm.solve(dm.Bilinear(size=size), dm.DGDA(0.1), network, steps=2, verbose=False)

    solve(2)
    estimates = []
    monkeypatch.setattr(base, "require_memory", lambda size, *_, **__: estimates.append(size))
    tracemalloc.start()
    try:
        solve(10**6 // agents)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak / 2 < max(estimates) <= peak


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_a_cgroups_limit_counts_from_any_level(line, file, tmp_path, monkeypatch):
    for name, text in {"cgroup": f"1:cpu:/\n{line}\n", "memory.max": "max\n", file: GB}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))
    monkeypatch.setattr(memory, "_PROCESS", tmp_path)
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    memory.require_memory(GB, "this")
    with pytest.raises(InputError, match=r"this would need 2 GB .*its cgroup\) is 1 GB$"):
        memory.require_memory(2 * GB, "this")


def test_sruns_ranks_share_the_memory_of_their_cpus(tmp_path, monkeypatch):
    step = {"STEP_TASKS_PER_NODE": "4(x2),3", "NODEID": 2, "MEM_PER_CPU": 500, "CPUS_ON_NODE": 2}
    monkeypatch.setattr("os.environ", {f"SLURM_{key}": str(value) for key, value in step.items()})
    monkeypatch.setattr(memory, "_PROCESS", tmp_path)
    memory.require_memory(GB // 3, "this", on_every_rank=True)
    with pytest.raises(InputError, match=r"500 MB .* node's 3 ranks, .* is 1.05 GB$"):
        memory.require_memory(GB // 2, "this", on_every_rank=True)


@pytest.mark.parametrize("number", [2**63, 10**400, "9" * 5000, "0x" + "f" * 5000], ids="abcd")
@pytest.mark.parametrize("key", ["steps", "monitor.every", "network.local_steps", "problem.size"])
def test_a_huge_integer_is_refused(key, number, tmp_path):
    spec = tmp_path / "spec.toml"
    spec.write_text(f"problem.kind = 'bilinear'\n{key} = {number}")
    with pytest.raises(InputError, match=r"at most|more than 300 digits"):
        dm.run(spec)
    spec.write_text("problem.kind = 'bilinear'")
    with pytest.raises(InputError, match=r"at most|more than 300 digits"):
        dm.run(spec, parse_assignments([f"{key}={number}"]))


def test_in_python_a_huge_step_size_is_refused_and_a_long_seed_is_not():
    with pytest.raises(InputError, match="mu_x has a number of more than 300 digits"):
        dm.DOL(10**5000)
    runs = [
        dm.solve(dm.Bilinear(), dm.DOL(0.1), steps=1, seed=seed, verbose=False).x
        for seed in (2**127, 2**127 + 1)
    ]
    assert (runs[0] != runs[1]).all()
