"""`dolmpi submit --here`, the body of every batch script: start or continue a run, and requeue.

SLURM runs a requeued job's script again from the top, with SLURM_RESTART_COUNT one higher.
"""

import json
import os
import shlex
import signal
import sys
from functools import partial
from pathlib import Path

from dolmpi.errors import InputError
from dolmpi.log import log
from dolmpi.memory import per_node
from dolmpi.store.manifest import status_of
from dolmpi.store.names import PROGRESS, saved_step
from dolmpi.store.schema import read_json
from dolmpi.supervision import slurm
from dolmpi.supervision.environment import Ranks
from dolmpi.supervision.failure import BAD_INPUT, CRASHED, EXIT_CODES, INTERRUPTED
from dolmpi.supervision.launcher import (
    FAULT_TOLERANT,
    find_launcher,
    is_one_machine,
    launch_environment,
)
from dolmpi.supervision.library import find_library
from dolmpi.supervision.supervisor import Supervisor

MOST_IDLE_STARTS = RESTARTS = 3  # in a row, that save no further step: of the job, and of its ranks


def run_in_job(source: Path, changes: list[str], out: Path, launcher: str) -> int:
    """`source` is a spec, or `out` itself to continue the run there."""
    start = int(os.environ.get("SLURM_RESTART_COUNT", 0))
    words, ranks = _dolmpi_words(source, changes, out, start), _ranks(launcher)
    command = ranks.command(ranks.size, [sys.executable, "-P", "-m", "dolmpi", *words])
    before = saved_step(out)
    with Supervisor(ranks, RESTARTS) as supervisor:
        log.warning("start %d of job %s: %s", start + 1, _job(), shlex.join(command))
        code = supervisor.run(words)
        return _conclude(code, out, start, before, supervisor)


def _conclude(code: int, out: Path, start: int, before: int, supervisor: Supervisor) -> int:
    """Requeue the job if it is to go on. `before` is the step that was saved when it started."""
    if supervisor.trouble:
        log.warning("%s, and the run does not go on in this allocation", supervisor.trouble)
    status = status_of(out)
    if code == BAD_INPUT:
        return code
    # The status may be an earlier job's, and a launcher may garble any code but 0.
    advanced, expected = saved_step(out) > before, EXIT_CODES.get(status or "")
    if status == "diverged" or (status == "unconverged" and advanced):
        return EXIT_CODES[status]
    if code == expected != INTERRUPTED:
        return code
    idle = _idle_starts(out, start, advanced)
    try:
        if slurm.retrying(lambda: _requeue_if_cut_short(out, idle, supervisor)):
            return INTERRUPTED
    except InputError as error:
        log.error("%s\nThe job is not requeued; to go on: %s", error, _submit_command(out))
    return INTERRUPTED if status == "interrupted" else CRASHED  # srun's own code can be 0


def choose_launcher(asked: str, tasks: int) -> str:
    """From auto, srun, mpirun or a whole command, to mpirun or a whole command."""
    if tasks == 1 or asked not in ("auto", "srun", "mpirun"):
        return asked
    library = find_library()
    if asked != "mpirun" and (srun := slurm.srun_for(library)):
        return srun
    if asked == "srun":
        raise InputError(f"srun has no plugin for {library.vendor} here; use --launcher mpirun")
    find_launcher()
    return "mpirun"


def _ranks(launcher: str) -> Ranks:
    groups = [f"_HET_GROUP_{n}" for n in range(int(os.environ.get("SLURM_HET_SIZE", 0)))]
    tasks = sum(map(_tasks, groups or [""]))
    launcher = choose_launcher(launcher, tasks)
    # Under srun, Open MPI needs TCP on a node whose name is not its host's.
    is_local = launcher == "mpirun" and is_one_machine()
    environment = (FAULT_TOLERANT if launcher == "mpirun" else {}) | launch_environment(is_local)
    return Ranks(tasks, partial(_launch_command, launcher, groups, tasks), environment, is_local)


def _launch_command(
    launcher: str, groups: list[str], tasks: int, ranks: int, program: list[str]
) -> list[str]:
    """There are fewer `ranks` than `tasks` once agents are gone."""
    if launcher == "mpirun" and groups:
        raise InputError(
            "only srun starts ranks in every part of a heterogeneous job, and it needs the "
            "plugin for your MPI library; see 'dolmpi doctor'"
        )
    if launcher in ("auto", "srun", "mpirun"):
        return program if ranks == 1 else [find_launcher(), "-n", str(ranks), *program]
    first, *flags = shlex.split(launcher)
    if Path(first).name != "srun":
        return [first, *flags, *program]
    flags.insert(0, "--kill-on-bad-exit=1")  # or the others wait for a killed rank
    if not groups or any(flag.startswith("--het-group") for flag in flags):
        fewer = [f"--ntasks={ranks}"] * (ranks < tasks)
        return [first, *_shape(""), *flags, *fewer, *program]
    parts = [word for group in groups for word in (*_shape(group), *flags, *program, ":")]
    return [first, *parts[:-1]]


def _tasks(group: str) -> int:
    """How many ranks the job asked for, or one part of a heterogeneous job."""
    if tasks := os.environ.get(f"SLURM_NTASKS{group}"):
        return int(tasks)
    units = "NODE", "SOCKET", "CORE", "GPU"
    if any(f"SLURM_NTASKS_PER_{unit}{group}" in os.environ for unit in units):
        return sum(per_node(os.environ[f"SLURM_TASKS_PER_NODE{group}"]))
    return int(os.environ.get(f"SLURM_JOB_NUM_NODES{group}", 1))


def _shape(group: str) -> list[str]:
    """Some versions of srun do not inherit a task's CPUs, and some count the tasks from them."""
    cpus = os.environ.get(f"SLURM_CPUS_PER_TASK{group}")
    return [f"--ntasks={_tasks(group)}", f"--cpus-per-task={cpus}"] if cpus else []


def _dolmpi_words(source: Path, changes: list[str], out: Path, start: int) -> list[str]:
    if source == out:
        return ["resume", str(out), *changes]
    anew, status = ["run", str(source), "--out", str(out), *changes], status_of(out)
    if not (start and status):
        return anew
    return [*anew, "--overwrite"] if status == "starting" else ["resume", str(out)]


def _idle_starts(out: Path, start: int, advanced: bool) -> int:
    """How many starts in a row, this one included, have saved no further step."""
    path, job = out / PROGRESS, _job()
    if advanced:
        path.write_text(json.dumps({job: start}))
    try:
        return start - read_json(path, {job: int})[job]
    except InputError:  # this job has not advanced yet, or was killed as it said so
        return start + 1


def _requeue_if_cut_short(out: Path, idle: int, supervisor: Supervisor) -> bool:
    """Safe to try again: a job that has been requeued or cancelled meanwhile is left alone."""
    if not _was_cut_short(supervisor.signals, bool(supervisor.trouble)):
        return False
    if idle >= MOST_IDLE_STARTS:
        message = "%d starts in a row saved no further step, so the job ends; give it more %s"
        log.error(message, idle, "--mem" if supervisor.trouble else "--time")
    else:
        log.warning("requeueing; if that fails, go on with: %s", _submit_command(out))
        slurm.ask("scontrol", "requeue", _job())
    return True


def _was_cut_short(signals: list[int], has_lost_ranks: bool) -> bool:
    """By the time limit, preemption or deaths. A job that its owner cancelled must stay so."""
    fields = "--Format=State:30,PreemptTime:30,Reason:30"
    try:
        answer = slurm.ask("squeue", "--noheader", "--states=all", f"--jobs={_job()}", fields)
        if len(answer.split()) < 3:
            raise slurm.TransientError("squeue does not list this job")
    except InputError:
        if set(signals) == {signal.SIGUSR1}:  # scancel would have sent TERM
            return True
        raise
    state, preempted, reason = answer.split()[:3]
    is_warned = (signal.SIGUSR1 in signals or has_lost_ranks) and state in ("RUNNING", "SIGNALING")
    return is_warned or preempted[0].isdigit() or reason == "TimeLimit"


def _submit_command(out: Path) -> str:
    return f"dolmpi submit {shlex.quote(str(out))}"


def _job() -> str:
    """One task of an array has the whole array's SLURM_JOB_ID, so tasks go by their index."""
    if "SLURM_ARRAY_TASK_ID" in os.environ:
        return "{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format_map(os.environ)
    return os.environ["SLURM_JOB_ID"]
