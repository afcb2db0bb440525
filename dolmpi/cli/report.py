"""`dolmpi report`."""

import argparse
from pathlib import Path

from dolmpi.supervision.joining import join

_FIGURE_OPTIONS = "against", "by", "xlim", "ylim", "legend", "xlabel", "ylabel"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, help="of a run or a sweep, which may still be running")
    add("--figures", action="store_true", help="also save the curves as PDF and PNG")
    add("--metric", help="what to rank by and draw (default: the problem's main metric)")
    add = parser.add_argument_group("figures", "In any label, $...$ is mathematics.").add_argument
    add("--against", help="steps (default), gradient_calls, rounds, bytes or seconds")
    add("--by", metavar="AXIS", help="draw the best cell for each value of this axis of the grid")
    add("--legend", nargs="+", metavar="NAME", help="a name for each curve, in the grid's order")
    for axis in "xy":
        add(f"--{axis}lim", nargs=2, type=float, metavar=("LOW", "HIGH"), help=f"range of {axis}")
        add(f"--{axis}label", metavar="TEXT", help=f"title of the {axis} axis")


def run(args: argparse.Namespace) -> int:
    from dolmpi.report.page import write_page
    from dolmpi.store.reading import read_study

    with join() as world:
        if world.rank == 0:
            study = read_study(args.folder)
            paths = [write_page(study, args.metric)]
            given = {key: own for key in _FIGURE_OPTIONS if (own := vars(args)[key]) is not None}
            if args.figures or given:
                from dolmpi.report.curves import write_figure

                paths += write_figure(study, args.metric, **given)
            print(*paths, sep="\n")
    return 0
