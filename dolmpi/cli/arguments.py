"""Flags that several commands share."""

import argparse
from pathlib import Path

from dolmpi.supervision.failure import RESTARTS

MOST_LOCAL_RANKS = 4096


def add_ranks(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-n", dest="ranks", type=_ranks, help="start this many MPI ranks (default: one process)"
    )


def add_restarts(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--restarts",
        type=_count,
        default=RESTARTS,
        metavar="N",
        help=f"with -n, how often in a row to start the ranks again; 0 lets a death end the job "
        f"(default: {RESTARTS})",
    )


def add_spec(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", type=Path, help="a TOML file")
    add_set(parser, "override a key of the spec, such as algorithm.mu_x=0.02")


def add_set(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=help)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the outcome as one JSON object")


def _ranks(text: str) -> int:
    if not text.isdigit() or not 1 <= int(text) <= MOST_LOCAL_RANKS:
        raise argparse.ArgumentTypeError(f"{text!r} is not from 1 to {MOST_LOCAL_RANKS}")
    return int(text)


def _count(text: str) -> int:
    if not text.isdigit():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)
