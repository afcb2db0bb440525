"""Real jobs on a private SLURM."""

import json
import os
import shlex
import shutil
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from launching import dolmpi, launch, outcome

import dolmpi as dm
from dolmpi.store.names import saved_step
from dolmpi.supervision.batch_job import MOST_IDLE_STARTS
from dolmpi.supervision.library import find_library

pytestmark = [pytest.mark.system, pytest.mark.launches, pytest.mark.usefixtures("slurm")]

LAUNCH = Path(__file__).parents[2] / "launch"
AWKWARD = """a b'c"d %j $HOME `e` \\f #g\n#SBATCH --hold\r\n#PBS -h é"""
ENDS = {"COMPLETED", "FAILED", "CANCELLED"}
SPEC = "steps = 3000\nproblem.kind = 'game.py:game'\nnetwork.agents = 4\nalgorithm.mu_x = 0.01\n"
SPEC += "checkpoint.every_seconds = 60\n"  # so that a test can tell a stop's checkpoint
FLAKY = """#!/bin/sh
echo >>"$0.calls"
[ "$(wc -l <"$0.calls")" -gt {times} ] && exec {real} "$@"
{effect} "$@" >/dev/null
echo "error: Socket timed out on send/recv operation" >&2
exit 1
"""
GAME = """
import pathlib, time
import dolmpi as dm

def agent(k):
    def grad_x(x, y, noise):
        if pathlib.Path("slow").exists():
            time.sleep(0.02)
        return y + k + noise
    return dm.Local(grad_x, lambda x, y, noise: x - noise, lambda rng: rng.random())

game = dm.Custom(agent, [1.0, 2.0], [0.0, 1.0])
"""


@pytest.fixture(autouse=True)
def spec(tmp_path, monkeypatch):
    """Of a run that crawls for as long as there is a file named slow."""
    monkeypatch.chdir(tmp_path)
    Path("game.py").write_text(GAME)
    Path("spec.toml").write_text(SPEC)
    yield Path("spec.toml")
    ask("scancel", "--me")
    for log in tmp_path.glob("*.out"):
        print(log.name, log.read_text())


def ask(*command):
    done = launch(*command)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def until(condition):
    """The condition's first true value."""
    deadline = time.monotonic() + 150
    while not (value := condition()):
        assert time.monotonic() < deadline, ask("squeue", "--states=all")
        time.sleep(0.2)
    return value


def field(job, name):
    return ask("squeue", "--noheader", "--states=all", f"--jobs={job}", f"--Format={name}:200")


def first_of(states, job):
    """On the way to these a job passes through brief ones, such as SIGNALING and REQUEUED."""
    return until(lambda: {field(job, "State")} & states).pop()


def settled(job):
    """The state in which the job stops running."""
    return first_of(ENDS | {"PENDING"}, job)


def start(job):
    """A requeued job would wait two minutes. Its nodes need only to finish clearing up."""
    until(lambda: not any(Path(os.environ["SLURM_LOCAL_DIR"]).glob(f"spool/*/*_{job}.*")))
    time.sleep(1)
    launch("scontrol", "update", f"jobid={job}", "StartTime=now")


def completes(job):
    return first_of(ENDS, job) == "COMPLETED"


def until_past_its_checkpoint(run):
    def steps():
        manifest = json.loads((run / "run.json").read_text()) if (run / "run.json").exists() else {}
        return manifest.get("status") == "running" and max(manifest["timeline"], default=[0])[0]

    until(lambda: steps() > saved_step(run))


def warn(job):
    """As SLURM does before the time limit."""
    ask("scancel", "--batch", "--signal=USR1", job)


def preempt(job):
    ask("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--wrap=true")


def cancel(job):
    ask("scancel", job)


def assert_unbroken(run, ranks, changes=None):
    dm.run("spec.toml", changes, out="unbroken", overwrite=True, verbose=False)
    np.testing.assert_equal(*(dict(np.load(f"{each}/solution.npz")) for each in (run, "unbroken")))
    assert (run / "history.csv").read_text() == Path("unbroken/history.csv").read_text()
    assert json.loads((run / "run.json").read_text())["ranks"] == ranks


def test_the_one_node_script_requeues_through_mpirun(spec):
    Path("slow").touch()
    job = ask("sbatch", "--parsable", "--ntasks=2", LAUNCH / "one-node.sbatch", spec)
    run = Path(f"runs/spec-{job}")
    until_past_its_checkpoint(run)
    warn(job)
    assert settled(job) == "PENDING"
    assert 0 < saved_step(run) < 3000
    Path("slow").unlink()
    start(job)
    assert completes(job)
    assert Path(f"slurm-{job}.out").read_text().count("mpiexec -n 2") == 2
    assert_unbroken(run, ranks=2)


def test_the_script_for_several_nodes_uses_srun(spec):
    spec.write_text(SPEC.replace("3000", "30"))  # ranks that think they have a core each spin
    job = ask("sbatch", "--parsable", "--ntasks-per-node=2", LAUNCH / "several-nodes.sbatch", spec)
    assert completes(job)
    assert field(job, "NumNodes") == "2"
    assert f"--mpi={find_library().srun_plugin}" in Path(f"slurm-{job}.out").read_text()
    assert_unbroken(Path(f"runs/spec-{job}"), ranks=4)


def test_an_array_task_requeues_alone_and_needs_no_mpi(spec, monkeypatch):
    monkeypatch.setenv("MPI4PY_LIBMPI", "absent")
    Path("slow").touch()
    job = ask("sbatch", "--parsable", "--array=1-2", LAUNCH / "array.sbatch", spec)
    runs = {seed: Path(f"runs/array-{job}/seed-{seed}") for seed in (1, 2)}
    until_past_its_checkpoint(runs[2])
    warn(f"{job}_2")  # the last task has the id of the whole array
    assert settled(f"{job}_2") == "PENDING"
    Path("slow").unlink()
    start(f"{job}_2")
    for seed, run in runs.items():
        assert completes(f"{job}_{seed}")
        assert field(f"{job}_{seed}", "RestartCnt") == str(seed - 1)
        assert_unbroken(run, ranks=1, changes={"seed": seed})


def test_a_submitted_run_survives_all_but_its_owners_cancel(spec):
    Path("slow").touch()
    run, name = Path(AWKWARD, "run"), AWKWARD + " hetjob packjob"
    flags = "-n", 2, "--nodes", 2, "--json", "--job-name", name, "--sbatch=--begin=now+1hour"
    # Preemption cancels this partition's jobs after a grace time, and SLURM requeues none of them.
    job = outcome(dolmpi("submit", spec, *flags, "--partition", "doomed", "--out", run))["job"]
    assert field(job, "Name") == name.replace("\n", " ").replace("\r", " ")
    spec.write_text("edited while the job waits")
    for event, state in ((warn, "PENDING"), (preempt, "PENDING"), (cancel, "CANCELLED")):
        start(job)
        until_past_its_checkpoint(run)
        before = saved_step(run)
        event(job)
        assert (settled(job), saved_step(run) > before) == (state, True), event.__name__

    job = outcome(dolmpi("submit", run, "-n", 2, "--json"))["job"]
    until_past_its_checkpoint(run)
    preempt(job)  # here SLURM requeues it, with no grace
    assert settled(job) == "PENDING"
    Path("slow").unlink()
    start(job)
    assert completes(job)
    assert field(job, "RestartCnt") == "1"
    spec.write_text(SPEC)
    assert_unbroken(run, ranks=2)


def kill_a_rank(number):
    """Of the job that runs in this test's folder."""
    found = {}
    for process in psutil.process_iter(["cwd", "environ", "name"]):
        variables = process.info["environ"] or {}
        is_task = "SLURM_STEP_NUM_TASKS" in variables and "python" in process.info["name"]
        if is_task and process.info["cwd"] == str(Path.cwd()):
            found[variables["SLURM_PROCID"]] = process
    found[str(number)].kill()


def test_a_killed_rank_is_restarted_in_the_allocation_and_a_lost_node_requeues(spec):
    Path("slow").touch()
    spec.write_text(SPEC.partition("checkpoint")[0])
    run, flags = Path("run"), ["-n", 2, "--json", "--sbatch=--nodes=1-2", "--out", "run"]
    job = outcome(dolmpi("submit", spec, *flags))["job"]
    log = Path(f"slurm-{job}.out")
    until(lambda: saved_step(run) > 0)
    kill_a_rank(0)
    until(lambda: "resuming from step" in log.read_text())
    assert "restart 1 of 3" in log.read_text() and field(job, "RestartCnt") == "0"
    node = ask("scontrol", "show", "hostnames", field(job, "NodeList")).split()[-1]
    ask("scontrol", "update", f"nodename={node}", "state=down", "reason=lost")
    try:
        assert settled(job) == "PENDING"
        Path("slow").unlink()
        start(job)
        assert completes(job)
    finally:
        launch("scontrol", "update", f"nodename={node}", "state=resume")  # if it is not back yet
    assert log.read_text().count("resuming from step") == 2
    assert_unbroken(run, ranks=2)


def test_an_error_in_the_users_code_is_neither_restarted_nor_requeued(spec):
    Path("game.py").write_text(GAME.replace("return y + k + noise", "return y + 1 / k"))
    job = outcome(dolmpi("submit", spec, "-n", 2, "--no-check", "--json"))["job"]
    assert (first_of(ENDS, job), field(job, "RestartCnt")) == ("FAILED", "0")
    assert Path(f"slurm-{job}.out").read_text().count("ZeroDivisionError") == 1


def test_requeues_without_progress_are_bounded(spec):
    warns_early = "import os, signal\nos.kill(os.getppid(), signal.SIGUSR1)\ntime.sleep(0.5)\n"
    Path("game.py").write_text(GAME + warns_early)
    job = outcome(dolmpi("submit", spec, "--no-check", "--json"))["job"]
    for restarts in range(1, MOST_IDLE_STARTS):
        until(lambda n=restarts: field(job, "RestartCnt") == str(n) and settled(job) == "PENDING")
        start(job)
    assert not completes(job)
    assert "saved no further step" in Path(f"slurm-{job}.out").read_text()


def test_plain_srun_is_refused_with_the_fix(spec):
    done = launch("srun", "--mpi=none", "-n", 2, "dolmpi", "run", spec)
    assert done.returncode == 2
    assert done.stderr.count(f"srun --mpi={find_library().srun_plugin}") == 1
    assert not Path("runs").exists()


def test_one_task_needs_no_mpi(spec):
    command = "srun", "--mpi=pmi2", "-n", 1, "dolmpi", "run", spec, "--json"
    assert outcome(launch(*command, env={"MPI4PY_LIBMPI": "absent"}))["steps"] == 3000


def test_commands_typed_into_an_interactive_job(spec):
    spec.write_text(SPEC.replace("3000", "30"))
    mpi = f"--mpi={find_library().srun_plugin}"
    Path("typed").write_text(
        '[ "$SLURM_PROCID" = 0 ] || exit 0\n'
        "dolmpi run spec.toml --out alone\n"
        "dolmpi run spec.toml --out four -n 4\n"
        f"srun --overlap {mpi} -n 2 dolmpi run spec.toml --out two\n"
        "sbatch --wait -n 1 --wrap 'dolmpi run spec.toml --out batch'\n"
        "true\n"
    )
    shell = ["srun", mpi, "--nodelist", ask("hostname", "-s"), "-n2", "--pty", "bash", "typed"]
    print(ask("script", "--quiet", "--command", shlex.join(shell), "/dev/null"))
    for run, ranks in (("alone", 1), ("four", 4), ("two", 2), ("batch", 1)):
        assert_unbroken(Path(run), ranks)


@pytest.fixture
def flaky(tmp_path, monkeypatch):
    """Makes a SLURM command time out so many times, before or after it has taken effect."""
    folder = tmp_path / "bin"
    folder.mkdir()

    def make(command, times, takes_effect=False):
        real = shutil.which(command)
        (folder / command).write_text(
            FLAKY.format(real=real, times=times, effect=real if takes_effect else "true")
        )
        (folder / command).chmod(0o755)

    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    return make


def jobs_named(name):
    return ask("squeue", "--noheader", f"--name={name}", "--format=%i").split()


@pytest.mark.parametrize("takes_effect", [False, True])
def test_sbatch_is_retried_and_queues_one_job(takes_effect, flaky, spec):
    flaky("sbatch", 1, takes_effect)
    flags = "--no-check", "--json", "--job-name=once", "--sbatch=--hold"
    job = outcome(dolmpi("submit", spec, *flags))["job"]
    assert jobs_named("once") == [str(job)]


def test_a_job_that_the_controller_queues_late_is_cancelled(flaky, spec, tmp_path):
    flaky("sbatch", 1, takes_effect=True)
    late = tmp_path / "bin" / "squeue"
    late.write_text(f'#!/bin/sh\nmkdir "$0.1" && exit\nexec {shutil.which("squeue")} "$@"\n')
    late.chmod(0o755)
    flags = "--no-check", "--json", "--job-name=late", "--sbatch=--hold"
    job = outcome(dolmpi("submit", spec, *flags))["job"]
    assert jobs_named("late") == [str(job)] and field(job - 1, "State") == "CANCELLED"


def test_a_lasting_error_is_not_retried(spec):
    done = dolmpi("submit", spec, "--no-check", "--partition=absent")
    assert done.returncode == 2 and "invalid partition" in done.stderr
    assert "trying again" not in done.stderr


@pytest.mark.parametrize(("event", "failures"), [(warn, 1000), (preempt, 2)])
def test_a_busy_controller_does_not_cost_the_requeue(event, failures, flaky, spec, monkeypatch):
    Path("slow").touch()
    flaky("squeue", failures)
    flaky("scontrol", 1)
    job = outcome(dolmpi("submit", spec, "-n", 2, "--partition=doomed", "--json"))["job"]
    monkeypatch.setenv("PATH", os.environ["PATH"].partition(os.pathsep)[2])  # the job keeps its own
    until_past_its_checkpoint(Path(f"runs/spec-{job}"))
    event(job)
    assert (settled(job), field(job, "RestartCnt")) == ("PENDING", "1")


def test_flags_beat_sbatchs_variables(spec):
    flags = {"account": "mine", "partition": "debug", "time": "7", "job-name": "named"}
    others = {"ACCOUNT": "other", "PARTITION": "doomed", "TIMELIMIT": "99", "JOB_NAME": "other"}
    env = {f"SBATCH_{key}": value for key, value in (others | {"NO_REQUEUE": "1"}).items()}
    words = [f"--{name}={value}" for name, value in flags.items()]
    done = dolmpi("submit", spec, *words, "--sbatch=--hold", "--no-check", "--json", env=env)
    names = "Account", "Partition", "TimeLimit", "Name", "Requeue"
    found = [field(outcome(done)["job"], name) for name in names]
    assert found == ["mine", "debug", "7:00", "named", "1"]


@pytest.mark.parametrize(
    ("flags", "ranks"),
    [
        (["--nodes=2", "--sbatch=--ntasks-per-node=2"], 4),
        (["--sbatch=--nodes=2", "--sbatch=--exclusive", "--sbatch=--cpus-per-task=1"], 2),
    ],
)
def test_without_n_slurm_counts_the_ranks(flags, ranks, spec):
    spec.write_text(SPEC.replace("3000", "30"))
    job = outcome(dolmpi("submit", spec, *flags, "--json"))["job"]
    assert completes(job)
    assert_unbroken(Path(f"runs/spec-{job}"), ranks)


def test_a_heterogeneous_job_has_the_ranks_of_all_its_parts(spec):
    spec.write_text(SPEC.replace("3000", "30"))
    Path("job.sbatch").write_text(
        "#!/bin/bash\n#SBATCH --ntasks=1 --cpus-per-task=2\n#SBATCH hetjob\n#SBATCH --ntasks=2\n"
        "exec dolmpi submit --here spec.toml --out run\n"
    )
    ask("sbatch", "--wait", "job.sbatch")
    assert_unbroken(Path("run"), ranks=3)


def test_a_job_too_large_for_its_allocation_says_what_it_needs(spec):
    spec.write_text("problem = {kind = 'bilinear', size = 10_000_000}")
    flags = "-n", 2, "--sbatch=--mem=1G", "--sbatch=--quiet", "--json"
    job = outcome(dolmpi("submit", spec, *flags))["job"]
    assert not completes(job)
    told = "of memory on each of this node's 2 ranks, and the SLURM job's limit (--mem) is 1.07 GB"
    assert Path(f"slurm-{job}.out").read_text().count(told) == 1


def test_mpirun_needs_no_network_on_a_node_that_is_not_named_as_its_host(spec):
    spec.write_text(SPEC.replace("3000", "30"))
    flags = "--parsable", "--ntasks=2", "--nodelist=n2"
    job = ask("sbatch", *flags, LAUNCH / "one-node.sbatch", spec)
    assert completes(job)
    assert_unbroken(Path(f"runs/spec-{job}"), ranks=2)
