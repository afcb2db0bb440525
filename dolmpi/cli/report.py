"""`dolmpi report`."""

import argparse
from pathlib import Path

from dolmpi.supervision.joining import join


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, help="of a run or a sweep, which may still be running")
    add("--figures", action="store_true", help="also save the curves as PDF and PNG")
    add("--metric", help="what to rank by and draw (default: the problem's main metric)")
    add("--against", help="a figure's x: steps (default), gradient_calls, rounds, bytes or seconds")
    add("--by", metavar="AXIS", help="in a figure, draw the best cell for each value of this axis")
    add("--ylim", nargs=2, type=float, metavar=("LOW", "HIGH"), help="a figure's vertical range")


def run(args: argparse.Namespace) -> int:
    from dolmpi.report.page import write_page
    from dolmpi.store.reading import read_study

    with join() as world:
        if world.rank == 0:
            study = read_study(args.folder)
            paths = [write_page(study, args.metric)]
            if args.figures or args.against or args.by or args.ylim:
                from dolmpi.report.curves import write_figure

                paths += write_figure(
                    study, args.metric, args.against or "step", args.by, args.ylim
                )
            print(*paths, sep="\n")
    return 0
