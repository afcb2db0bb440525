"""`dolmpi submit`: check a spec, write its batch script and queue it."""

import argparse
import hashlib
import json
import os
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path

from dolmpi.cli.arguments import add_json, add_spec
from dolmpi.cli.submit_checks import check_folder, check_run, check_spec
from dolmpi.errors import InputError
from dolmpi.memory import TooLargeError
from dolmpi.supervision import batch_job, batch_script, slurm
from dolmpi.wording import printable

MOST_TASKS = 10**6

_SBATCH_FLAGS = {
    "nodes": "how many nodes (default: as SLURM sees fit)",
    "time": "the time limit of each start, such as 4:00:00; near it the job saves and requeues",
    "partition": "the partition to queue in",
    "account": "the account to charge",
    "job_name": "default: the spec's name",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Give a run folder in place of the spec to continue that run."
    add_spec(parser)
    add = parser.add_argument
    add("-n", dest="ntasks", type=int, metavar="RANKS", help="how many ranks (default: one a node)")
    for name, summary in _SBATCH_FLAGS.items():
        add(_flag(name), type=int if name == "nodes" else str, help=summary)
    add("--sbatch", action="append", default=[], metavar="OPTION", help="as in --sbatch=--mem=8G")
    add("--launcher", default="auto", help="srun, mpirun or a command (default: what suits MPI)")
    add("--out", type=Path, help="the run folder (default: runs/SPEC-JOB)")
    add("--no-check", action="store_true", help="do not load the spec on this machine")
    add("--dry-run", action="store_true", help="print the batch script, and queue nothing")
    add("--here", action="store_true", help="in a batch script: run now, and requeue if need be")
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    source = args.spec.absolute()
    if source.is_dir() and args.out:
        raise InputError(f"{args.spec} is a run folder and continues in place, so drop --out")
    out = source if source.is_dir() else args.out and args.out.absolute()
    unnumbered = Path("runs", f"{source.stem}-").absolute()
    changes = [f"--set={change}" for change in args.set]
    if args.here:
        if "SLURM_JOB_ID" not in os.environ:
            raise InputError("--here is for a batch script; elsewhere, use 'dolmpi run'")
        out = out or Path(f"{unnumbered}{os.environ['SLURM_JOB_ID']}")
        return batch_job.run_in_job(source, changes, out, args.launcher)

    given = _given_options(args)
    wanted = batch_script.read_options(given)
    tasks = batch_script.fewest_tasks(wanted)
    if not 1 <= tasks <= MOST_TASKS:
        raise InputError(f"a job needs from 1 to {MOST_TASKS:,} ranks")
    warning = f"--signal=B:USR1@{batch_script.warning_seconds(wanted.time)}"
    options = [warning, "--requeue", "--open-mode=append", *given]
    if source == out:
        check_run(source, args.set, tasks)
    else:
        check_folder(out or unnumbered)
        if not args.no_check:
            # The user's code may print, and the job's nodes may have more memory than this one.
            with redirect_stdout(sys.stderr), suppress(TooLargeError):
                check_spec(source, args.set, tasks)
    launcher = batch_job.choose_launcher(args.launcher, tasks)
    queued = source if args.dry_run or source == out else _snapshot(source)
    words = [sys.executable, "-P", "-m", "dolmpi", "submit", "--here", queued, *changes]
    command = " ".join(map(batch_script.shell_word, [*words, "--launcher", launcher]))
    if source != out:
        command += f" --out {batch_script.shell_word(out or unnumbered)}"
        command += "" if out else '"$SLURM_JOB_ID"'
    script = batch_script.script_text([f"--job-name={args.spec.stem}", *options], command)
    if args.dry_run:
        print(script, end="")
        return 0
    number = slurm.submit(script, list(map(printable, options)), wanted.clusters)
    folder = str(out or f"{unnumbered}{number}")
    told = f"queued job {number}, whose run folder is {folder}"
    print(json.dumps({"job": int(number), "folder": folder}) if args.json else told)
    return 0


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _given_options(args: argparse.Namespace) -> list[str]:
    """For sbatch. Without -n, SLURM counts the ranks from the others."""
    nodes = 1 if args.nodes is None else args.nodes
    if nodes < 1 or (args.ntasks is not None and args.ntasks < nodes):
        raise InputError("a job needs at least one rank, and at least one a node")
    for option in args.sbatch:
        if not option.startswith("--"):
            raise InputError(
                f"--sbatch takes a long option, as in --sbatch=--mem=8G, not {option!r}"
            )
    flags = {name: getattr(args, name) for name in ("ntasks", *_SBATCH_FLAGS)}
    own = [f"{_flag(name)}={value}" for name, value in flags.items() if value is not None]
    return [*own, *args.sbatch]


def _snapshot(spec: Path) -> Path:
    """A copy that edits during the wait do not reach. Beside the spec, its paths mean the same."""
    try:
        text = spec.read_bytes()
        if not os.access(spec.parent, os.W_OK):
            return spec
        copy = spec.with_name(f".dolmpi-{hashlib.sha256(text).hexdigest()[:12]}.toml")
        if not copy.exists() or copy.read_bytes() != text:
            copy.write_bytes(text)
    except OSError as error:
        raise InputError(f"cannot copy the spec {spec}: {error.strerror}") from None
    return copy
