"""Runs with the default monitor and run folder, in turn with runs that have neither:
overheads.py game|large|DATA_FILE STEPS PAIRS."""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from reporting import report

import dolmpi as dm

name, steps, pairs = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
games = {"game": dm.Bilinear(), "large": dm.Bilinear(size=100_000)}
problem, network = games.get(name) or dm.AUC(data=name), dm.Network("ring", agents=10)


def seconds(**options):
    began = time.perf_counter()
    dm.solve(problem, dm.DOL(0.02), network, steps=steps, verbose=False, **options)
    return time.perf_counter() - began


with tempfile.TemporaryDirectory() as folder:
    defaults = {"out": Path(folder, "run"), "overwrite": True}
    times = [(seconds(**defaults), seconds(every=steps)) for _ in range(pairs)]
report(
    without=median(bare for _, bare in times),
    ratio=median(full / bare for full, bare in times),
)
