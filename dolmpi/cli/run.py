"""`dolmpi run`."""

import argparse
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from dolmpi.cli.arguments import add_json, add_ranks, add_restarts, add_spec
from dolmpi.cli.outcome import run_and_report
from dolmpi.comm.world import World
from dolmpi.errors import InputError
from dolmpi.store.names import new_folder

if TYPE_CHECKING:
    from dolmpi.runtime.result import Result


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
        from dolmpi.spec.file import parse_assignments
        from dolmpi.spec.stored import load_spec

        spec = load_spec(args.spec, parse_assignments(args.set), world)
        with ExitStack() as cleanup:
            out = args.out
            if not out and world.rank == 0:
                out = cleanup.enter_context(_reserved_folder(args.spec.stem))
            return execute(spec, world, Outputs(out, args.overwrite, report=True))

    return run_and_report(work, args.json)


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
