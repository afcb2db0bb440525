"""`dolmpi export RUN FILE`."""

import argparse
import sys
from pathlib import Path

from dolmpi.runtime.model import Model


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=Path, help="the folder of a run on a table")
    add(
        "file", type=Path, help="NAME.py to score rows, NAME.json, or NAME.csv for the coefficients"
    )
    add("--overwrite", action="store_true", help="replace the file if it exists")


def run(args: argparse.Namespace) -> int:
    Model.load(args.run).export(args.file, args.overwrite)
    print(f"wrote {args.file}", file=sys.stderr)
    return 0
