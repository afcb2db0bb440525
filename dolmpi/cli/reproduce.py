"""`dolmpi reproduce`."""

import argparse
import importlib
import sys
from pathlib import Path

from dolmpi.cli.arguments import add_json, add_ranks
from dolmpi.cli.output import print_outcome
from dolmpi.supervision.joining import join
from dolmpi.wording import aligned, counted

STUDIES = {
    "figure1": "the DOL paper's Figure 1, on ten agents",
    "omwu": "MWU and OMWU on matching pennies",
    "theory": "the DOL paper's lemma and theorems, measured",
}


def configure(parser: argparse.ArgumentParser) -> None:
    studies = "; ".join(f"{name}: {summary}" for name, summary in STUDIES.items())
    parser.add_argument("study", nargs="?", default="figure1", choices=STUDIES, help=studies)
    add_ranks(parser)
    parser.add_argument("--out", type=Path, default="figures", help="the folder (default: figures)")
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    with join() as world:
        if world.rank == 0:
            ranks = counted(world.size, "rank")
            print(f"{STUDIES[args.study]}, with {ranks}", file=sys.stderr, flush=True)
        study = importlib.import_module(f"dolmpi.studies.{args.study}")
        rows, figures = study.reproduce(world, args.out)
        if world.rank == 0:
            paths = [str(args.out / f"{name}.png") for name in figures]
            text = f"\n{aligned(rows)}\n\ndrew {', '.join(paths)}, and the same as PDF"
            print_outcome(text, {"rows": rows, "figures": paths}, args.json)
    return 0
