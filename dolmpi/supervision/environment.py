"""What launchers tell a process through its environment, and what dolmpi tells ranks."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

TERMINAL_WIDTH = "DOLMPI_TERMINAL_WIDTH"  # set where the launcher writes to a terminal
FORKED = "DOLMPI_FORKED"  # set in a rank that the fork server has started
LEAVER = "dolmpi-rank-that-has-ended"  # the name under which the launcher keeps its number
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
HOST_FILES = (
    *("PRTE_MCA_prte_default_hostfile", "OMPI_MCA_orte_default_hostfile"),
    *("HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE"),
)

_LAUNCHERS = ("prte", "orte", "mpirun", "mpiexec", "hydra_pmi", "slurmstepd")
_RANK_PROCESS = "DOLMPI_RANK_PROCESS"
_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_RANKS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PALS_RANKID", "SLURM_PROCID")
_SET_BY_MPIRUN = ("OMPI_COMM_WORLD_SIZE", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_SIZE", "PALS_RANKID")


class Ranks(NamedTuple):
    """How to start them."""

    size: int
    command: Callable[[int, list[str]], list[str]]  # for so many, from that of one
    environment: dict[str, str]
    one_machine: bool


def launched_size() -> int | None:
    """How many ranks a launcher started, 0 if it does not say, and None if there is no launcher."""
    if os.environ.get(_RANK_PROCESS) == str(os.getppid()) or _only_inherits_a_step():
        return None
    size = _first(_SIZES)
    return 0 if size is None and _first(_RANKS[:-1]) is not None else size


def claim_rank() -> None:
    """This process has started MPI, so its children are no ranks, whatever they inherit."""
    os.environ[_RANK_PROCESS] = str(os.getpid())


def launched_rank() -> int:
    return 0 if launched_size() is None else _first(_RANKS) or 0


def is_launchers_child() -> bool:
    """Unlike a process that a rank's script has started, which inherits the same variables."""
    import psutil

    with suppress(psutil.Error):
        return psutil.Process(os.getppid()).name().startswith(_LAUNCHERS)
    return False


def launched_by_srun() -> bool:
    """Whether the launcher's variables, if there are any, are srun's and not an mpirun's."""
    return "SLURM_STEP_NUM_TASKS" in os.environ and _first(_SET_BY_MPIRUN) is None


def one_thread() -> dict[str, str]:
    """Variables that give a rank one BLAS thread; none if the user has chosen a number."""
    chosen = any(os.environ.get(name) for name in THREAD_VARIABLES)
    return {} if chosen else dict.fromkeys(THREAD_VARIABLES, "1")


def _only_inherits_a_step() -> bool:
    """A command typed into `srun --pty bash` has a task's variables without being one of several.
    So has a batch script that was submitted from there."""
    task = _first(("SLURM_TASK_PID",))
    if task is None or not launched_by_srun():
        return False
    with suppress(OSError):
        if "SLURM_PTY_PORT" in os.environ and task != os.getpid():
            os.close(os.open(os.ctermid(), os.O_RDONLY))  # tasks of a further srun have no terminal
            return True
    with suppress(OSError):
        parent = Path(f"/proc/{task}/stat").read_bytes().rpartition(b")")[2].split()[1]
        title = Path(f"/proc/{int(parent)}/cmdline").read_bytes()
        return title.startswith(b"slurmstepd") and b".batch" in title
    return False


def _first(names: tuple[str, ...]) -> int | None:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdigit()), None)
