"""Time reading, encoding and splitting a table beside the reading libraries' own time."""

import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from harness import is_quick, print_table

from dolmpi.comm.world import World
from dolmpi.data.dataset import load
from dolmpi.data.options import TableOptions

COLUMNS, AGENTS = 100, 10
FORMATS = {
    "CSV": (pyarrow.csv.write_csv, pyarrow.csv.read_csv, pd.read_csv),
    "Parquet": (pyarrow.parquet.write_table, pyarrow.parquet.read_table, pd.read_parquet),
}


def make_table(rows):
    rng = np.random.default_rng(0)
    numbers = {f"x{at}": rng.normal(at, 1 + at, rows).round(5) for at in range(COLUMNS)}
    return pa.table(numbers | {"label": rng.choice(["yes", "no"], rows)})


def read_and_split(path):
    return load(TableOptions(data=path), World(), AGENTS, 0, target="binary")


def timed(read, path):
    pa.default_memory_pool().release_unused()  # each starts without spare pages
    began = time.perf_counter()
    result = read(path)
    seconds = time.perf_counter() - began
    del result  # freeing it is no part of reading
    return seconds


def main():
    size, repeats = (20_000, 1) if is_quick(__doc__) else (1_000_000, 5)
    rows = []
    for name, (write, *libraries) in FORMATS.items():
        with tempfile.TemporaryDirectory() as folder:
            path, readers = Path(folder) / "table", (*libraries, read_and_split)
            write(make_table(1000), path)
            for read in readers:  # imports and compilation are not timed
                read(path)
            write(make_table(size), path)
            turns = [[timed(read, path) for read in readers] for _ in range(repeats)]
        arrow, pandas, ours = map(median, zip(*turns, strict=True))
        seconds = {"format": name, "pyarrow": arrow, "pandas": pandas, "dolmpi": ours}
        rows.append(seconds | {"dolmpi / pyarrow": ours / arrow, "dolmpi / pandas": ours / pandas})
    print_table(rows)


if __name__ == "__main__":
    main()
