"""The text of a SLURM batch script, and what its options come to."""

import argparse
import os
import re
import shlex
from collections.abc import Iterable

from dolmpi.errors import InputError
from dolmpi.wording import printable

WARNING_SECONDS = 120

_TIME = re.compile(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})", re.ASCII)


def read_options(options: list[str]) -> argparse.Namespace:
    """Those of sbatch's long options that dolmpi depends on. Of two, the later one counts."""
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False, allow_abbrev=False)
    parser.add_argument("--nodes", nargs="?")
    parser.add_argument("--ntasks", nargs="?")
    parser.add_argument("--ntasks-per-node", "--tasks-per-node", nargs="?")
    parser.add_argument("--time", nargs="?", default=os.environ.get("SBATCH_TIMELIMIT"))
    parser.add_argument("--clusters", "--cluster", nargs="?", default=os.getenv("SBATCH_CLUSTERS"))
    return parser.parse_known_args(options)[0]


def fewest_tasks(options: argparse.Namespace) -> int:
    """--nodes may be a range, and SLURM may count tasks by sockets or GPUs."""

    def count(text: str | None) -> int:
        return int(found[0]) if (found := re.match(r"[0-9]{1,18}", text or "")) else 1

    if options.ntasks:
        return count(options.ntasks)
    return count(options.nodes) * count(options.ntasks_per_node)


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


def script_text(options: Iterable[str], command: str) -> str:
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
