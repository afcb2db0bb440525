"""`dolmpi run`."""

import argparse
import json
import sys
import time
from contextlib import redirect_stdout
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from dolmpi.cli.arguments import add_json, add_ranks, add_spec
from dolmpi.comm.world import join

if TYPE_CHECKING:
    from dolmpi.runtime.result import Result

EXIT_CODES = {"converged": 0, "finished": 0, "diverged": 3, "interrupted": 4}


def configure(parser: argparse.ArgumentParser) -> None:
    add_spec(parser)
    add_ranks(parser)
    parser.add_argument("--out", type=Path, help="the run folder (default: runs/SPEC-TIME)")
    parser.add_argument("--overwrite", action="store_true", help="replace a run that is there")
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    from dolmpi.runtime.loop import Outputs, execute
    from dolmpi.runtime.solve import load_spec
    from dolmpi.runtime.specfile import parse_assignments

    with join() as world:
        with redirect_stdout(sys.stderr if args.json else sys.stdout):  # the user's code may print
            spec = load_spec(args.spec, parse_assignments(args.set), world)
            out = args.out or world.broadcast(new_folder(args.spec.stem))
            result = execute(spec, world, Outputs(out, args.overwrite))
        if world.rank == 0:
            print_outcome(result, args.json)
    return EXIT_CODES[result.status]


def new_folder(name: str) -> Path:
    stem = f"runs/{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    paths = (Path(f"{stem}-{copy}" if copy > 1 else stem) for copy in count(1))
    return next(path for path in paths if not path.exists())


def print_outcome(result: "Result", as_json: bool) -> None:
    from dolmpi.runtime.display import summary
    from dolmpi.runtime.folder import outcome

    print(summary(result), file=sys.stderr if as_json else sys.stdout, flush=True)
    if as_json:
        print(json.dumps(outcome(result) | {"folder": str(result.folder)}), flush=True)
