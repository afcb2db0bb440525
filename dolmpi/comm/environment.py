"""What launchers tell a process through its environment, and what dolmpi tells ranks."""

import os

TERMINAL_WIDTH = "DOLMPI_TERMINAL_WIDTH"  # set where the launcher writes to a terminal
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)

_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_RANKS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PALS_RANKID", "SLURM_PROCID")


def launched_size() -> int | None:
    """How many ranks a launcher started, 0 if it does not say, and None if there is no launcher."""
    size = _first(_SIZES)
    return 0 if size is None and _first(_RANKS[:-1]) is not None else size


def launched_rank() -> int:
    return _first(_RANKS) or 0


def one_thread() -> dict[str, str]:
    """Variables that give a rank one BLAS thread; none if the user has chosen a number."""
    chosen = any(os.environ.get(name) for name in THREAD_VARIABLES)
    return {} if chosen else dict.fromkeys(THREAD_VARIABLES, "1")


def _first(names: tuple[str, ...]) -> int | None:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdigit()), None)
