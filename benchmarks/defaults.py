"""The default solver on fresh monotone problems with known solutions, against fixed steps."""

import secrets
import sys
from pathlib import Path

import numpy as np
from harness import is_quick, print_table

import dolmpi as dm

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "problems"))
from monotone import FAMILIES, draw_case, insoluble

ACCURACY = 1e-6
GRID = 2.0 ** np.arange(1, -6, -1)  # in each player's natural units, which the default is not told


def solved(case, **options):
    return dm.solve(case.problem(), network=case.network, verbose=False, **options)


def calls(result, case):
    return result.history["gradient_calls"] / case.network.agents


def fewest_calls(case, most):
    """With which any step of the grid comes within the accuracy; infinity if not within `most`."""
    network, fewest = case.network, np.inf
    correction = (
        "exact_diffusion" if network.is_balanced and not network.is_changing else "tracking"
    )
    problem = case.problem(metrics=lambda x, y: {"error": case.error(x, y)})
    for size in GRID:
        algorithm = dm.DOL(*size * np.square(case.units) / case.worth, **{correction: True})
        steps = int(min(most, fewest))
        result = dm.solve(problem, algorithm, network, steps=steps, every=2, verbose=False)
        fewest = calls(result, case)[result.history["error"] <= ACCURACY].min(initial=fewest)
    return fewest


def trial(seed):
    case = draw_case(seed)
    result = solved(case)
    own, error = calls(result, case)[-1], case.error(result.x, result.y)
    is_right = result.status == "converged" and error <= ACCURACY
    if not is_right:
        print(f"{case.name}: {result.status}, with an error of {error:.1e}\n")
    short = solved(case, budget=max(int(np.random.default_rng(seed).random() * result.steps), 1))
    claims = [short.status == "converged" and case.error(short.x, short.y) > ACCURACY]
    if case.sets[0] is None:
        claims.append(solved(insoluble(case, seed)).status == "converged")
    costs = (result.history[name][-1] for name in ("rounds", "bytes"))
    return is_right, error, own, *costs, own / fewest_calls(case, own), sum(claims), len(claims)


def summary(name, trials):
    right, errors, spent, rounds, sent, ratios, false_claims, claims = trials.T
    return {
        "problems": name,
        "converged and right": f"{right.sum():.0f} of {len(right)}",
        "worst error": f"{errors.max():.0e}",
        "median calls an agent": np.median(spent),
        "most": spent.max(),
        "median rounds": np.median(rounds),
        "median MB": np.median(sent) / 1e6,
        "a fixed step is as quick in": np.count_nonzero(ratios),
        "worst ratio to it": ratios.max() if ratios.any() else "below 1",
        "cut short or insoluble, yet converged": f"{false_claims.sum():.0f} of {claims.sum():.0f}",
    }


def main():
    count = len(FAMILIES) * (1 if is_quick(__doc__) else 30)
    first = len(FAMILIES) * secrets.randbelow(10**6)
    print(f"Seeds from {first}.\n")
    with np.errstate(all="ignore"):  # the grid's longer steps overflow
        trials = np.array([trial(seed) for seed in range(first, first + count)])
    rows = [summary(each.__name__, trials[at :: len(FAMILIES)]) for at, each in enumerate(FAMILIES)]
    print_table([*rows, summary("all", trials)])


if __name__ == "__main__":
    main()
