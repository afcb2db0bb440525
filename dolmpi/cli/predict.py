"""`dolmpi predict RUN FILE`: a CSV row for each row of the file."""

import argparse
import csv
import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import TextIO

import numpy as np

from dolmpi.errors import InputError
from dolmpi.runtime.model import Columns, Model
from dolmpi.store.csvs import csv_text


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=Path, help="the folder of a run on a table")
    add("file", type=Path, help="the rows to score, with or without their label")
    add("--out", type=Path, metavar="CSV", help="write here (default: standard output)")
    add("--overwrite", action="store_true", help="replace --out if it exists")
    add("--json", action="store_true", help="print one JSON object, with a list for each column")


def run(args: argparse.Namespace) -> int:
    model = Model.load(args.run)
    columns = replace(model, classes=np.array(model.encoding.classes)).predict(args.file)
    if args.out:
        _save(columns, args.out, args.file, args.overwrite)
    if args.json:
        print(json.dumps(columns, default=np.ndarray.tolist))
    elif not args.out:
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
        _write(columns, sys.stdout)
    return 0


def _save(columns: Columns, path: Path, source: Path, overwrite: bool) -> None:
    if path.exists() and path.samefile(source):
        raise InputError(f"--out is {path}, the file being scored; choose another")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w" if overwrite else "x", newline="", encoding="utf-8") as file:
            _write(columns, file)
    except OSError as error:
        hint = "; choose another file, or replace it with --overwrite" if path.is_file() else ""
        raise InputError(f"cannot write {path}: {error.strerror}{hint}") from None
    print(f"wrote {len(columns['prediction']):,} rows to {path}", file=sys.stderr)


def _write(columns: Columns, file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(zip(*map(_cells, columns.values()), strict=True))


def _cells(column: np.ndarray) -> list[str] | list[float]:
    if column.dtype.kind != "U":
        return column.tolist()
    spellings = {name: _class_cell(name) for name in np.unique(column).tolist()}
    return [spellings[name] for name in column.tolist()]


def _class_cell(name: str) -> str:
    """A class such as -1 is a number, and no formula."""
    return name if name.lstrip("+-").replace(".", "", 1).isdigit() else csv_text(name)
