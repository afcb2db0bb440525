"""Time reading, encoding and splitting a table beside the reading libraries' own time.

python benchmarks/tables.py [--quick]
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from dolmpi.comm.world import World
from dolmpi.data.dataset import Dataset, TableOptions, load

COLUMNS, AGENTS = 100, 10
FORMATS = {
    "CSV": (pyarrow.csv.write_csv, pyarrow.csv.read_csv, pd.read_csv),
    "Parquet": (pyarrow.parquet.write_table, pyarrow.parquet.read_table, pd.read_parquet),
}


def make_table(rows: int) -> pa.Table:
    rng = np.random.default_rng(0)
    numbers = {f"x{at}": rng.normal(at, 1 + at, rows).round(5) for at in range(COLUMNS)}
    return pa.table(numbers | {"label": rng.choice(["yes", "no"], rows)})


def read_and_split(path: Path) -> Dataset:
    return load(TableOptions(data=path), World(), AGENTS, 0, target="binary")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="20,000 rows instead of a million")
    rows, repeats = (20_000, 1) if parser.parse_args().quick else (1_000_000, 3)
    print(f"{rows:,} rows by {COLUMNS} columns, {AGENTS} agents; median seconds of {repeats}\n")
    print("| format | pyarrow | pandas | dolmpi | dolmpi / pyarrow | dolmpi / pandas |")
    print("|---|---|---|---|---|---|")
    for name, (write, *libraries) in FORMATS.items():
        with tempfile.TemporaryDirectory() as folder:
            path, readers = Path(folder) / "table", (*libraries, read_and_split)
            write(make_table(1000), path)
            for read in readers:  # imports and compilation are not timed
                read(path)
            write(make_table(rows), path)
            seconds: list[list[float]] = [[] for _ in readers]
            for _ in range(repeats):
                for read, times in zip(readers, seconds, strict=True):
                    pa.default_memory_pool().release_unused()  # each starts without spare pages
                    start = time.perf_counter()
                    result = read(path)
                    times.append(time.perf_counter() - start)
                    del result
        arrow, pandas, ours = map(median, seconds)
        figures = (arrow, pandas, ours, ours / arrow, ours / pandas)
        print(f"| {name} | {' | '.join(f'{figure:.2f}' for figure in figures)} |")


if __name__ == "__main__":
    main()
