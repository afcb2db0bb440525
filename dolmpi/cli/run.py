"""`dolmpi run`."""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from dolmpi.cli.arguments import add_json, add_ranks, add_spec
from dolmpi.cli.launcher import add_restarts, resume_command
from dolmpi.comm.failure import CRASHED, INTERRUPTED
from dolmpi.comm.supervision import tell
from dolmpi.comm.world import World, join
from dolmpi.errors import InputError
from dolmpi.runtime.signals import listening

if TYPE_CHECKING:
    from dolmpi.runtime.result import Result

EXIT_CODES = {"converged": 0, "finished": 0, "diverged": 3, "interrupted": INTERRUPTED}


def configure(parser: argparse.ArgumentParser) -> None:
    add_spec(parser)
    add_ranks(parser)
    parser.add_argument("--out", type=Path, help="the run folder (default: runs/SPEC-TIME)")
    parser.add_argument("--overwrite", action="store_true", help="replace a run that is there")
    add_restarts(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    def work(world: World) -> "Result":
        from dolmpi.runtime.loop import Outputs, execute
        from dolmpi.runtime.solve import load_spec
        from dolmpi.runtime.specfile import parse_assignments

        spec = load_spec(args.spec, parse_assignments(args.set), world)
        with ExitStack() as cleanup:
            out = args.out
            if not out and world.rank == 0:
                out = cleanup.enter_context(_reserved_folder(args.spec.stem))
            return execute(spec, world, Outputs(out, args.overwrite, report=True))

    return conduct(work, args.json)


def conduct(work: Callable[[World], "Result"], as_json: bool) -> int:
    """Do the work on all ranks, heeding stop signals from the start, and give its exit code."""
    with listening(), join() as world:
        with redirect_stdout(sys.stderr if as_json else sys.stdout):  # the user's code may print
            result = work(world)
        code = CRASHED if result.unsaved else EXIT_CODES[result.status]
        if world.rank == 0:
            print_outcome(result, as_json, world.size)
            tell("exit", code)
    return code


def new_folder(name: str) -> Path:
    stem = f"runs/{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    paths = (Path(f"{stem}-{copy}" if copy > 1 else stem) for copy in count(1))
    return next(path for path in paths if not path.exists())


@contextmanager
def _reserved_folder(name: str) -> Iterator[Path]:
    """Made at once, so that jobs that start together differ, and removed if it stays empty."""
    while True:
        path = new_folder(name)
        try:
            path.mkdir(parents=True)
            break
        except OSError as error:
            if not (isinstance(error, FileExistsError) and path.exists()):
                raise InputError(f"cannot make the run folder {path}: {error.strerror}") from None
    try:
        yield path
    finally:
        with suppress(OSError):
            os.removedirs(path)


def print_outcome(result: "Result", as_json: bool, ranks: int = 1) -> None:
    from dolmpi.runtime.display import summary
    from dolmpi.runtime.folder import outcome

    text = summary(result, resume_command(result.folder, ranks) if result.folder else None)
    print(text, file=sys.stderr if as_json else sys.stdout, flush=True)
    if as_json:
        print(json.dumps(outcome(result) | {"folder": str(result.folder)}), flush=True)
