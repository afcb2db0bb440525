"""Talking to SLURM: its commands, and the text of a batch script."""

import os
import re
import shlex
import subprocess
from collections.abc import Iterable

from dolmpi.errors import InputError
from dolmpi.supervision.library import Library
from dolmpi.wording import printable

WARNING_SECONDS = 120

_SECONDS = 120
_TIME = re.compile(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", re.ASCII)


def ask(*command: str, text: str = "") -> str:
    """What a SLURM command prints, given `text` as its input."""
    try:
        done = subprocess.run(
            command,
            input=text,
            capture_output=True,
            errors="surrogateescape",
            env=_outside_any_job(),
            timeout=_SECONDS,
        )
    except FileNotFoundError:
        raise InputError(f"there is no {command[0]} here; is this a SLURM cluster?") from None
    except subprocess.TimeoutExpired:
        raise InputError(f"{command[0]} gave no answer in {_SECONDS} seconds") from None
    if done.returncode:
        raise InputError(f"{command[0]} failed:\n{done.stderr.strip()}")
    return done.stdout or done.stderr  # srun lists its plugins on either, by its version


def _outside_any_job() -> dict[str, str]:
    """A new job would inherit an interactive one's tasks and bindings, and squeue its filters."""
    stale = ("SQUEUE_", "PMI_", "PMIX_", "SLURM_") if "SLURM_JOB_ID" in os.environ else ()
    kept = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_MPI_TYPE", "PMIX_MCA_")
    return {k: v for k, v in os.environ.items() if k.startswith(kept) or not k.startswith(stale)}


def srun_for(library: Library) -> str | None:
    """The srun command that suits the library, if this SLURM has the plugin for it."""
    try:
        plugins = ask("srun", "--mpi=list").split()
    except InputError:
        return None
    return f"srun --mpi={library.srun_plugin}" if library.srun_plugin in plugins else None


def warning_seconds(limit: str | None) -> int:
    """How long before its time limit a job should save: soon enough, but not as it starts."""
    if limit is None or limit.lower() in ("infinite", "unlimited"):
        return WARNING_SECONDS
    match = _TIME.fullmatch(limit)
    if not match:
        raise InputError(f"--time is {limit!r}; give minutes, HH:MM:SS or DAYS-HH:MM:SS")
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    seconds = 86400 * int(match[1] or 0) + sum(map(int.__mul__, parts, units))
    return min(WARNING_SECONDS, max(seconds, 60) // 4) if seconds else WARNING_SECONDS


def batch_script(options: Iterable[str], command: str) -> str:
    """`exec` hands the warning signal, which would kill the shell, to the command."""
    directives = (f"#SBATCH {_directive(option)}" for option in options)
    return "\n".join(["#!/bin/bash", *directives, f"exec {command}", ""])


def _directive(option: str) -> str:
    """sbatch reads one line. In quotes, it takes the character after a backslash as it is."""
    line = printable(option)
    if re.search(r"""[ \\"'#]""", line):
        return '"' + re.sub(r'[\\"]', r"\\\g<0>", line) + '"'
    return line


def shell_word(text: object) -> str:
    """Quoted for bash, and on one line, as sbatch looks for directives at the start of each."""
    word = str(text)
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"
