"""`-n`: starting the ranks with the launcher that belongs to the MPI library in use."""

import os
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

from dolmpi.errors import InputError
from dolmpi.log import log
from dolmpi.memory import require_memory
from dolmpi.supervision.environment import HOST_FILES, TERMINAL_WIDTH, Ranks, one_thread

_DEFAULTS = {
    # More ranks than cores, and running as root: Open MPI 5 and 4 need telling.
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    # Every job would be pinned to the same first cores.
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "I_MPI_PIN": "0",
    "MV2_ENABLE_AFFINITY": "0",
    "SLURM_OVERLAP": "1",  # in an srun shell, MPICH starts a step beside the shell's own
}
# Ranks then open no port to the network, and spend no time probing for a fabric.
_SHARED_MEMORY_ONLY = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "UCX_TLS": "self,sm",
    "I_MPI_FABRICS": "shm",
    **dict.fromkeys(
        ("FI_TCP_IFACE", "FI_SOCKETS_IFACE"), "lo" if sys.platform == "linux" else "lo0"
    ),
}
# What `mpirun --with-ft ulfm` sets in Open MPI 5. Other libraries pass over these.
FAULT_TOLERANT = {
    "OMPI_MCA_mpi_ft_enable": "1",
    "PRTE_MCA_state_base_recoverable": "1",
    "PRTE_MCA_state_base_notify_errors": "1",
}
_HOST_LISTS = {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "PE_HOSTFILE", "FLUX_URI", *HOST_FILES}
_RANK_BYTES = 60_000_000  # at least, of pages that ranks do not share


def find_launcher() -> str:
    """A wheel's launcher lies beside Python. Another one would start singletons."""
    beside_python = [] if os.environ.get("MPI4PY_LIBMPI") else [sysconfig.get_path("scripts")]
    for folder in (*beside_python, None):
        for name in ("mpiexec", "mpirun"):
            if found := shutil.which(name, path=folder):
                return found
    raise InputError(
        "-n needs MPI, and there is no mpiexec; install dolmpi's openmpi or mpich extra, "
        "load your site's MPI module, or leave -n out to run in one process"
    )


def is_one_machine() -> bool:
    """Whether the launcher has no other hosts to start ranks on."""
    has_one_node = os.environ.get("SLURM_JOB_NUM_NODES") == "1"
    return (has_one_node and "SLURM_HET_SIZE" not in os.environ) or not _HOST_LISTS & {*os.environ}


def launch_environment(one_machine: bool = False) -> dict[str, str]:
    """The user's own variables, and dolmpi's defaults for the rest."""
    transports = _SHARED_MEMORY_ONLY if one_machine else {}
    environment = _DEFAULTS | transports | dict(os.environ) | one_thread()
    if sys.stderr.isatty():
        environment[TERMINAL_WIDTH] = str(os.get_terminal_size(sys.stderr.fileno()).columns or 80)
    return environment


def launch(
    ranks: int,
    words: list[str],
    most_restarts: int | None,
    as_json: bool = False,
    module: str = "dolmpi",
    signals: list[int] | None = None,
) -> int:
    """Run the module with those words on that many ranks, and give its exit code.

    `most_restarts` is None for a command that saves nothing to go on from. Any module but dolmpi
    is restarted with the same words. Stop signals that come are appended to `signals`.
    """
    from dolmpi.supervision.supervisor import Supervisor

    launcher, one_machine = find_launcher(), is_one_machine()
    if one_machine:
        require_memory(_RANK_BYTES, "Python and its libraries", ranks=ranks)
    may_survive = most_restarts and words[:1] != ["sweep"]
    environment = (FAULT_TOLERANT if may_survive else {}) | launch_environment(one_machine)
    plan = Ranks(ranks, lambda n, rank: [launcher, "-n", str(n), *rank], environment, one_machine)
    with Supervisor(plan, most_restarts, signals) as supervisor:
        code = supervisor.run(words, as_json, module)
    if trouble := supervisor.trouble:
        guess = ", perhaps for want of memory" * trouble.endswith("killed")
        folder = supervisor.folder if module == "dolmpi" else None
        advice = f"; to go on: {resume_command(folder, ranks)}" if folder else ""
        log.error("%s%s, so the job ends%s", trouble, guess, advice)
    return code


def resume_command(folder: Path | str, ranks: int) -> str:
    path = f"./{folder}" if str(folder).startswith("-") else str(folder)
    return shlex.join(["dolmpi", "resume", path, *(["-n", str(ranks)] if ranks > 1 else [])])
