"""dolmpi's time from encoded rows in memory to its answer: table_answer.py PROBLEM AGENTS RUNS."""

import json
import sys
import time
from statistics import median
from unittest import mock

from reporting import report

import dolmpi as dm
from dolmpi.data.dataset import load
from dolmpi.problems import PROBLEMS

keys, agents, runs = map(json.loads, sys.argv[1:])
module, name = PROBLEMS[keys.pop("kind")].split(":")
problem, network, loaded, seconds = (
    getattr(dm, name)(**keys),
    dm.Network("ring", agents=agents),
    [],
    [],
)


def load_once(*arguments, **options):
    loaded[:] = loaded or [load(*arguments, **options)]
    return loaded[0]


with mock.patch(f"{module.replace('supervised', 'group_loss')}.load", load_once):
    for _ in range(1 + runs):  # the first reads the file, and imports
        began = time.perf_counter()
        result = dm.solve(problem, network=network, verbose=False)
        seconds.append(time.perf_counter() - began)
passes = result.history["gradient_calls"][-1] / agents
report(solve=median(seconds[1:]), status=result.status, x=result.x.tolist(), passes=passes)
