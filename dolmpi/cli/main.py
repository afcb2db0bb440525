"""The `dolmpi` command. Each subcommand is a module with `configure(parser)` and `run(args)`."""

import argparse
import atexit
import gc
import importlib
import os
import signal
import sys
from typing import NoReturn

from dolmpi.cli import input_warnings, streams
from dolmpi.errors import InputError, unknown
from dolmpi.log import log
from dolmpi.memory import out_of_memory
from dolmpi.supervision.environment import launched_rank, launched_size, one_thread
from dolmpi.supervision.failure import BAD_INPUT, CRASHED, Stopped, end_job
from dolmpi.supervision.joining import join
from dolmpi.supervision.notifications import is_supervised

COMMANDS = {
    "run": "run a spec file",
    "resume": "continue or extend a run from its checkpoint",
    "init": "write a commented spec file",
    "check": "say what a spec would read and do, without training",
    "predict": "score new rows with a run's model",
    "export": "write a run's model as a file that needs no dolmpi",
    "sweep": "run a spec over a grid of values, with several trials of each",
    "report": "write a page of figures for a run or a sweep",
    "submit": "send a spec to SLURM as a batch job",
    "doctor": "check that MPI and its launcher work together",
    "reproduce": "reproduce the papers' results and draw their figures",
    "game": "solve a zero-sum game, with the duality gap that certifies the answer",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see '{self.prog} --help'")


def main() -> NoReturn:
    is_launched = launched_size() not in (None, 1)
    if is_launched:
        os.environ.update(one_thread())
    # Importing numba makes many objects and no garbage, and at exit none is worth collecting.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    input_warnings.show_plainly()
    streams.guard()
    try:
        code = _dispatch(sys.argv[1:], is_launched)
    except InputError as error:
        if launched_rank() == 0 or not is_launched:
            log.error("%s", error)
        code = BAD_INPUT
    except MemoryError as error:
        if is_launched:
            end_job(error)
        log.error("the command %s", out_of_memory(error))
        code = CRASHED
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    except SystemExit as stop:  # as after --help
        code = stop.code if isinstance(stop.code, int) else CRASHED
    failure = streams.output_error()
    if isinstance(failure, BrokenPipeError):
        code = code or 128 + signal.SIGPIPE
    elif failure:
        log.error("cannot write to standard output: %s", failure.strerror)
        code = code or CRASHED
    sys.exit(code)


def _dispatch(words: list[str], is_launched: bool) -> int:
    parser = _Parser(prog="dolmpi", description="Decentralized min-max optimisation over MPI.")
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:
            command = importlib.import_module(f"dolmpi.cli.{name}")
            command.configure(subparser)
    try:
        if words and words[0][:1] != "-" and words[0] not in COMMANDS:
            raise unknown("command", words[0], COMMANDS)
        args = parser.parse_args(words)
    except InputError:
        with join():  # so that no rank's exit ends the job before rank 0 has spoken
            raise
    if not args.command:
        from importlib.metadata import version

        print(f"dolmpi {version('dolmpi')}" if args.version else parser.format_help())
        return 0
    is_started = is_supervised() and launched_size() is not None  # perhaps on fewer ranks by now
    ranks = None if is_started else getattr(args, "ranks", None)
    if ranks is not None and not is_launched and ranks > 1:
        from dolmpi.supervision.launcher import launch

        return launch(ranks, words, getattr(args, "restarts", None), getattr(args, "json", False))
    if ranks is not None and is_launched and launched_size() not in (0, ranks):
        with join():
            raise InputError(f"-n is {ranks}, but the launcher started {launched_size()} ranks")
    try:
        return command.run(args)
    except SystemExit as stop:
        if isinstance(stop, Stopped) or stop.code == BAD_INPUT:
            raise
        raise RuntimeError(f"your code called sys.exit({stop.code!r})") from stop
