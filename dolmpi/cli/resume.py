"""`dolmpi resume`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from dolmpi.cli.arguments import add_json, add_ranks, add_restarts, add_set
from dolmpi.cli.outcome import run_and_report
from dolmpi.comm.world import World
from dolmpi.store.names import is_sweep
from dolmpi.supervision.joining import join
from dolmpi.supervision.signals import listening

if TYPE_CHECKING:
    from dolmpi.runtime.result import Result


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="the folder of a run or a sweep")
    add_ranks(parser)
    parser.add_argument("--steps", type=int, help="a new total, to extend the run")
    add_set(
        parser, "change tol, without, the [checkpoint] keys, or the path of data that has moved"
    )
    add_restarts(parser)
    add_json(parser)


@listening()  # stop signals are passed on as soon as the ranks have first joined
def run(args: argparse.Namespace) -> int:
    with join() as world:
        holds_sweep = world.broadcast(is_sweep(args.folder))
    if holds_sweep:
        from dolmpi.cli.sweep import resume

        return resume(args)

    def work(world: World) -> "Result":
        from dolmpi.runtime.loop import Outputs
        from dolmpi.runtime.resume import carry_on
        from dolmpi.spec.file import parse_assignments
        from dolmpi.spec.identity import DATA_KEYS

        changes = parse_assignments(args.set)
        for key in (*DATA_KEYS, "problem.test"):
            if isinstance(changes.get(key), str):
                changes[key] = Path(changes[key]).expanduser()
        if args.steps is not None:
            changes["steps"] = args.steps
        return carry_on(world, Outputs(args.folder, report=True), changes)

    return run_and_report(work, args.json)
