"""`-n`: starting the ranks with the launcher that belongs to the MPI library in use."""

import os
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

from dolmpi.errors import InputError
from dolmpi.store.manifest import status_of
from dolmpi.supervision.environment import TERMINAL_WIDTH, one_thread

# More ranks than cores, and running as root: Open MPI 5 and 4 need telling.
_PERMISSIONS = {
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "SLURM_OVERLAP": "1",  # in an srun shell, MPICH starts a step beside the shell's own
}
# Open MPI sleeps for a second while it probes for a fabric, which one machine has no use for.
_ONE_MACHINE = {"OMPI_MCA_btl": "self,vader,tcp"}
_ALLOCATIONS = {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "PE_HOSTFILE", "FLUX_URI"}


def find_launcher() -> str:
    """A wheel's launcher lies beside Python. Another one would start the ranks as strangers."""
    beside_python = [] if os.environ.get("MPI4PY_LIBMPI") else [sysconfig.get_path("scripts")]
    for folder in (*beside_python, None):
        for name in ("mpiexec", "mpirun"):
            if found := shutil.which(name, path=folder):
                return found
    raise InputError(
        "-n needs MPI, and there is no mpiexec; install dolmpi's openmpi or mpich extra, "
        "load your site's MPI module, or leave -n out to run in one process"
    )


def launch_environment() -> dict[str, str]:
    environment = _PERMISSIONS | dict(os.environ) | one_thread()
    if sys.stderr.isatty():
        environment[TERMINAL_WIDTH] = str(os.get_terminal_size(sys.stderr.fileno()).columns or 80)
    return environment


def launch(ranks: int, words: list[str], most_restarts: int | None, as_json: bool) -> int:
    """Run the command `words` on that many ranks, and give its exit code.

    `most_restarts` is None for a command that saves nothing to go on from.
    """
    from dolmpi.supervision.supervisor import Supervisor

    prefix = [find_launcher(), "-n", str(ranks), sys.executable, "-P", "-m", "dolmpi"]
    saves = most_restarts is not None
    defaults = {} if _ALLOCATIONS & set(os.environ) else _ONE_MACHINE
    supervisor, restarts = Supervisor(defaults | launch_environment(), saves), 0
    while True:
        code = supervisor.run([*prefix, *words])
        if not supervisor.was_killed:
            return code
        has_begun = saves and supervisor.folder and status_of(Path(supervisor.folder)) != "starting"
        if has_begun:
            words = ["resume", *["--json"] * as_json, "--", str(supervisor.folder)]
        if restarts == (most_restarts or 0) or supervisor.is_stopping:
            break
        restarts += 1
        supervisor.screen.say(f"a rank was killed; restart {restarts} of {most_restarts}")
    message = "a rank was killed, perhaps for want of memory, so the job ends"
    if has_begun:
        message += f"; to go on: {resume_command(str(supervisor.folder), ranks)}"
    supervisor.screen.say(message)
    return code


def resume_command(folder: Path | str, ranks: int) -> str:
    path = f"./{folder}" if str(folder).startswith("-") else str(folder)
    return shlex.join(["dolmpi", "resume", path, *(["-n", str(ranks)] if ranks > 1 else [])])
