"""What ranks tell the process that started them with `-n`.

Notifications are marked lines on standard error, which every launcher carries home from any host.
"""

import json
import os
import sys
import time

SUPERVISED = "DOLMPI_SUPERVISED"  # holds the most restarts
MARK = "\x1edolmpi "
started = time.monotonic()  # about when this process did

_LAUNCHER = "DOLMPI_LAUNCHER"
# Open MPI tells the survivors only of a rank that is killed or exits with 0.
_REPORTER = (
    f'trap : INT TERM USR1; {_LAUNCHER}=$PPID "$@"; code=$?; '
    "rank=${PMIX_RANK:-${PMI_RANK:-${SLURM_PROCID:-0}}}; "
    r"""printf '\036dolmpi ["ended", [%s, %s]]\n' $rank $code >&2; """
    '[ "$OMPI_MCA_mpi_ft_enable$OMPI_COMM_WORLD_RANK" = "1$rank" ] || exit $code'
)


def is_supervised() -> bool:
    return SUPERVISED in os.environ


def may_be_restarted() -> bool:
    return os.environ.get(SUPERVISED, "0") != "0"


def notify(subject: str, value: object = None) -> None:
    """The subjects:

    - `joined`: all ranks have started MPI. `listening`: they heed stop signals.
    - `folder`, `saved`: where the run is, and the step of its newest checkpoint.
    - `libraries`: those that a rank has imported, of the slow ones that are safe to fork.
    - `surviving`: from now on the ranks outlive a death by themselves.
    - `lost`: they cannot go on, and may be started again. `short`: that would be quicker.
    - `fewer`: they must be started again, and be only so many.
    - `bar`: the progress bar. `exit`: the work is over, with this exit code.
    - `ended`: a rank's number and exit code, which `reporting` tells.
    """
    if is_supervised():
        print(f"{MARK}{json.dumps([subject, value])}\n", end="", file=sys.stderr, flush=True)


def notify_libraries() -> None:
    slow = "torch", "torch._dynamo", "dolmpi.torch.block"
    notify("libraries", [name for name in slow if name in sys.modules])


def reporting(program: list[str]) -> list[str]:
    """The command for a rank whose end is notified: launchers do not tell a kill from a crash."""
    return ["/bin/sh", "-c", _REPORTER, "dolmpi-rank", *program]


def is_orphan(parent: int) -> bool:
    """Whether the launcher has gone. `parent` is the process that this one had for a parent."""
    try:
        os.kill(int(os.environ.get(_LAUNCHER, parent)), 0)
    except ProcessLookupError:
        return True
    except PermissionError:  # SLURM's daemon is root's
        pass
    return os.getppid() != parent
