"""The default solver for sampled gradients, on fresh problems and on the paper's game."""

import secrets
import sys
from pathlib import Path

import numpy as np
from harness import is_quick, print_table

import dolmpi as dm

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "problems"))
import noisy

ACCURACY = 1e-3


def trial(kind, seed):
    case = noisy.draw(kind, seed)
    result = dm.solve(case.problem, network=case.network, seed=seed, verbose=False)
    calls = result.history["gradient_calls"][-1] / case.network.agents
    return result.status == "converged", case.error(result), calls, result.history["rounds"][-1]


def summary(kind, seeds):
    converged, errors, calls, rounds = np.array([trial(kind, seed) for seed in seeds]).T
    return {
        "problems": kind,
        "converged": f"{converged.sum():.0f} of {len(seeds)}",
        "of those, wrong": np.count_nonzero(converged * errors > ACCURACY),
        "worst error": f"{errors.max():.0e}",
        "median calls an agent": np.median(calls),
        "median rounds": np.median(rounds),
    }


def papers_game(steps):
    ring = dm.Network("ring", agents=10)
    chosen, given = (
        dm.solve(dm.Bilinear(), algorithm, ring, steps=steps, verbose=False).metrics["mse"]
        for algorithm in (None, dm.DOL(0.2))
    )
    return {"steps": steps, "MSE by default": f"{chosen:.1e}", "at a step of 0.2": f"{given:.1e}"}


quick = is_quick(__doc__)
first, count = secrets.randbelow(10**9), 1 if quick else 20
print(f"Seeds from {first}.\n")
print_table([summary(kind, range(first, first + count)) for kind in noisy.KINDS])
print_table([papers_game(steps) for steps in (300, 3000, 30_000, 300_000)[: 2 if quick else 4]])
