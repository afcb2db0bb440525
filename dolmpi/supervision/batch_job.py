"""`dolmpi submit --here`, the body of every batch script: start or continue a run, and requeue.

SLURM runs a requeued job's script again from the top, with SLURM_RESTART_COUNT one higher.
"""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from dolmpi.errors import InputError
from dolmpi.store.manifest import status_of
from dolmpi.store.names import PROGRESS, saved_step
from dolmpi.supervision import slurm
from dolmpi.supervision.failure import BAD_INPUT, CRASHED, EXIT_CODES, INTERRUPTED
from dolmpi.supervision.launcher import find_launcher, launch_environment
from dolmpi.supervision.library import find_library
from dolmpi.wording import warn

MOST_IDLE_STARTS = 3  # in a row, that save no further step


def run_in_job(source: Path, changes: list[str], out: Path, launcher: str) -> int:
    """`source` is a spec, or `out` itself to continue the run there."""
    signals: list[int] = []
    ranks: subprocess.Popen[bytes] | None = None

    def stop(number: int, frame: object) -> None:
        signals.append(number)
        if ranks:
            ranks.send_signal(signal.SIGUSR1)  # launchers pass this on, but kill ranks on TERM

    signal.signal(signal.SIGUSR1, stop)
    signal.signal(signal.SIGTERM, stop)
    start = int(os.environ.get("SLURM_RESTART_COUNT", 0))
    words = _dolmpi_words(source, changes, out, start)
    command = [*_launch_words(launcher), sys.executable, "-P", "-m", "dolmpi", *words]
    warn(f"start {start + 1} of job {_job()}: {shlex.join(command)}")
    before, code = saved_step(out), INTERRUPTED
    if not signals:
        ranks = subprocess.Popen(command, stdin=subprocess.DEVNULL, env=launch_environment())
        code = ranks.wait()
    status = status_of(out)
    if code == BAD_INPUT:
        return code
    if status in EXIT_CODES and status != "interrupted" and (code == 0 or EXIT_CODES[status]):
        return EXIT_CODES[status]
    idle = _idle_starts(out, start, advanced=saved_step(out) > before)
    if _was_cut_short(warned=signal.SIGUSR1 in signals):
        return _requeue(out, idle)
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


def _launch_words(launcher: str) -> list[str]:
    tasks = int(os.environ.get("SLURM_NTASKS") or os.environ.get("SLURM_JOB_NUM_NODES", "1"))
    launcher = choose_launcher(launcher, tasks)
    if launcher in ("auto", "srun", "mpirun"):
        return [] if tasks == 1 else [find_launcher(), "-n", str(tasks)]
    words = shlex.split(launcher)
    if words[0] == "srun":
        words.insert(1, "--kill-on-bad-exit=1")  # or the others wait for a killed rank
        if cpus := os.environ.get("SLURM_CPUS_PER_TASK"):
            words.insert(1, f"--cpus-per-task={cpus}")  # some versions do not inherit it
    return words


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
    last_advance = json.loads(path.read_text()).get(job, -1) if path.exists() else -1
    return start - last_advance


def _was_cut_short(warned: bool) -> bool:
    """By the time limit or by preemption. A job that its owner cancelled must stay cancelled."""
    fields = "--Format=State:30,PreemptTime:30,Reason:30"
    answer = slurm.ask("squeue", "--noheader", "--states=all", f"--jobs={_job()}", fields)
    state, preempted, reason = answer.split()[:3]
    is_running = state in ("RUNNING", "SIGNALING")
    return (warned and is_running) or preempted[0].isdigit() or reason == "TimeLimit"


def _requeue(out: Path, idle: int) -> int:
    if idle >= MOST_IDLE_STARTS:
        warn(f"{idle} starts in a row saved no further step, so the job ends; give it more --time")
        return INTERRUPTED
    warn(f"requeueing; if that fails, continue with: dolmpi submit {shlex.quote(str(out))}")
    slurm.ask("scontrol", "requeue", _job())
    return INTERRUPTED


def _job() -> str:
    """One task of an array has the whole array's SLURM_JOB_ID, so tasks go by their index."""
    if "SLURM_ARRAY_TASK_ID" in os.environ:
        return "{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format_map(os.environ)
    return os.environ["SLURM_JOB_ID"]
