"""SLURM's commands, tried again while its controller is busy or out of reach."""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from dolmpi.errors import InputError
from dolmpi.log import log
from dolmpi.supervision.library import Library

T = TypeVar("T")

RETRY_SECONDS = (0.2, 0.5, 1, 2, 4, 8, 15, 30, 30, 30)  # the pauses between attempts

_SECONDS = 60  # for one attempt
# The commands exit with 1 on any error, and never translate their messages.
_TRANSIENT = re.compile(
    r"Socket timed out|Unable to contact slurm controller|Zero Bytes were transmitted"
    r"|Communication (connection|shutdown) failure|Message (send|receive) failure"
    r"|Connection (refused|reset|timed out)|Transport endpoint is not connected"
    r"|Unexpected (missing socket|message received)|in standby mode"
    r"|temporarily (unavailable|unable|disabled)|try again|rate limit",
    re.IGNORECASE,
)


class TransientError(InputError):
    """A command failed in a way that may pass. It may have taken effect all the same."""


def ask(*command: str) -> str:
    """What a SLURM command prints, in one attempt."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="surrogateescape",
            env=_outside_any_job(),
            timeout=_SECONDS,
        )
    except FileNotFoundError:
        raise InputError(f"there is no {command[0]} here; is this a SLURM cluster?") from None
    except subprocess.TimeoutExpired:
        raise TransientError(f"{command[0]} gave no answer in {_SECONDS} seconds") from None
    if done.returncode:
        kind = TransientError if _TRANSIENT.search(done.stderr) else InputError
        raise kind(f"{command[0]} failed:\n{done.stderr.strip()}")
    # srun lists its plugins on either stream, by its version.
    return done.stdout + done.stderr * (command[0] == "srun")


def retrying(attempt: Callable[[], T]) -> T:
    for seconds in RETRY_SECONDS:
        try:
            return attempt()
        except TransientError as error:
            log.warning("%s; trying again in %g s", str(error).splitlines()[-1], seconds)
            time.sleep(seconds)
    return attempt()


def submit(script: str, options: list[str], clusters: str | None = None) -> str:
    """Queue one job, and give its id. Options on the command line beat SBATCH_* variables.

    An attempt that timed out may have queued the job. SLURM records the name of the script's
    file, which is unique, so such a job is found again.
    """
    where = [f"--clusters={clusters}"] if clusters else []
    attempts = 0

    def queued() -> list[str]:
        listing = ask("squeue", *where, "--me", "--noheader", "--states=all", "--format=%F %o")
        name = Path(file.name).name
        return list(dict.fromkeys(line.split()[0] for line in listing.split("\n") if name in line))

    def attempt() -> str:
        nonlocal attempts
        if attempts and (jobs := queued()):
            return jobs[0]
        attempts += 1
        answer = ask("sbatch", "--parsable", *options, file.name)
        if jobs := re.findall(r"^(\d+)(?:;.*)?$", answer, re.MULTILINE) or queued():  # if --quiet
            return jobs[-1]
        raise InputError("sbatch accepted the script, but queued no job")

    with tempfile.NamedTemporaryFile(prefix="dolmpi-", suffix=".sbatch") as file:
        file.write(os.fsencode(script))
        file.flush()
        try:
            job = retrying(attempt)
        except TransientError as error:
            advice = "The job may be queued all the same: see squeue before you submit again"
            raise InputError(f"{error}\n{advice}") from None
        # The controller may have come to an earlier attempt only after the search for it.
        with suppress(InputError):
            if attempts > 1 and (copies := [each for each in retrying(queued) if each != job]):
                retrying(lambda: ask("scancel", *where, *copies))
    return job


def srun_for(library: Library) -> str | None:
    """The srun command that suits the library, if this SLURM has the plugin for it."""
    try:
        plugins = retrying(lambda: ask("srun", "--mpi=list")).split()
    except InputError:
        return None
    return f"srun --mpi={library.srun_plugin}" if library.srun_plugin in plugins else None


def _outside_any_job() -> dict[str, str]:
    """A new job would inherit an interactive one's tasks and bindings, and squeue its filters."""
    inherited = ("PMI_", "PMIX_", "SLURM_") if "SLURM_JOB_ID" in os.environ else ()
    stale = "SQUEUE_", "SCANCEL_", *inherited
    kept = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_MPI_TYPE", "PMIX_MCA_")
    return {k: v for k, v in os.environ.items() if k.startswith(kept) or not k.startswith(stale)}
